"""What the ranks of a test's job import first. It is also their plugin for pytest."""

import fcntl
import os
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest

from pentad import parallel
from pentad.runtime import cache

_cached = cache.cached


def _cached_in_turn(key, compile_):
    """Ranks reach a new kernel together. With fewer cores than ranks, one should compile it, and the others wait."""
    # Not `lockf`, whose locks belong to a process. With several threads compiling, it sees deadlocks that are none.
    (folder := Path(tempfile.gettempdir(), f"pentad-tests-{os.getuid()}")).mkdir(exist_ok=True)
    with open(folder / f"{zlib.crc32(key.encode()) % 64}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return _cached(key, compile_)


cache.cached = _cached_in_turn


def checked(mesh):
    """A test of one transport must not pass on another."""
    wanted = os.environ.get("PENTAD_TEST_TRANSPORT")
    assert wanted is None or (mesh.transport == wanted and mesh.world._channel), mesh.transport
    return mesh


@pytest.fixture(autouse=True)
def mesh():
    """All ranks along the data axis."""
    return checked(parallel.Mesh(timeout=600))


@pytest.fixture
def rng():
    """The same on every rank, so each knows what the others hold."""
    return np.random.default_rng(0)


@pytest.fixture
def folder(mesh, tmp_path):
    """Rank 0's."""
    return Path(mesh.world._values("a folder", str(tmp_path))[0])
