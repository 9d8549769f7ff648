"""Scans, picks, masks and random numbers on tiles of any shape."""

import math

import numpy as np
import pytest

from pentad import lang as pl
from support.kernels import launch

pytestmark = pytest.mark.every_device

SHAPES = [((1,), 0, 1), ((997,), 0, 4), ((5, 131), 1, 4), ((67, 6), 0, 2), ((3, 7, 5), 1, 1), ((2, 256), 1, 8)]


def follow(scale, shift, later_scale, later_shift):
    """Two steps of h = scale * h + shift as one. The order matters."""
    return scale * later_scale, shift * later_scale + later_shift


@pl.kernel
def along(x, picks, out, SHAPE: pl.const, AXIS: pl.const):
    corner = (0,) * len(SHAPE)
    v, indices = pl.load(x, corner, SHAPE), pl.load(picks, corner, SHAPE)
    results = [pl.cumsum(v, AXIS), pl.cumprod(v | 1, AXIS, reverse=True), pl.flip(v, AXIS)]
    results += [pl.take_along_axis(v, indices, AXIS), pl.associative_scan((v | 1, indices), AXIS, follow)[1]]
    results += [pl.argmax(v, AXIS, keepdims=True), pl.reduce((v | 1, indices), AXIS, follow, keepdims=True)[1]]
    for i, result in enumerate(results):
        pl.store(out, (i, *corner), pl.broadcast_to(result, SHAPE))


@pytest.mark.sampled(opencl=2)
@pytest.mark.parametrize("shape, axis, warps", SHAPES)
def test_scans_and_picks_match_numpy(device, rng, shape, axis, warps):
    if device == "opencl":  # PoCL takes half a minute to build this kernel for a large tile.
        shape = tuple(min(size, 21) for size in shape)
    x, picks = rng.integers(-50, 50, shape, np.int32), rng.integers(0, shape[axis], shape, np.int32)
    *_, out = launch(along[1], device, x, picks, np.zeros((7, *shape), np.int32), shape, axis, num_warps=warps)
    states, state = [], 0
    for i in range(shape[axis]):
        states.append(state := state * (x.take([i], axis) | 1) + picks.take([i], axis))
    wanted = [x.cumsum(axis), np.flip(np.flip(x | 1, axis).cumprod(axis, np.int32), axis), np.flip(x, axis)]
    wanted += [np.take_along_axis(x, picks, axis), np.concatenate(states, axis), x.argmax(axis, keepdims=True), state]
    np.testing.assert_array_equal(out, np.broadcast_arrays(*wanted))


@pl.kernel
def running_sums(x, out):
    pl.store(out, 0, pl.cumsum(pl.load(x, 0, (600,))))


@pytest.mark.sampled(opencl=1)
@pytest.mark.parametrize("dtype, tolerance", [(np.float16, 1e-3), (np.float32, 1e-6), (np.float64, 1e-14)])
def test_a_float_scan_is_accurate_and_keeps_nan_from_earlier_elements(device, rng, dtype, tolerance):
    x = rng.random(590).astype(dtype)
    x[570] = np.nan
    np.testing.assert_allclose(launch(running_sums[1], device, x, 0 * x)[1], x.cumsum(dtype=float), rtol=tolerance)


@pl.kernel
def copy_lower_triangle(x, out):
    rows, columns = pl.arange(0, 20)[:, None], pl.arange(0, 24)[None, :]
    v = pl.load(x, (0, 0), (20, 24), fill=-1, mask=columns % 2 == 0)
    pl.store(out, (0, 0), v, mask=rows >= columns)
    pl.store(out, (0, 19), pl.permute(pl.reshape(v, (2, 10, 24)), (2, 0, 1)).reshape((24, 20)))


def test_masks_and_permutations(device, rng):
    x = rng.integers(1, 99, (20, 24), np.int32)
    _, out = launch(copy_lower_triangle[1], device, x, np.zeros((19, 30), np.int32))
    x[:, 1::2] = -1
    np.testing.assert_array_equal(out, np.hstack([np.tril(x)[:19, :19], x.T[:19, :11]]))


@pl.kernel
def draw(seed, uniform, normal):
    start = pl.program_id(0) * 1024
    pl.store(uniform, start, pl.rand(seed, start + pl.arange(0, 1024)))
    pl.store(normal, start, pl.randn(seed, start + pl.arange(0, 1024)))


def test_random_numbers_have_their_distribution_and_are_the_same_on_every_device(device):
    empty = np.zeros((2, 8192), np.float32)
    uniform, normal = launch(draw[8], device, 7, *empty)
    ranks = (np.arange(8192) + 0.5) / 8192  # By Kolmogorov and Smirnov, 0.022 is passed once in a thousand.
    assert abs(np.sort(uniform) - ranks).max() < 0.022
    assert max(abs((1 + math.erf(z / 2**0.5)) / 2 - p) for z, p in zip(np.sort(normal), ranks, strict=True)) < 0.022
    np.testing.assert_array_equal(uniform, launch(draw[8], "cpu", 7, *empty)[0])
    assert abs(np.corrcoef(uniform, launch(draw[8], device, 8, *empty)[0])[0, 1]) < 0.04
