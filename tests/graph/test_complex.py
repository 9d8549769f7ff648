"""Complex tensors, against NumPy's values and PyTorch's gradients."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import lang as pl
from pentad.errors import DTypeError


def assigned(xp, y, z):
    y = y * 1
    y[1:, ::2] = z[:-1, ::2]
    y[0, 0] = 2j
    y[[2, 1]] = z[:2]
    return y


FUNCTIONS = {
    "arithmetic": lambda xp, y, z: (y + 2) * z - 1.5j / z + -(y**3) / 3,
    "with reals": lambda xp, y, z: xp.real(y) * z + xp.imag(z) * (0.1 + 0.3j),
    "functions": lambda xp, y, z: xp.exp(xp.conj(y)) * xp.abs(z),
    "where": lambda xp, y, z: xp.where((xp.real(y) > 0) & (y != z), y, z[0]),
    "views": lambda xp, y, z: xp.reshape(y.T, (-1,))[::2] + xp.concat([z[0], y[1]]),
    "sums": lambda xp, y, z: xp.sum(y * z, axis=1) + xp.mean(z) + xp.sum(y, axis=0)[[3, 0, 3, 1]],
    "matmul": lambda xp, y, z: y @ xp.conj(z).T,
    "assignment": assigned,
    "logarithms": lambda xp, y, z: xp.log(y) + xp.sqrt(z) + y**z + xp.tanh(y),
    "arcs": lambda xp, y, z: xp.asin(y) + 2 * xp.acosh(y) + xp.asinh(z),
    "products": lambda xp, y, z: xp.prod(y * (abs(y) > 0.4), axis=0) + z,
}


def pair(rng, dtype):
    return [(rng.standard_normal((4, 6)) + 1j * rng.standard_normal((4, 6))).astype(dtype) for _ in range(2)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients(device, rng, name):
    function, arrays = FUNCTIONS[name], pair(rng, np.complex128)
    theirs = [torch.tensor(x, requires_grad=True) for x in arrays]
    exact = function(torch, *theirs)
    expected = [exact.detach(), *torch.autograd.grad((exact + 1).abs().sum(), theirs)]

    def both(y, z):
        return function(pt, y, z), *pt.grad(lambda y, z: pt.sum(abs(function(pt, y, z) + 1)), (0, 1))(y, z)

    # Op by op, the last three would compile dozens of large kernels.
    for run in [pt.jit(both)] if name in ("logarithms", "arcs", "products") else [both, pt.jit(both)]:
        for found, wanted in zip(run(*map(pt.asarray, arrays)), expected, strict=True):
            np.testing.assert_allclose(found.numpy(), wanted.resolve_conj().numpy(), rtol=1e-11, atol=1e-12)


def test_extreme_magnitudes(device):
    z = np.array([3e30 + 4e30j, 3e-30 - 4e-30j, 0, complex(np.inf, np.nan)], np.complex64)
    np.testing.assert_allclose(abs(pt.asarray(z)).numpy(), [5e30, 5e-30, 0, np.inf], rtol=2e-7)
    np.testing.assert_allclose((pt.asarray(z[:2]) / pt.asarray(z[:2])).numpy(), [1, 1], rtol=2e-7)
    assert complex(pt.asarray(1 + 1j) / 0) == complex(np.inf, np.inf)


def test_dtypes(device):
    assert pt.asarray([1j, 2]).dtype == (pt.ones(1) * 1j).dtype == pt.full(2, 1j).dtype == pt.complex64
    assert (pt.ones(1, dtype=pt.float64) * 1j).dtype == pt.asarray(np.array([1j])).dtype == pt.complex128
    assert (pt.ones(1, dtype=pt.bfloat16) + pt.zeros(1, dtype=pt.complex64)).dtype == pt.complex64
    assert pt.astype(pt.asarray([0, 1j]), pt.bool).numpy().tolist() == [False, True]
    assert pt.var(pt.asarray([1j, 2])).item() == 1.25
    assert pt.cumulative_sum(pt.asarray([1j, 2])).numpy().tolist() == [1j, 2 + 1j]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_memory_is_shared_both_ways(rng, dtype):
    z = pair(rng, dtype)[0].T[::2]
    assert np.array_equal(pt.from_dlpack(z).numpy(), z)
    assert np.array_equal(torch.from_dlpack(pt.asarray(z, device="cpu").T).numpy(), z.T)


@pl.kernel
def clear(x):
    pl.store(x, 0, pl.zeros((4,)))


@pytest.mark.parametrize(
    "call",
    [
        lambda z: z < 1,
        pt.max,
        pt.argmax,
        pt.sort,
        pt.erf,
        pt.floor,
        pt.nn.functional.relu,
        pt.nn.functional.gelu,
        lambda z: pt.astype(z, pt.float32),
        lambda z: pt.asarray([1j], dtype=pt.float32),
        lambda z: pt.ones(2).__setitem__(0, 1j),
        lambda z: pt.ones(2).__iadd__(z),
        lambda z: pt.grad(pt.sum)(z),
        lambda z: pt.random.normal((2,), dtype=pt.complex64),
        lambda z: pt.arange(3, dtype=pt.complex64) // 2,
        lambda z: clear[1](z),
    ],
)
def test_what_has_no_meaning_is_refused(call):
    with pytest.raises(DTypeError, match="omplex"):
        call(pt.asarray([1j, 2]))


@pytest.mark.parametrize("exponent", [0, 1, 4, 7, -1, -6])
def test_integer_powers(device, rng, exponent):
    z = rng.standard_normal(9) + 1j * rng.standard_normal(9)
    np.testing.assert_allclose((pt.asarray(z) ** exponent).numpy(), z**exponent, rtol=1e-13)
