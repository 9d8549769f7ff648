"""A module of ours beside PyTorch's with the same weights, and the comparison of their results and gradients."""

import numpy as np
import torch

import pentad as pt
from pentad import nn
from support.comparing import assert_close


def twins(build, dtype=torch.float64):
    """`build` takes either library's `nn`. Ours is float32."""
    torch.manual_seed(0)
    ours, theirs = build(nn), build(torch.nn)
    assert [(name, x.shape) for name, x in ours.state_dict().items()] == [
        (name, x.shape) for name, x in theirs.state_dict().items()
    ]
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs.to(dtype)


def leaves(tree):
    return [x for item in tree for x in leaves(item)] if isinstance(tree, tuple | list) else [tree] * (tree is not None)


def check_twins(ours, theirs, call, *arrays, mode=pt.jit):
    """Compares all that `call(module, convert, *inputs)` returns, and the gradients by inputs and parameters.

    `convert` makes a tensor of the module's library from a NumPy array.
    """
    inputs = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    expected = leaves(call(theirs, lambda x: torch.tensor(x.astype(float) if x.dtype.kind == "f" else x), *inputs))
    weights = [np.random.default_rng(1).standard_normal(y.shape, np.float32) for y in expected]
    theirs.zero_grad()
    sum((y * torch.tensor(w)).sum() for y, w in zip(expected, weights, strict=True)).backward()

    def loss(module, inputs):
        results = leaves(call(module, pt.asarray, *inputs))
        return sum(pt.sum(y * w) for y, w in zip(results, weights, strict=True)), results

    (by_name, by_input), results = mode(pt.grad(loss, (0, 1), has_aux=True))(ours, list(map(pt.asarray, arrays)))
    for found, wanted in zip([*results, *by_input], [*expected, *(x.grad for x in inputs)], strict=True):
        assert_close(found, wanted, pt.float32)
    for name, parameter in theirs.named_parameters():
        assert_close(by_name[name], parameter.grad, pt.float32)


def eagerly(function):
    return function
