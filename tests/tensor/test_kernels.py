"""A user's kernel on tensors: writing one is an assignment to it, eagerly and under `jit`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pentad as pt
from pentad import lang as pl
from pentad.errors import KernelError, TraceError


@pl.kernel
def accumulate(out, x, factor):
    at = (pl.program_id(0) * 8,)
    pl.store(out, at, pl.load(out, at, shape=(8,)) + pl.load(x, at, shape=(8,)) * factor)


@pl.kernel
def write_then_read(first, second, seen):
    pl.store(first, (0,), pl.load(first, (0,), shape=(32,)) + 1)
    pl.store(seen, (0,), pl.load(second, (0,), shape=(32,)))


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    return pt.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def data(rng):
    return rng.integers(-99, 99, 19).astype(np.float32)


def launch(out, x, factor=2.0):
    accumulate[(3,)](out, x, factor)


def test_a_kernel_writes_in_place_when_nothing_else_holds_the_buffer(device, mode, data):
    out, x, run = pt.asarray(data), pt.asarray(data), mode(launch)
    first = out._data.address
    run(out, x)
    run(out, x)
    assert out._data.address == first
    assert_array_equal(out, data * 5)
    assert_array_equal(x, data)


def test_a_kernels_write_shows_in_no_view_even_one_that_it_reads(device, mode, data):
    out = pt.asarray(data)
    backwards = out[::-1]
    mode(launch)(out, backwards)
    assert_array_equal(out, data + 2 * data[::-1])
    assert_array_equal(backwards, data[::-1])


@pytest.mark.parametrize("view", [lambda x: x[::-1], lambda x: pt.broadcast_to(x[3], (19,))])
def test_a_kernel_that_writes_a_view_leaves_its_source_alone(device, mode, data, view):
    x = pt.asarray(data)
    out = view(x)
    before = out.numpy()
    mode(launch)(out, x)
    assert_array_equal(out, before + 2 * data)
    assert_array_equal(x, data)


def test_a_kernel_never_writes_borrowed_memory(mode, data):
    out, original = pt.from_dlpack(data), data.copy()
    mode(launch)(out, out)
    assert_array_equal(out, original * 3)
    assert_array_equal(data, original)


def test_ops_before_and_after_a_kernel_see_the_elements_of_their_time(device, mode, data):
    def function(x):
        a, b = pt.zeros_like(x), pt.zeros_like(x)  # Equal nodes, which the compiler computes once.
        launch(a, x + 1)
        earlier = a * 1
        launch(b, a, 3.0)
        launch(a, b, -1.0)
        return earlier, a, b

    assert_array_equal(np.stack(mode(function)(pt.asarray(data))), np.outer([2, -4, 6], data + 1))


def test_a_kernel_writes_captured_state_at_each_call(device, mode, data):
    total = pt.zeros(19)
    step = mode(lambda x: launch(total, x))
    for _ in range(3):
        step(pt.asarray(data))
    assert_array_equal(total, data * 6)


def test_a_tensor_passed_twice_is_one_array_and_a_copy_is_another(device, mode, data):
    def function(x, y):
        seen = pt.zeros_like(x)
        write_then_read[(1,)](x, y, seen)
        return seen

    x, run = pt.asarray(data), mode(function)
    assert_array_equal(run(x, x), data + 1)
    assert_array_equal(run(x, pt.asarray(x)), data + 1)
    assert_array_equal(x, data + 2)


def test_grad_runs_a_kernel_on_constants_and_refuses_to_differentiate_one(device, mode, data):
    def doubled(x):
        launch(out := pt.zeros_like(x), x)
        return out

    x = pt.asarray(data)
    assert_array_equal(mode(pt.grad(lambda w: pt.sum(w * doubled(x))))(x), data * 2)
    with pytest.raises(TraceError, match="accumulate"):
        mode(pt.grad(lambda w: pt.sum(doubled(w))))(x)


def test_a_launch_does_not_mix_tensors_and_numpy_arrays(device, data):
    with pytest.raises(KernelError, match="not both"):
        launch(data, pt.asarray(data))
