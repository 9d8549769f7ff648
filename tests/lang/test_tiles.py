"""Windows, gathers, reductions and products against NumPy, at any strides and over any edge."""

import math

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.ir.types import DTYPES
from support.kernels import launch
from support.samples import double

pytestmark = pytest.mark.optimized


@pl.kernel
def move(x, out, row, column, to_row, to_column):
    pl.store(out, (to_row, to_column), pl.load(x, (row, column), (3, 21), fill=1))


def moved(x, out, row, column, to_row, to_column):
    tile = np.pad(x, 64, constant_values=1)[64 + row :, 64 + column :][:3, :21]
    padded = np.pad(out, 64)
    padded[64 + to_row :, 64 + to_column :][:3, :21] = tile
    return padded[64:-64, 64:-64]


@pytest.mark.parametrize("dtype", [pl.bool, pl.int8, pl.bfloat16, pl.float32, pl.uint64], ids=str)
def test_a_window_may_hang_over_any_edge(device, rng, dtype):
    for shape in [(5, 37), (2, 3), (8, 32)] * 8:
        x, out = rng.integers(0, 2 if dtype is pl.bool else 99, (2, *shape)).astype(dtype.numpy)
        places = rng.integers([-4, -23] * 2, np.add(shape * 2, 2)).tolist()
        np.testing.assert_array_equal(launch(move[1], device, x, out, *places)[1], moved(x, out, *places))


@pytest.mark.parametrize("far", [2**30 - 1, -(2**30) + 1, 2**32, -(2**40)])
def test_a_window_far_outside_is_all_fill(device, far):
    x = np.zeros((3, 21), np.float32)
    assert launch(move[1], device, x, x, far, far, 0, 0)[1].all()
    assert not launch(move[1], device, x, x, -9, 0, 0, far)[1].any()


VIEWS = {
    "reversed": lambda x: x[::-1, ::-1],
    "odd steps": lambda x: x[1::3, 2::5],
    "transposed": lambda x: x.T,
    "one column": lambda x: x[:, 3:4],
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_numpy_view_is_read_and_written_where_it_lies(rng, name):
    x, out = rng.standard_normal((2, 29, 43), np.float32)
    wanted, view = out.copy(), VIEWS[name]
    view(wanted)[...] = moved(view(x), view(out), 1, -2, 2, -1)
    move[1](view(x), view(out), 1, -2, 2, -1)
    np.testing.assert_array_equal(out, wanted)


def test_twice_a_reversed_view(device):
    x, out = np.array([1, 2, 3], np.float32), np.zeros(3, np.float32)
    double[1](x[::-1], out)
    assert out.tolist() == [6, 4, 2]
    double[1](pt.asarray(x)[::-1], tensor := pt.zeros(3))
    assert tensor.numpy().tolist() == [6, 4, 2]


def test_a_repeated_element_is_read_for_each_place():
    out = np.zeros(70, np.float32)
    double[2](np.broadcast_to(np.float32(4), 70), out)
    assert (out == 8).all()


@pytest.mark.parametrize(("source", "destination"), [np.s_[:64, 1:65], np.s_[63::-1, :64], np.s_[100:36:-1, :64]])
def test_overlapping_arguments_are_loaded_before_they_are_stored(source, destination):
    x, wanted = np.tile(np.arange(128, dtype=np.float32), (2, 1))
    wanted[destination] = 2 * wanted[source]
    double[1](x[source], x[destination])
    np.testing.assert_array_equal(x, wanted)


def test_a_program_sees_its_own_stores_through_any_argument(device):
    @pl.kernel
    def spread(a, b):
        for i in range(5):
            pl.store(b, 1, pl.load(a, 0, (200,)) + a[i])

    x, wanted = pt.asarray(np.arange(201, dtype=np.int32) + 1), np.arange(201) + 1
    spread[1](x, x)
    for i in range(5):
        wanted[1:] = wanted[:-1] + wanted[i]
    np.testing.assert_array_equal(x.numpy(), wanted)


def test_leading_indices_pick_a_matrix_which_may_not_exist(device, rng):
    @pl.kernel
    def transpose(x, out):
        i = pl.program_id(0)
        pl.store(out, (i, 0, 0), pl.load(x[i - 1].mT, (0, 0), (5, 3), fill=7))

    x = rng.standard_normal((2, 3, 5), np.float32)
    out = launch(transpose[4], device, x, np.zeros((4, 5, 3), np.float32))[1]
    np.testing.assert_array_equal(out, np.pad(x.mT, [(1, 1), (0, 0), (0, 0)], constant_values=7))


def test_elements_outside_read_as_zero_and_only_literals_count_from_the_end(device):
    @pl.kernel
    def pick(x, out, total, i):
        out[0], out[1], out[2], out[3] = x[-1], x[i], x[x.shape[0]], x.ndim + x.strides[0]
        out[i] = out[4] = 9
        total[()] += 1

    _, out, total = launch(pick[1], device, np.arange(5, 8), np.ones(4, np.int64), np.array(4), -1)
    assert (out.tolist(), total) == ([7, 0, 0, 2], 5)


def test_a_numpy_integer_counts_from_the_end_too(device, rng):
    @pl.kernel
    def pick(x, out):
        for i in np.arange(-3, 0):
            out[i] = x[i]

    x = rng.standard_normal(7, np.float32)
    np.testing.assert_array_equal(launch(pick[1], device, x, np.zeros(3, np.float32))[1], x[-3:])


@pytest.mark.parametrize("index", [np.int8, np.uint32, np.int64])
def test_gather_and_scatter_skip_what_is_masked_or_outside(device, rng, index):
    @pl.kernel
    def permute(x, indices, gathered, scattered):
        at = pl.load(indices, 0, (41,))
        pl.store(gathered, 0, pl.gather(x, at, mask=at != 3, fill=-1))
        pl.scatter(scattered, at, pl.arange(100, 141), mask=at != 3)

    x, indices = rng.standard_normal(31, np.float32), rng.permutation(41) - 5
    *_, gathered, scattered = launch(permute[1], device, x, indices.astype(index), np.zeros(41), np.zeros(31))
    used, wanted = (indices >= 0) & (indices < 31) & (indices != 3), np.zeros(31)
    wanted[indices[used]] = np.arange(100, 141)[used]
    np.testing.assert_array_equal(gathered, np.where(used, x[indices % 31], -1))
    np.testing.assert_array_equal(scattered, wanted)


def test_every_program_of_a_grid_runs_once(device):
    @pl.kernel
    def count(out):
        sizes = pl.num_programs(0) * 100 + pl.num_programs(1) * 10 + pl.num_programs(2)
        out[pl.program_id(0), pl.program_id(1), pl.program_id(2)] += sizes

    assert (launch(count[3, 5, 7], device, np.zeros((3, 5, 7), np.int32))[0] == 357).all()


def test_a_grid_may_pass_65535(device):
    @pl.kernel
    def number(out):
        out[pl.program_id(0)] = pl.program_id(0)

    np.testing.assert_array_equal(launch(number[70000], device, np.zeros(70000, np.int32))[0], np.arange(70000))


def test_offsets_do_not_wrap_past_two_to_the_31():
    @pl.kernel
    def mark_end(x, out):
        if pl.program_id(0) == pl.num_programs(0) - 1:
            start = pl.program_id(0) * 65536
            pl.store(x, start + 7, pl.full((8,), 1, pl.int8))
            out[0] = pl.max(pl.where(pl.load(x, start, (16,)), start + pl.arange(0, 16), 0))

    x, out = np.zeros(2**31 + 8, np.int8), np.zeros(1, np.int64)  # Only the last page is ever touched.
    mark_end[pl.cdiv(x.size, 65536)](x, out)
    assert (out[0], x[-2:].tolist()) == (2**31 + 7, [0, 1])


@pl.kernel
def reduce_each(x, outs, SHAPE: pl.const, AXIS: pl.const):
    tile = pl.load(x, (0,) * x.ndim, SHAPE)
    for function, out in zip((pl.sum, pl.max, pl.min), outs, strict=True):
        pl.store(out, (0,) * x.ndim, function(tile, AXIS, keepdims=True))


def check_reductions(x, axis, num_warps=4):
    wide = x.astype(np.float64)
    wanted = [function(wide, axis, keepdims=True) for function in (np.sum, np.max, np.min)]
    outs = [pt.asarray(np.zeros_like(exact)) for exact in wanted]
    reduce_each[1](pt.asarray(x), outs, x.shape, axis, num_warps=num_warps)
    for out, exact in zip(outs, wanted, strict=True):
        np.testing.assert_array_equal(out.numpy(), exact)


@pytest.mark.parametrize(
    ("shape", "axis", "num_warps"),
    [((1,), 0, 1), ((997,), 0, 8), ((67, 3), 0, 4), ((5, 131), -1, 4), ((3, 7, 5), 1, 2), ((3, 1, 37), None, 32)],
    ids=str,
)
def test_reductions_of_any_shape_keep_nan(device, rng, shape, axis, num_warps):
    x = rng.integers(-99, -1, shape).astype(np.float32)
    for values in (x, -x, np.where(x == x.flat[-1], np.float32("nan"), x)):
        check_reductions(values, axis, num_warps)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_reductions_of_any_dtype(device, rng, dtype):
    high = 2 if dtype is pl.bool else 7 if dtype.is_half else 127
    check_reductions(rng.integers(0, high, 37).astype(dtype.numpy), 0)


def test_halves_are_summed_in_float32(device):
    check_reductions(np.ones(4096, np.float16), 0)


def test_minus_infinity_fills_an_integer_tile_with_its_lowest_value(device):
    @pl.kernel
    def largest(x):
        x[0] = pl.max(pl.load(x, 0, (8,), fill=-math.inf))

    assert launch(largest[1], device, np.array([-5, -3, -9], np.int32))[0][0] == -3


@pl.kernel
def product(a, b, out, M: pl.const, N: pl.const, K: pl.const):
    row, column = pl.program_id(0) * M, pl.program_id(1) * N
    total = pl.zeros((M, N), out.dtype)
    for k in range(0, a.shape[1], K):
        total = pl.dot(pl.load(a, (row, k), (M, K)), pl.load(b, (k, column), (K, N)), total)
    pl.store(out, (row, column), total)


@pytest.mark.parametrize(
    ("dtype", "wide", "tile"),
    [
        (pl.float32, np.float32, (32, 32, 16)),
        (pl.float32, np.float32, (1, 1, 1)),
        (pl.float64, np.float64, (7, 19, 5)),
        (pl.float16, np.float32, (3, 16, 8)),
        (pl.bfloat16, np.float32, (16, 1, 8)),
        (pl.int8, np.int32, (4, 16, 4)),
    ],
    ids=str,
)
def test_a_tiled_product_of_any_size(device, rng, dtype, wide, tile):
    for m, n, k in [(13, 37, 43), (2, 3, 0)]:
        a, b = (rng.integers(-127, 128, shape).astype(dtype.numpy) for shape in ((m, k), (k, n)))
        grid = pl.cdiv(m, tile[0]), pl.cdiv(n, tile[1])
        out = launch(product[grid], device, a, b, np.ones((m, n), wide), *tile)[2]
        np.testing.assert_array_equal(out, a.astype(np.float64) @ b.astype(np.float64))


def test_a_chain_may_be_longer_than_pythons_stack(device):
    @pl.kernel
    def count(x):
        tile = pl.load(x, 0, (4,))
        for _ in pl.static_range(1200):
            tile = tile + 1
        pl.store(x, 0, tile)

    assert launch(count[1], device, np.arange(4))[0].tolist() == [1200, 1201, 1202, 1203]
