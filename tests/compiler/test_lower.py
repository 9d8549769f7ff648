from copy import copy

import numpy as np
import pytest

import pentad as pt
from pentad.nn import functional as F
from pentad.targets import get_device
from support.comparing import assert_close, normal
from support.programs import program


# These take tensors and NumPy arrays alike. Copying a tensor only makes a new handle.
def increment(x, y):
    x += y


def set_row(x, y):
    x[1] = y[0]


def scatter(x, y):
    x[pt.arange(2)] = y[:2]


def two_updates(x, y):
    x[0] = y[0]
    x[:, 1] = y[2]


def add_own_transpose(x, y):
    x += x.T


def add_own_row(x, y):
    x += x[0]


def shift(x, y):
    x[1:] = x[:-1]


def multiply_by_itself(x, y):
    x @= x


def return_the_old_value(x, y):
    old = copy(x[::-1])
    x += y
    return old


def read_the_old_value_later(x, y):
    old = copy(x.T)
    x[0] = y[0]
    return old @ x


def swap(x, y):
    x[...], y[...] = copy(y), copy(x)
    x += 1


def only_read(x, y):
    z = copy(x)
    z[0] = y[0]
    return z


IN_PLACE = [increment, set_row, scatter, two_updates]
COPYING = [add_own_transpose, add_own_row, shift, multiply_by_itself, return_the_old_value, read_the_old_value_later]


def address(x):
    return x._settled().address


@pytest.mark.optimized
@pytest.mark.parametrize("function", [*IN_PLACE, *COPYING, only_read])
def test_state_is_overwritten_only_where_nothing_reads_it_afterwards(device, function):
    x, y = (pt.asarray(np.ones((3, 3), np.float32)) for _ in range(2))
    found = program(get_device(device).target, lambda: (x[...], function(x, y))[1])
    assert found.overwritten == [0] * (function in IN_PLACE)


@pytest.mark.optimized
@pytest.mark.parametrize("wrap", [lambda function: function, pt.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("function", IN_PLACE)
def test_an_update_keeps_its_buffer_unless_another_tensor_holds_it(device, rng, wrap, function):
    start, y = normal(rng, (3, 3)), pt.asarray(normal(rng, (3, 3)))
    x, function = pt.asarray(start), wrap(function)
    view = x.T
    function(x, y)
    np.testing.assert_array_equal(view.numpy(), start.T)
    before = address(x)
    function(x, y)
    assert address(x) == before != address(view)


@pytest.mark.optimized
@pytest.mark.parametrize("function", [increment, set_row, two_updates, *COPYING, swap, only_read])
def test_updates_give_numpys_values(device, rng, function):
    arrays = [rng.standard_normal((131, 131)) for _ in range(2)]
    tensors, values = [pt.asarray(x) for x in arrays], [x.copy() for x in arrays]
    results = pt.jit(function)(*tensors), function(*values)
    for found, expected in [*zip(tensors, values, strict=True), *[results] * (results[0] is not None)]:
        assert_close(found, expected)


def test_a_replay_leaves_earlier_results(device):
    count = pt.zeros(3)

    @pt.jit
    def advance():
        count[...] += 1
        return count, count[::-1], pt.exp(count * 0) * count

    results = [advance() for _ in range(3)]
    assert [[x.numpy().tolist() for x in result] for result in results] == [[[n] * 3] * 3 for n in (1, 2, 3)]


def test_the_arena_reuses_the_memory_of_dead_temporaries(device):
    def chain(x, depth):
        for _ in range(depth):
            x = pt.tanh(x) + x.T
        return x

    target, x = get_device(device).target, pt.asarray(np.zeros((64, 64), np.float32))
    assert program(target, chain, x, 20).schedule.arena_bytes == 2 * 64 * 64 * 4


def test_channels_stay_last_between_convolutions(device):
    def network(x, weight):
        return F.conv2d(F.max_pool2d(F.relu(F.conv2d(x, weight)), 2), weight)

    launches = program(get_device(device).target, network, pt.zeros((2, 4, 12, 12)), pt.zeros((4, 4, 3, 3)))
    (pooling,) = (launch for launch in launches.schedule.launches if launch.kernel.name == "window_maximum")
    between = [x for x in pooling.arguments if hasattr(x, "strides")]
    assert {(view.shape[-3:], view.strides[-1]) for view in between} == {((10, 10, 4), 1), ((5, 5, 4), 1)}
    for view in between:  # No copy stands between the pooling and either convolution.
        names = [launch.kernel.name for launch in launches.schedule.launches if view.source in launch.memories()]
        assert len(names) == 2 and "apply" not in names
