"""The CPU's workers: how many there are, and that they survive crowding, threads and forks."""

import dataclasses
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pentad import lang as pl
from pentad.errors import DeviceError
from pentad.targets.cpu.host import host_target, worker_count
from support.kernels import launch, new_cpu
from support.processes import output_of

pytestmark = pytest.mark.optimized


@pytest.fixture
def large_host(monkeypatch):
    monkeypatch.delenv("PENTAD_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)


@pytest.mark.parametrize(
    ("files", "workers"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "1000 100000\n"}, 1),
        ({"cpu.max": "9900000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
    ids=str,
)
def test_a_containers_quota_limits_the_workers(large_host, tmp_path, files, workers):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert worker_count(tmp_path) == workers


def test_a_cpuset_limits_the_workers(large_host, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 40})
    assert worker_count(tmp_path) == 2


def test_pentad_threads_decides(monkeypatch):
    monkeypatch.setenv("PENTAD_THREADS", "7")
    assert host_target().units == 7


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "1025"])
def test_a_bad_pentad_threads_is_an_error(monkeypatch, text):
    monkeypatch.setenv("PENTAD_THREADS", text)
    with pytest.raises(DeviceError, match=f"PENTAD_THREADS.*'{text}'"):
        worker_count()


@pl.kernel
def transpose_blocks(x):
    """Its tile is held in the worker's own scratch memory."""
    at = (pl.program_id(0), 0, 0)
    pl.store(x, at, pl.load(x, at, (48, 48)).T + 1)


def test_more_workers_than_cores_run_each_program_once(rng):
    crowded = new_cpu(dataclasses.replace(host_target(), units=2 * os.cpu_count() + 3))
    for programs in (1, 2, 997, 5, 331) * 3:
        x = rng.integers(0, 1000, (programs, 48, 48), np.int32)
        np.testing.assert_array_equal(launch(transpose_blocks[programs], crowded, x)[0], x.mT + 1)
        time.sleep(0.003)  # Long enough for them to fall asleep.


def test_threads_compile_and_launch_at_once_and_keep_their_own_failures():
    def work(number):
        @pl.kernel
        def add(x):
            assert number % 2, f"thread {number}"
            x[pl.program_id(0)] += number

        x, failures = np.zeros(997, np.int32), []
        for _ in range(50):
            try:
                add[997](x)
            except pl.KernelError as error:
                failures.append(str(error).splitlines()[0].rpartition(": ")[2])
        return set(x.tolist()), failures

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    assert results == [({50 * n}, []) if n % 2 else ({0}, [f"thread {n}"] * 50) for n in range(4)]


FORKS = """
import os, threading
import numpy as np
import pentad as pt
from support.samples import double

def total():
    return int(pt.sum(pt.arange(1 << 20, dtype=pt.int64)))

def keep_busy():
    while not done.is_set():
        double[1024](*np.ones((2, 1 << 16), np.float32))

print(total(), flush=True)
done = threading.Event()
(busy := threading.Thread(target=keep_busy, daemon=True)).start()
for _ in range(3):
    if not (child := os.fork()):
        double[1](x := np.ones(1, np.int16), x)
        print(total() * int(x[0]) // 2, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
done.set()
busy.join()
print(total())
"""


def test_a_child_that_is_forked_amid_work_computes_and_compiles():
    printed = output_of(FORKS, PENTAD_THREADS="3", PENTAD_DEVICE="cpu")
    assert printed.split() == [str(sum(range(1 << 20)))] * 5
