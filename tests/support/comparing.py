"""Compares a function of tensors with an oracle, both eagerly and under `jit`."""

import numpy as np
import torch

import pentad as pt

FLOATS = [pt.float16, pt.bfloat16, pt.float32, pt.float64]
# A few roundings of each type, or for float32 and float64 those of a long sum.
_TOLERANCES = {pt.float16: 2e-3, pt.bfloat16: 1.6e-2, pt.float32: 1e-5, pt.float64: 1e-11}


def normal(rng, shape, dtype=pt.float32):
    return np.asarray(rng.standard_normal(shape)).astype(dtype.numpy)


def wide(array):
    """Floats as float64, and anything else as it is."""
    array = np.asarray(array)
    return array.astype(np.float64) if array.dtype.kind in "fV" else array


def as_torch(array):
    return torch.tensor(wide(array).copy())


def assert_close(found, expected, dtype=None):
    """Integers must be equal. A float's error counts against its size plus that of a typical element."""
    expected = np.asarray(expected.detach() if isinstance(expected, torch.Tensor) else expected)
    assert found.shape == expected.shape
    assert found.dtype is (dtype or found.dtype)
    assert_elements_close(found.numpy(), expected, found.dtype)


def assert_elements_close(found, expected, dtype, note=""):
    if not dtype.is_float:
        return np.testing.assert_array_equal(found, expected, note)
    sizes, tolerance = np.abs(wide(expected)[np.isfinite(expected)]), _TOLERANCES[dtype]
    typical = np.sqrt(np.mean(sizes**2)) if sizes.size else 0
    return np.testing.assert_allclose(wide(found), wide(expected), tolerance, tolerance * typical, err_msg=note)


def both_ways(function, *arrays):
    """The results of `function`, eagerly and under `jit`, each on new tensors."""
    return [wrapped(*map(pt.asarray, arrays)) for wrapped in (function, pt.jit(function))]


def check(function, expected, *arrays, dtype=None):
    for found in both_ways(function, *arrays):
        assert_close(found, expected, dtype)


def check_with_torch(ours, theirs, *arrays):
    """The result has the first array's dtype, and PyTorch computes it in float64."""
    check(ours, theirs(*map(as_torch, arrays)), *arrays, dtype=pt.asarray(arrays[0]).dtype)


def check_gradients(ours, theirs, *arrays, order=1):
    """By every float array, for a random weighting of the result; with `order` 2, of a weighting of those."""
    rng = np.random.default_rng(1)
    places = tuple(i for i, array in enumerate(arrays) if wide(array).dtype.kind == "f")
    inputs = [as_torch(array).requires_grad_(i in places) for i, array in enumerate(arrays)]
    expected, function, dtype = [theirs(*inputs)], lambda *xs: [ours(*xs)], pt.asarray(arrays[places[0]]).dtype
    for _ in range(order):
        weights = [normal(rng, y.shape, dtype) for y in expected]
        total = sum((y * as_torch(w)).sum() for y, w in zip(expected, weights, strict=True))
        expected = torch.autograd.grad(total, [inputs[i] for i in places], create_graph=True, materialize_grads=True)
        function = pt.grad(_weighted(function, weights), places)
    for found in both_ways(function, *arrays):
        for x, y, i in zip(found, expected, places, strict=True):
            assert_close(x, y, pt.asarray(arrays[i]).dtype)


def _weighted(function, weights):
    return lambda *xs: sum(pt.sum(y * w) for y, w in zip(function(*xs), weights, strict=True))
