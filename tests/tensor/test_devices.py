"""The public runtime: choosing devices, memory, pinned arrays, queues and events."""

import gc
import threading

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.errors import ArgumentError, DeviceError, DTypeError, OutOfMemoryError, ShapeError, TraceError

pytestmark = pytest.mark.every_device


def test_a_with_block_chooses_the_device_of_its_own_thread(device, monkeypatch):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    elsewhere = []
    with pt.device(device) as chosen:
        with pt.device("emulator"):
            assert pt.zeros(1).device == "emulator"
        assert pt.zeros(1).device is chosen is pt.device() and chosen in pt.devices()
        (thread := threading.Thread(target=lambda: elsewhere.append(pt.device()))).start()
        thread.join()
    assert elsewhere == ["cpu"] and pt.device() == "cpu"


def test_memory_is_counted_and_given_back(device):
    chosen = pt.device(device)
    gc.collect()
    chosen.release_memory()
    before = chosen.memory_stats()
    x = pt.empty((1 << 10, 1 << 10), dtype=pt.int16)
    assert (x.shape, x.dtype) == ((1024, 1024), pt.int16)
    assert chosen.memory_stats().allocated == before.allocated + (2 << 20)
    del x
    assert chosen.memory_stats() == (before.allocated, before.allocated + (2 << 20), before.reserved + (2 << 20))
    chosen.release_memory()
    assert chosen.memory_stats() == before
    with pytest.raises(OutOfMemoryError):
        pt.empty(1 << 50)


@pl.kernel
def fill(out, value):
    pl.store(out, 0, pl.full((8,), value, out.dtype))


@pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])
def test_each_empty_tensor_has_memory_of_its_own(device, wrap):
    def two(x):
        a, b = pt.empty_like(x), pt.empty_like(x)
        fill[1](a, 1)
        fill[1](b, 2)
        return a, b + x

    assert [x.numpy().tolist() for x in wrap(two)(pt.ones(8))] == [[1] * 8, [3] * 8]


@pytest.mark.parametrize("dtype", [pt.float32, pt.bfloat16], ids=str)
def test_chunks_go_up_through_and_down_on_several_queues(device, rng, dtype):
    host, result = (pt.pinned((6, 3, 1000), dtype=dtype) for _ in range(2))
    host[:] = rng.integers(-50, 50, host.shape)
    queues = [pt.Queue() for _ in range(3)]
    for i in range(6):
        with queues[i % 3] as queue:
            queue.download((2 * queue.upload(host[i]))[::-1], result[i])
    pt.device().synchronize()
    np.testing.assert_array_equal(result.astype(np.float32), 2 * host[:, ::-1].astype(np.float32))


@pl.thread_kernel
def slowly_add_one(x, rounds):
    value = x[pl.thread_idx.x]
    for _ in range(rounds):
        value = pl.sqrt(value * value)
    x[pl.thread_idx.x] = value + 1


def rounds_on(device):
    return 10 if device in ("emulator", "dlp") else 500_000


def test_a_tensor_stays_a_value_across_queues_without_events(device):
    first, second, x = pt.Queue(), pt.Queue(), pt.ones(32)
    with first:
        slowly_add_one[1, 32](x, rounds_on(device))
    with second:
        y = x * 10
        slowly_add_one[1, 32](y, rounds_on(device))
        z = x + y
    with first:
        x[...] = 0
    assert (float(z[0]), float(x[0])) == (23, 0)


def test_events_order_and_time_the_work(device):
    first, second, x, out = pt.Queue(), pt.Queue(), pt.ones(32), pt.pinned(32)
    with first:
        start = first.record()
        slowly_add_one[1, 32](x, rounds_on(device))
        first.download(x, out)
        end = first.record()
    second.wait(end)
    second.synchronize()
    assert end.done() and (out == 2).all() and end.seconds_since(start) > 0


@pl.kernel
def fails(x):
    assert x[0] < 0, "not negative"


@pytest.mark.parametrize(
    "wait", [lambda q: q.synchronize(), lambda q: q.record().synchronize()], ids=["queue", "event"]
)
def test_a_failure_is_raised_by_the_wait_for_its_queue(device, wait):
    with pytest.raises(pl.KernelError, match="not negative"), pt.Queue() as queue:
        fails[1](pt.ones(1))
        wait(queue)
    pt.device().synchronize()


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda q, x: q.upload([1.0]), DTypeError, "NumPy array"),
        (lambda q, x: q.upload(np.zeros(8)[::2]), ArgumentError, "C-contiguous"),
        (lambda q, x: q.download(x, np.zeros(5, np.float32)), ShapeError, r"\(4,\) into \(5,\)"),
        (lambda q, x: q.download(x, np.zeros(4)), DTypeError, "float32 into float64"),
        (lambda q, x: q.download(x, np.frombuffer(bytes(16), np.float32)), ArgumentError, "read-only"),
        (lambda q, x: q.download(x.to_device("emulator"), x.numpy()), DeviceError, "on emulator"),
        (lambda q, x: q.wait(q), ArgumentError, "takes an event"),
        (lambda q, x: q.record().seconds_since(pt.Queue("emulator").record()), DeviceError, "different devices"),
        (lambda q, x: pt.jit(q.record)(), TraceError, "under jit"),
        (lambda q, x: pt.jit(q.upload)(x), DTypeError, "NumPy array"),
        (lambda q, x: pt.pinned(-1), ShapeError, "not negative"),
    ],
)
def test_a_fault_is_named(fault, error, message):
    with pytest.raises(error, match=message):
        fault(pt.Queue("cpu"), pt.zeros(4, device="cpu"))
