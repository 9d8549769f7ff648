"""The accelerator's schedules, on chips so small that every axis has several tiles and a ragged edge."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import nn
from pentad.errors import ChipError, DeviceError, KernelError
from pentad.runtime import origin
from pentad.runtime.target import LayerTiling
from support.comparing import normal
from support.dlp import timed

SMALL = {"scratchpads__nram_bytes": 16384, "scratchpads__wram_bytes": 2048, "matrix__rows": 4, "matrix__columns": 4}
CHIPS = [("dlp-m", {"clusters": 2, "cores": 3}), ("dlp", {}), ("systolic-os-32", {"cores": 2})]


def on_chip(*arrays):
    return [pt.asarray(x, device="dlp") for x in arrays]


@pytest.mark.parametrize(("chip", "settings"), CHIPS)
def test_integer_products_are_exact(rng, chip, settings):
    with timed(chip, **SMALL, **settings):
        for batch, (m, n, k) in zip([2, 2, 2, 7], rng.integers(2, 150, (4, 3)), strict=True):
            a, b = rng.integers(-128, 128, (batch, m, k), np.int8), rng.integers(-128, 128, (batch, n, k), np.int8)
            x, y = on_chip(a, b)
            np.testing.assert_array_equal(pt.matmul(x, y.mT, out_dtype=pt.int32).numpy(), a.astype(int) @ b.mT)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64"])
def test_wide_sums_wrap_as_on_the_cpu(rng, dtype):
    a, b = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 5, 700), dtype)
    x, y = on_chip(a, b)
    np.testing.assert_array_equal((x @ y.mT).numpy(), a @ b.T)


@pytest.mark.parametrize(("chip", "settings"), CHIPS)
def test_convolutions_and_pooling_are_pytorchs(rng, chip, settings):
    for groups, inputs, outputs in [(1, 9, 21), (1, 30, 5), (3, 6, 9), (10, 10, 10)]:
        taps, stride, padding, dilation = (tuple(rng.integers(low, low + 3, 2).tolist()) for low in (1, 1, 0, 1))
        arrays = normal(rng, (2, inputs, 17, 20)), normal(rng, (outputs, inputs // groups, *taps)), normal(rng, outputs)

        def layer(functional, x, weight, bias):
            y = functional.relu(functional.conv2d(x, weight, bias, stride, padding, dilation, groups))
            return functional.max_pool2d(y, 3, 2, 1) + functional.avg_pool2d(y, 3, 2, 1)

        with timed(chip, **SMALL, **settings):
            found = pt.jit(lambda *x: layer(nn.functional, *x))(*on_chip(*arrays)).numpy()
        expected = layer(torch.nn.functional, *(torch.from_numpy(x).double() for x in arrays))
        np.testing.assert_allclose(found, expected, atol=3e-5)


def test_a_layers_tiles_and_loop_order_can_be_fixed(rng):
    a, b, moved = normal(rng, (64, 96)), normal(rng, (96, 48)), {}
    product = pt.jit(lambda x, y: pt.tanh(x @ y))
    for order in map("".join, itertools.permutations("mnk")):
        with timed("dlp", {"mine": LayerTiling(16, 16, 48, order)}) as figures, origin.named("mine"):
            found = product(*on_chip(a, b))
        np.testing.assert_allclose(found.numpy(), np.tanh(a.astype(float) @ b), atol=2e-5)
        moved[order] = [figures[0].moved[kind] for kind in ("inputs", "weights", "outputs")]
    # An operand is fetched again for each tile of the axis that it lacks, unless that loop is the innermost.
    assert moved["mnk"] == [3 * a.size, 4 * b.size, found.size]
    assert moved["mkn"] == [a.size + found.size, 4 * b.size, 2 * found.size]
    assert moved["knm"] == [3 * a.size + found.size, b.size, 2 * found.size]
    too_large = timed("dlp", {"mine": LayerTiling(16, 16, 48)}, **SMALL)
    with too_large, origin.named("mine"), pytest.raises(ChipError, match="At most 16 of the depth fit"):
        product(*on_chip(a, b))


def test_a_function_follows_the_chip(rng):
    (x,) = on_chip(a := normal(rng, (100, 100)))
    square, cores = pt.jit(lambda: x @ x), []
    for chip in ("dlp-m", "dlp", "dlp-m"):
        with timed(chip) as figures:
            for result in (square(), x @ x):
                np.testing.assert_allclose(result.numpy(), a.astype(float) @ a, atol=1e-4)
        cores += [len({span.core for span in each.spans}) for each in figures]
    assert cores == [16, 16, 1, 1, 16, 16]


def test_two_threads_cannot_choose_a_chip_at_once():
    def cores():
        with timed("dlp-m") as figures:
            pt.exp(*on_chip(np.zeros(1 << 16, np.float32)))
        return len({span.core for span in figures[0].spans})

    with ThreadPoolExecutor(1) as other:
        with timed("dlp"), pytest.raises(DeviceError, match="Another thread is inside"):
            other.submit(cores).result()
        assert other.submit(cores).result() == 16


def test_a_chip_too_small_for_anything_says_so():
    with timed("dlp", scratchpads__wram_bytes=4), pytest.raises(KernelError, match=r"`scratchpads\.wram_bytes`"):
        pt.matmul(*on_chip(*np.ones((2, 9, 9), np.float32)))


def test_tiles_take_whole_bursts_of_the_weights():
    with timed("dlp") as figures:
        pt.matmul(*on_chip(np.ones((1, 512), np.int8), np.ones((512, 1024), np.int8)), out_dtype=pt.int32)
    assert figures[0].read["dram"] < 1.01 * 512 * 1024


def test_short_rows_fit_a_small_chip(rng):
    with timed("dlp", scratchpads__nram_bytes=16001):
        found = nn.functional.softmax(*on_chip(x := normal(rng, (37, 50))), -1).numpy()
    np.testing.assert_allclose(found, torch.softmax(torch.from_numpy(x).double(), -1), rtol=1e-5)
