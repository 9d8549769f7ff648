"""Gradients of the array functions. Those of layers' functions stand beside their values."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad.nn import functional
from support.comparing import check, check_gradients, check_with_torch

PICKS = np.array([2, -1, 0, 2])


def assigned(x, key, value):
    x = x * 1
    x[key] = value
    return x


# Each takes the library and two positive tensors of the shapes (3, 5) and (5,). A pair is ours and PyTorch's.
FUNCTIONS = {
    **{
        name: lambda xp, a, b, name=name: getattr(xp, name)(a)
        for name in ["exp", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos"]
    },
    "abs": lambda xp, a, b: xp.abs(a - 1),
    "add and subtract": lambda xp, a, b: -(a + b) - (2 - b),
    "multiply": lambda xp, a, b: a * b * a,
    "divide": lambda xp, a, b: a / b + 2 / a,
    "power": lambda xp, a, b: a**b + 2**b,
    "whole powers": lambda xp, a, b: (-a) ** 3 + a**2 + b**1 + b**0 + (-b) ** -2,
    "maximum and minimum": lambda xp, a, b: xp.maximum(a, b) + 2 * xp.minimum(a, b),
    "where": lambda xp, a, b: xp.where(a > 1, a, b),
    "sum": lambda xp, a, b: xp.sum(a, axis=0) * xp.sum(b),
    "mean": lambda xp, a, b: xp.mean(a, axis=1, keepdims=True),
    "var": lambda xp, a, b: xp.var(a, axis=0, correction=1),
    "max and min": (lambda a, b: pt.max(a, axis=1) + pt.min(b), lambda a, b: a.amax(1) + b.min()),
    "reshape and transpose": lambda xp, a, b: xp.reshape(a.T, (3, 5)),
    "permute": (
        lambda a, b: pt.permute_dims(pt.stack([a, a]), (2, 0, 1)),
        lambda a, b: torch.stack([a, a]).permute(2, 0, 1),
    ),
    "broadcast": lambda xp, a, b: xp.broadcast_to(xp.squeeze(a[None, :, None], 0), (2, 3, 4, 5)),
    "concat": lambda xp, a, b: xp.concat([a, b[None], a[1:]]),
    "slices": (lambda a, b: a[::-1, 1::2] * b[-1], lambda a, b: a.flip(0)[:, 1::2] * b[-1]),
    "repeated indices": lambda xp, a, b: a[:, PICKS] * b[PICKS],
    "take_along_axis": (
        lambda a, b: pt.take_along_axis(a, np.array([[1, 1], [0, 4], [2, 2]])),
        lambda a, b: a.gather(1, torch.tensor([[1, 1], [0, 4], [2, 2]])),
    ),
    "assigned slice": lambda xp, a, b: assigned(a, np.s_[1:], b),
    "assigned rows, of which only the last write counts": (
        lambda a, b: assigned(b, [1, 3, 1], a[0, :3]),
        lambda a, b: assigned(b, [3, 1], a[0, 1:3]),
    ),
    "matrix by vector": lambda xp, a, b: a @ b,
    "broadcast batches": lambda xp, a, b: xp.stack([a, a * b])[:, None] @ xp.stack([a.T, a.T * 2, a.T * 3]),
    "stop_gradient": (lambda a, b: a * pt.stop_gradient(a * b), lambda a, b: a * (a * b).detach()),
    "through integers": (lambda a, b: a * pt.astype(a * 3, pt.int32), lambda a, b: a * (a * 3).int()),
    "softmax": (lambda a, b: functional.softmax(a * b, -1), lambda a, b: (a * b).softmax(-1)),
    "log_softmax": (lambda a, b: functional.log_softmax(a * b, -1), lambda a, b: (a * b).log_softmax(-1)),
    "layer_norm": (lambda a, b: functional.layer_norm(a, 5, b), lambda a, b: torch.layer_norm(a, [5], b)),
    "gelu": (lambda a, b: functional.gelu(a - b), lambda a, b: torch.nn.functional.gelu(a - b)),
}


def pair(name):
    entry = FUNCTIONS[name]
    return entry if isinstance(entry, tuple) else [lambda a, b, xp=xp: entry(xp, a, b) for xp in (pt, torch)]


@pytest.fixture
def operands(rng):
    return rng.uniform(0.5, 1.5, (3, 5)), rng.uniform(0.5, 1.5, 5)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_derivatives(device, operands, name):
    check_gradients(*pair(name), *operands)


@pytest.mark.parametrize(
    "name", ["tanh", "divide", "power", "repeated indices", "matrix by vector", "softmax", "layer_norm", "gelu"]
)
def test_second_derivatives(device, operands, name):
    check_gradients(*pair(name), *operands, order=2)


@pytest.mark.parametrize("name", ["abs", "maximum and minimum", "max and min"])
def test_ties_and_kinks_follow_pytorch(device, rng, name):
    check_gradients(*pair(name), rng.integers(0, 3, (3, 5)).astype(float), np.array([0.0, 1, 0, 2, 1]))


def test_powers_of_zero_have_finite_gradients(device):
    arrays = np.array([0.0, 0, 0, 2]), np.array([0.0, 1, 2, 0])
    check_with_torch(pow, pow, *arrays)
    check_gradients(pow, pow, *arrays)


@pytest.mark.parametrize("clamp", [functional.relu, lambda x: pt.maximum(x, 0), lambda x: -pt.minimum(0, -x)])
def test_an_infinite_gradient_does_not_reach_a_clamped_element(device, clamp):
    check(pt.grad(lambda x: pt.sum(pt.sqrt(clamp(x)))), [0, 0.25], np.array([-1.0, 4]))


def test_a_gradient_has_the_dtype_of_its_tensor(device, rng):
    check_gradients(lambda a, b: a * b, lambda a, b: a * b, rng.random(5), rng.random(5).astype(np.float16))


def test_gradients_through_empty_tensors_are_zeros(device):
    check(pt.grad(lambda b, a: pt.sum((a + b) @ b[:, None])), np.zeros(3), np.ones(3), np.ones((0, 3)))
