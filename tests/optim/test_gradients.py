"""Clipping against PyTorch's, and accumulation against the gradient of the whole batch."""

import math

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import nn, optim
from pentad.errors import ArgumentError, DTypeError
from support.comparing import assert_close, both_ways, normal
from support.twins import twins


def with_gradients(arrays):
    parameters = [torch.zeros(x.shape, dtype=torch.float64) for x in arrays]
    for parameter, x in zip(parameters, arrays, strict=True):
        parameter.grad = torch.tensor(x.astype(float))
    return parameters


@pytest.mark.parametrize(
    "limit, order, dtype",
    [(1, 2, pt.float32), (1e9, 2, pt.float32), (1, 3, pt.float32), (1, math.inf, pt.float32), (100, 2, pt.float16)],
    ids=str,
)
def test_clipping_by_norm(device, rng, limit, order, dtype):
    arrays = [300 * normal(rng, shape, dtype) for shape in [(7, 5), (), (3,)]]
    norm = torch.nn.utils.clip_grad_norm_(parameters := with_gradients(arrays), limit, order)
    for found, length in both_ways(lambda a, *b: optim.clip_grad_norm({"a": a, "b": b}, limit, order), *arrays):
        assert_close(length, norm, pt.float32)
        for x, parameter in zip([found["a"], *found["b"]], parameters, strict=True):
            assert_close(x, parameter.grad, dtype)


def test_clipping_by_value(device, rng):
    x = np.float32([np.nan, np.inf, *normal(rng, 30)])
    torch.nn.utils.clip_grad_value_(parameters := with_gradients([x]), 0.5)
    np.testing.assert_array_equal(optim.clip_grad_value({"x": pt.asarray(x)}, 0.5)["x"], parameters[0].grad)


@pytest.mark.parametrize("mode", [lambda f: f, pt.jit], ids=["eager", "jit"])
def test_unequal_batches_add_up_to_the_whole_even_across_a_saved_state(device, rng, mode):
    (ours, theirs), x = twins(lambda nn: nn.Linear(5, 3)), normal(rng, (9, 5))
    theirs(torch.tensor(x).double()).square().mean().backward()
    total = optim.GradientAccumulator(ours)
    add = mode(lambda x: total.add(pt.grad(lambda m: pt.mean(m(x) ** 2))(ours), len(x)))
    take = mode(total.take)

    def check():
        for name, found in take().items():
            assert_close(found, getattr(theirs, name).grad, pt.float32)

    add(x[:2])
    state = total.state_dict()
    add(x[2:]), check()
    add(x[2:]), add(x[:2]), check()
    add(x[2:]), total.load_state_dict(state), add(x[2:]), check()
    assert [x.numpy().any() for x in take().values()] == [False, False]


def test_gradients_of_16_bit_weights_add_up_in_float32(device):
    total = optim.GradientAccumulator(nn.PReLU(dtype=pt.bfloat16))
    for value in (1024, 1, 1, 2):
        total.add({"weight": pt.full(1, value, dtype=pt.bfloat16)})
    assert float(total.take()["weight"]) == 257


def test_misuse_is_named():
    model = nn.Linear(1, 1)
    with pytest.raises(DTypeError, match=r"as grad returns them.*Linear"):
        optim.clip_grad_norm(model, 1)
    with pytest.raises(ArgumentError, match="max_norm"):
        optim.clip_grad_norm({}, -1)
    with pytest.raises(ArgumentError, match="`other`"):
        optim.GradientAccumulator(model).add({"other": pt.ones(1)})
