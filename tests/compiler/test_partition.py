"""One function on two devices: the CPU with OpenCL, or with a GPU."""

import re
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import nn, optim
from pentad.compiler.executable import Executable
from pentad.errors import ArgumentError, DeviceError, IndexingError
from pentad.runtime.array import Array
from pentad.runtime.device import Device

pytestmark = pytest.mark.parametrize("device", ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])


def on_cpu(*arrays):
    return [pt.asarray(x, dtype=pt.float32, device="cpu") for x in arrays]


def partitions(function, *args):
    """Each device's primitives."""
    text = pt.explain(function, *args, layers="partitioned").layers["partitioned"]
    return {name: re.findall(r"= (\w+)\(", part) for name, part in re.findall(r"on (\S+):(.*(?:\n .*)*)", text)}


def test_a_block_places_its_ops_and_their_gradients(device, rng):
    def f(x, w):
        y = pt.sin(x)
        with pt.device(device):
            z = y @ w
        return pt.sum(y * z), z

    x, w = rng.normal(size=(2, 4, 4))
    for wrap in (pt.jit, lambda f: f):
        (value, z), (by_x, by_w) = wrap(pt.value_and_grad(pt.jit(f), (0, 1), has_aux=True))(*on_cpu(x, w))
        assert [t.device for t in (value, z, by_x, by_w)] == ["cpu", device, "cpu", "cpu"]
        assert_allclose(z.numpy(), np.sin(x) @ w, atol=1e-5)
        assert_allclose(by_x.numpy(), np.cos(x) * (np.sin(x) @ (w + w.T)), atol=1e-5)
        assert_allclose(by_w.numpy(), np.sin(x).T @ np.sin(x), atol=1e-5)
    found = partitions(f, *on_cpu(x, w))
    assert found["cpu"].count("Send") == found[device].count("Recv") == 2 and found[device].count("Send") == 1


def test_a_model_on_two_devices_trains_as_on_one(device):
    def losses(second):
        pt.random.seed(0)
        with pt.device("cpu"):
            model, x = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1)), pt.random.normal((16, 4))
        model[1].to(second)
        optimizers = [optim.SGD(layer, lr=0.1, momentum=0.9) for layer in model]

        @pt.jit
        def step():
            loss, gradients = pt.value_and_grad(lambda ms: pt.mean(ms[1](pt.tanh(ms[0](x)).to_device(second)) ** 2))(
                list(model)
            )
            for optimizer, own in zip(optimizers, gradients, strict=True):
                optimizer.update(own)
            return loss

        found = [float(step()) for _ in range(4)]
        assert [layer.weight.device for layer in model] == ["cpu", second]
        return found

    assert_allclose(losses(device), losses("cpu"), rtol=1e-4)


def test_a_loop_and_a_branch_span_devices_and_constants_cross_once(device, rng, monkeypatch):
    def f(x, w, n, second=device):
        def far(y):
            with pt.device(second):
                return pt.tanh(y @ w)

        def body(state):
            y = pt.cond(state[0] % 3 == 2, pt.cos, far, state[1])
            return state[0] + 1, pt.scan(lambda h, _: (x + far(h), None), y, length=2)[0]

        return pt.sum(pt.while_loop(lambda state: state[0] < n, body, (pt.zeros_like(n), x))[1])

    x, w = on_cpu(rng.normal(size=(2, 5)), rng.normal(size=(5, 5)) / 3)
    both, one = (pt.jit(pt.value_and_grad(lambda *a, d=d: f(*a, d), (0, 1))) for d in (device, "cpu"))
    for n in (pt.asarray(n, device="cpu") for n in (0, 1, 7)):
        (value, gradients), (expected, wanted) = both(x, w, n), one(x, w, n)
        for a, b in zip((value, *gradients), (expected, *wanted), strict=True):
            assert_allclose(a.numpy(), b.numpy(), rtol=1e-3, atol=1e-5)
    found = partitions(f, x, w, n)
    assert {"Switch", "Merge", "Enter", "NextIteration", "Send", "Recv"} <= set(found["cpu"]) & set(found[device])
    assert "Exit" in found["cpu"]
    moved, upload = [], Array.of
    monkeypatch.setattr(Array, "of", lambda to, host: moved.append(host.shape) or upload(to, host))
    pt.jit(f)(x, w, n)
    assert moved.count((5, 5)) == 1


def test_the_devices_work_at_the_same_time(device, monkeypatch):
    def f(x, y):
        return pt.sin(x), pt.cos(y)

    run, x, y = pt.jit(f), pt.zeros(4, device="cpu"), pt.zeros(4, device=device)
    run(x, y)
    # Each plan waits until the other has started, which would never happen if they took turns.
    both, original = threading.Barrier(2, timeout=30), Executable.run
    with monkeypatch.context() as patch:
        patch.setattr(Executable, "run", lambda *args: (both.wait(), original(*args))[1])
        sine, cosine = run(x, y)
    assert not sine.numpy().any() and cosine.numpy().all() and cosine.device == device


def test_a_failure_on_either_device_reaches_the_caller(device):
    @pt.jit
    def f(x, i, j):
        def step(c, _):
            with pt.device(device):
                y = x[i] + c
            return x[j] + y, None

        return pt.scan(step, x[0], length=50)[0]

    x, good, bad = pt.arange(3.0, device="cpu"), pt.asarray(1, device="cpu"), pt.asarray(7, device="cpu")
    for pair in ((bad, good), (good, bad)):
        with pytest.raises(IndexingError):
            f(x, *pair)
        assert float(f(x, good, good)) == 100


def test_the_cost_model_moves_only_what_pays(device, rng, monkeypatch):
    def f(a, b):
        return pt.sum(a @ a @ a), pt.sum(b @ b @ b)

    def products(n, cpu, other):
        monkeypatch.setattr(Device, "rough_speed", property(lambda d: (1e-6, cpu if d == "cpu" else other, 1e11)))
        args = on_cpu(*(arrays := rng.uniform(size=(2, n, n))))
        results = (run := pt.jit(devices=["cpu", device])(f))(*args)
        assert_allclose([float(x) for x in results], [np.linalg.matrix_power(x, 3).sum() for x in arrays], rtol=1e-4)
        assert all(x.device == "cpu" for x in results)
        return re.findall(r"matmul\(.*\) on (\w+)", pt.explain(run, *args, layers="placed").layers["placed"])

    assert products(4, 1e9, 1e12) == ["cpu"] * 4
    assert products(128, 1e9, 1e12) == [device] * 4
    assert set(products(128, 1e9, 1e9)) == {"cpu", device}


def test_state_stays_where_it_is(device):
    total = pt.zeros(3, device="cpu")

    @pt.jit
    def add(x):
        with pt.device(device):
            total[...] += x

    for _ in range(2):
        add(pt.ones(3, device=device))
    assert total.device == "cpu"
    assert_array_equal(total.numpy(), 2)


def test_devices_mix_only_when_asked_to(device):
    x, y = pt.ones(2, device="cpu"), pt.ones(2, device=device)
    with pytest.raises(DeviceError, match="different devices"):
        pt.jit(pt.maximum)(x, y)
    assert pt.jit(pt.maximum, devices=["cpu", device])(y, x).device == device
    with pytest.raises(ArgumentError, match="list of at least one device"):
        pt.jit(pt.maximum, devices=device)
