"""Compares what `torch.compile` makes of a function with the function itself, run eagerly in float64."""

import contextlib
import warnings
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

import pentad.torch  # noqa: F401  It registers the back end where Pentad is not installed.
from pentad.runtime.device import Plan
from pentad.torch.values import OUR_DTYPES
from support.comparing import assert_elements_close

slow = pytest.mark.gpu  # Compiling these takes too long for CI. Where there is a GPU, they run on the CPU too.


@contextlib.contextmanager
def all_ours():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Pentad leaves")
        yield


@contextlib.contextmanager
def kernels():
    """Collects the names of the ops in each of our launches."""
    found, run = [], Plan.run

    def noting(plan, *arguments):
        found.extend(launch.origin.ops for launch in plan.schedule.launches)
        run(plan, *arguments)

    with mock.patch.object(Plan, "run", noting):
        yield found


def compiled(function, **options):
    """A graph break would let PyTorch compute a part unseen."""
    return torch.compile(function, backend="pentad", **{"fullgraph": True, "dynamic": False} | options)


def assert_same(found, expected):
    found, expected = tree_leaves(found), tree_leaves(expected)
    for position, (x, y) in enumerate(zip(found, expected, strict=True)):
        assert x.shape == y.shape, position
        x, y, dtype = x.detach().cpu(), y.detach().cpu(), OUR_DTYPES[x.dtype]
        x, y = (z.double() if z.is_floating_point() else z for z in (x, y))
        assert_elements_close(x.numpy(force=True), y.numpy(force=True), dtype, f"result {position}")


def layout(x):
    return x.dtype, [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]


def check(function, *tensors, oracle=None, gradients=True):
    """Values, dtypes and strides, and the gradients of a random weighting of the results by every float tensor."""
    ours = [x.detach().requires_grad_(gradients and x.is_floating_point()) for x in tensors]
    wide = [x.detach().double().requires_grad_(gradients) if x.is_floating_point() else x for x in tensors]
    with all_ours():
        found, expected = tree_leaves(compiled(function)(*ours)), tree_leaves((oracle or function)(*wide))
        assert_same(found, expected)
        if oracle is None:
            assert list(map(layout, found)) == list(map(layout, tree_leaves(function(*tensors))))
        if gradients:
            weights = [torch.randn_like(y) if y.requires_grad else None for y in found]
            assert_same(_gradients(found, weights, ours), _gradients(expected, weights, wide))


def _gradients(results, weights, inputs):
    total = sum((y * w).sum() for y, w in zip(results, weights, strict=True) if w is not None)
    return torch.autograd.grad(total, [x for x in inputs if x.requires_grad], materialize_grads=True)
