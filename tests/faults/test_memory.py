"""Running out of memory raises before the system would kill the process, and loses nothing."""

import dataclasses
import gc

import numpy as np
import pytest

import pentad as pt
from pentad.errors import OutOfMemoryError
from pentad.runtime import room
from pentad.targets.cpu.host import host_target
from support.kernels import launch, new_cpu
from support.samples import double

MB = 1 << 20
MEMINFO = {"proc/meminfo": "MemTotal: 9999 kB\nMemAvailable:    700 kB\nSwapFree:   100 kB\n"}
VERSION_1, VERSION_2 = "sys/fs/cgroup/memory/job/memory.", "sys/fs/cgroup/job/memory."


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, np.inf),
        (MEMINFO, 800 * 1024),
        (MEMINFO | {"proc/self/cgroup": "0::/job\n", f"{VERSION_2}max": "max\n"}, 800 * 1024),
        (
            MEMINFO
            | {"proc/self/cgroup": "0::/job/step\n", f"{VERSION_2}max": "5000\n", f"{VERSION_2}current": "4000\n"}
            | {f"{VERSION_2}stat": "anon 3700\nfile 300\ninactive_file 200\nactive_file 100\n"},
            1300,
        ),
        (
            {"proc/self/cgroup": "4:memory:/job\n1:cpu:/\n", f"{VERSION_1}limit_in_bytes": "5000\n"}
            | {f"{VERSION_1}usage_in_bytes": "4000\n", f"{VERSION_1}stat": "active_file 9\ntotal_active_file 50\n"},
            1050,
        ),
    ],
    ids=["no such files", "the machine", "no limit", "the limit of an outer group", "version 1"],
)
def test_free_memory_is_the_least_that_the_machine_and_its_container_leave(tmp_path, files, free):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert room.free_bytes(tmp_path) == free


def test_results_that_fit_only_one_by_one_are_refused_before_any_is_written(monkeypatch):
    x, count = pt.broadcast_to(pt.ones(1, device="cpu"), (25 * MB,)), pt.zeros((), device="cpu")

    @pt.jit
    def three(x):
        count[...] += 1
        return x + 1, x + 2, x + 3

    x.device.release_memory()
    monkeypatch.setattr(room, "unwritten", [])
    monkeypatch.setattr(room, "free_bytes", lambda: 300 * MB)  # Linux counts no page before it is written.
    with pytest.raises(OutOfMemoryError, match=r"cpu has no room for another 0\.10 GiB"):
        three(x)
    assert count.item() == 0
    assert (x + 1)[-1].item() == 2


@pytest.mark.every_device
def test_a_result_larger_than_any_memory_raises_and_the_device_goes_on(device):
    x = pt.asarray([1.0, 2.0])
    huge = pt.broadcast_to(x, (1 << 20, 1 << 20, 2))
    for work in (lambda: pt.empty(huge.shape), huge.numpy):
        with pytest.raises(OutOfMemoryError, match="no room"):
            work()
    assert x.numpy().tolist() == [1, 2]


def test_many_workers_start_in_a_small_container(monkeypatch):
    monkeypatch.setattr(room, "free_bytes", lambda: 80 * MB)
    monkeypatch.setattr(room, "unwritten", [])
    x = np.arange(5, dtype=np.float32)
    crowded = new_cpu(dataclasses.replace(host_target(), units=8))
    np.testing.assert_array_equal(launch(double[64], crowded, x, x)[1], 2 * x)


def test_tensors_in_dead_cycles_make_way(monkeypatch):
    pool = pt.device("cpu").pool
    pool.release()
    before = pool.stats().allocated
    monkeypatch.setattr(room, "free_bytes", lambda: 200 * MB - (pool.stats().reserved - before))
    monkeypatch.setattr(room, "unwritten", [])
    gc.disable()
    try:
        for _ in range(3):
            cycle = [pt.empty(24 * MB, device="cpu")]
            cycle.append(cycle)
            del cycle
    finally:
        gc.enable()
    assert pool.stats().allocated - before <= 96 * MB
