"""Fourier transforms against NumPy's in float64, and their gradients against PyTorch's."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad.errors import ArgumentError, DTypeError, ShapeError

TOLERANCE = {np.complex64: 6e-7, np.float32: 6e-7, np.complex128: 2e-15, np.float64: 2e-15}


def signal(rng, shape, dtype=np.complex64):
    real, imaginary = rng.standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_near(found, exact):
    found = found.numpy()
    assert found.shape == exact.shape
    assert np.linalg.norm(found - exact) <= TOLERANCE[found.dtype.type] * np.linalg.norm(exact)


def check(name, x, **options):
    found = getattr(pt.fft, name)(pt.asarray(x), **options)
    exact = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), **options)
    assert (found.dtype.numpy.kind, found.dtype.part.numpy) == (exact.dtype.kind, x.real.dtype)
    assert_near(found, exact)


# Every radix; several passes; primes without butterflies; and lengths that do not fit on the chip.
@pytest.mark.parametrize("n", [1, 2, 9, 13, 16, 14 * 11, 15 * 12, 1000, 1024, 4096, 17, 2 * 503, 3 << 13, 10_007])
def test_any_length(device, rng, n):
    check("fft", signal(rng, (19 if n < 5000 else 2, n)))


@pytest.mark.parametrize("n", [60, 31, 8192])
def test_float64(device, rng, n):
    check("ifft", signal(rng, (3, n), np.complex128))


@pytest.mark.sampled
@pytest.mark.parametrize(("given", "n"), [(24, None), (25, 25), (24, 15), (9, 24), (40, 37), (5000, 8192)])
@pytest.mark.parametrize("name", ["rfft", "irfft", "hfft", "ihfft"])
def test_real_signals_are_cropped_or_padded(device, rng, name, given, n):
    check(name, signal(rng, (3, given), np.float32 if name in ("rfft", "ihfft") else np.complex64), n=n)


@pytest.mark.sampled
@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_several_axes(device, rng, name, norm):
    x = signal(rng, (6, 5, 24), np.float32 if name == "rfftn" else np.complex64)
    check(name, x, norm=norm)
    check(name, x, s=(20, 5), axes=(2, 0), norm=norm)


def test_views_as_inputs(device, rng):
    x = signal(rng, (41, 49))
    for view in (lambda z: z.T, lambda z: z[::-1, ::-2], lambda z: z[1:, 1:]):
        assert_near(pt.fft.fft(view(pt.asarray(x))), np.fft.fft(view(x).astype(complex)))
    assert_near(pt.fft.fft(pt.ones((2, 24))), np.fft.fft(np.ones((2, 24))))


def test_other_dtypes_and_empty_tensors(device):
    assert pt.fft.fft(pt.ones(4, dtype=pt.bfloat16)).dtype == pt.complex64
    assert pt.fft.rfft(pt.arange(4)).numpy().tolist() == [6, -2 + 2j, -2]
    assert pt.fft.fft(pt.ones((0, 5))).shape == (0, 5)
    assert pt.fft.fft(pt.ones((1, 0)), n=3).numpy().tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(("name", "n"), [("fft", 12), ("ifft", 19), ("rfft", 12), ("irfft", 12), ("irfft", 9)])
def test_gradients(device, rng, name, n):
    x = signal(rng, (3, 15), np.float64 if name == "rfft" else np.complex128)
    theirs = torch.tensor(x, requires_grad=True)
    result = getattr(torch.fft, name)(theirs, n=n)
    target = signal(rng, result.shape, np.complex128)
    ((result - torch.tensor(target)).abs() ** 2).sum().backward()
    gradient = pt.grad(lambda x: pt.sum(abs(getattr(pt.fft, name)(x, n=n) - target) ** 2))
    for function in (gradient, pt.jit(gradient)):
        np.testing.assert_allclose(function(pt.asarray(x)).numpy(), theirs.grad.numpy(), atol=1e-12)


@pytest.mark.parametrize("n", [1, 2, 7, 8])
def test_frequencies_and_shifts(device, rng, n):
    x = signal(rng, (3, n))
    for name in ("fftfreq", "rfftfreq"):
        np.testing.assert_allclose(getattr(pt.fft, name)(n, d=0.3).numpy(), getattr(np.fft, name)(n, 0.3), rtol=1e-7)
    for name, axes in (("fftshift", None), ("ifftshift", -1)):
        assert np.array_equal(getattr(pt.fft, name)(x, axes=axes).numpy(), getattr(np.fft, name)(x, axes))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: pt.fft.fft(x, n=0), ArgumentError, "at least 1"),
        (lambda x: pt.fft.fft(x, axis=2), ShapeError, "no axis 2"),
        (lambda x: pt.fft.fft(x, norm=None), ArgumentError, "'ortho'"),
        (lambda x: pt.fft.fftn(x, s=(2, 2), axes=(0,)), ArgumentError, "one of `axes` for each"),
        (lambda x: pt.fft.fftn(x, axes=(0, 0)), ShapeError, "twice"),
        (lambda x: pt.fft.rfft(x * 1j), DTypeError, "real numbers"),
        (lambda x: pt.fft.irfft(x[:, :1]), ArgumentError, "0 points"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(pt.ones((2, 4), device="cpu"))
