"""The disk cache: it saves compiling, and no state of its folder gives a wrong result or an error."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

from pentad import lang as pl
from pentad.errors import ArgumentError
from pentad.runtime import cache
from pentad.targets.cpu.host import host_target
from support.kernels import launch, new_cpu
from support.processes import output_of
from support.samples import double


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PENTAD_CACHE", str(tmp_path / "new" / "cache"))
    return tmp_path / "new" / "cache"


def compilations(kernel=double):
    """Runs a kernel on a device that has nothing in memory, as a new process would."""
    before, x = cache.counts["compiled"], np.arange(5, dtype=np.float32)
    np.testing.assert_array_equal(launch(kernel[1], new_cpu(host_target()), x, x)[1], 2 * x)
    return cache.counts["compiled"] - before


def test_code_is_compiled_once(folder):
    assert compilations() == len(list(folder.iterdir())) > 0
    assert compilations() == 0


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:32], lambda data: data[:-1], lambda data: data[:99] + b"?" + data[100:]],
    ids=["empty", "digest alone", "truncated", "one byte"],
)
def test_a_damaged_entry_is_compiled_again_and_replaced(folder, damage):
    entries = compilations()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert [compilations(), compilations()] == [entries, 0]


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.parent.write_text("A file is in the way, which stops even root.")
    assert compilations() == compilations() > 0


@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC])
def test_a_read_only_or_full_disk_costs_only_time_and_keeps_no_half_entry(folder, monkeypatch, number):
    def refuse(path, data=b""):
        if number == errno.ENOSPC and data:
            with open(path, "wb") as file:
                file.write(data[:10])
        raise OSError(number, os.strerror(number))

    entries = compilations()
    monkeypatch.setattr(Path, "write_bytes", refuse)  # No permission stops root.
    monkeypatch.setattr(os, "utime", refuse)
    assert compilations() == 0
    assert cache.cached("something new", lambda: b"code") == b"code"
    assert len(list(folder.iterdir())) == entries


def test_the_folder_stays_under_its_limit_and_keeps_what_is_in_use(folder, monkeypatch, rng):
    monkeypatch.setenv("PENTAD_CACHE_MB", "1")
    folder.mkdir(parents=True)
    (notes := folder / "notes.txt").write_text("The user's own.")
    cache.cached("in use", lambda: b"old")
    for i, size in enumerate([*rng.integers(1, 100_000, 60), 2 << 20]):
        assert len(cache.cached(str(i), lambda: bytes(size))) == size
        assert cache.cached("in use", lambda: b"compiled again") == b"old"
        assert sum(path.stat().st_size for path in folder.iterdir() if path != notes) <= 1 << 20
        for path in folder.iterdir():  # Files' clocks tick too slowly to order these steps.
            os.utime(path, (0, path.stat().st_mtime - 1))
    assert notes.exists() and len(list(folder.iterdir())) > 12


def test_a_wrong_limit_is_named(folder, monkeypatch):
    monkeypatch.setenv("PENTAD_CACHE_MB", "1GB")
    with pytest.raises(ArgumentError, match=r"PENTAD_CACHE_MB.*'1GB'"):
        cache.cached("anything", bytes)


def test_a_change_to_the_compiler_compiles_again(folder, monkeypatch):
    entries = compilations()
    monkeypatch.setattr(cache, "_compiler_digest", lambda: b"another version")
    assert compilations() == entries


def test_an_assertion_in_stored_code_still_has_its_message(folder):
    @pl.kernel
    def refuse(x, out):
        assert x[0] > 0, "stored"

    for _ in range(2):
        with pytest.raises(pl.KernelError, match=r"failed.*: stored"):
            compilations(refuse)


RACE = """
import multiprocessing
import numpy as np
from support.samples import double

def run():
    together.wait()
    double[1](x := np.arange(5, dtype=np.float32), x)
    assert x.tolist() == [0, 2, 4, 6, 8]

context = multiprocessing.get_context("fork")  # Before anything is compiled, and without importing eight times.
together = context.Barrier(8)
racers = [context.Process(target=run) for _ in range(8)]
for racer in racers:
    racer.start()
for racer in racers:
    racer.join()
    print(racer.exitcode)
"""


def test_eight_processes_share_one_empty_cache(folder):
    assert output_of(RACE).split() == ["0"] * 8
    assert [path.is_file() for path in folder.iterdir()] == [True, True]  # The workers' code and the kernel's.
