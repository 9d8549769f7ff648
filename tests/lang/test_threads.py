"""Thread kernels mean the same on every device: grids, memories, vector accesses, warps and inline PTX."""

import numpy as np
import pytest

from pentad import lang as pl
from support.kernels import launch

pytestmark = pytest.mark.every_device

ALL = 0xFFFFFFFF


@pl.thread_kernel
def number_each(out):
    x = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    y = pl.block_idx.y * pl.block_dim.y + pl.thread_idx.y
    z = pl.block_idx.z * pl.block_dim.z + pl.thread_idx.z
    if x < out.shape[2] and y < out.shape[1] and z < out.shape[0]:
        out[z, y, x] = 10000 * z + 100 * y + x + pl.grid_dim.z * 1000000


@pytest.mark.sampled(opencl=2)
@pytest.mark.parametrize("block", [(1, 1, 1), (4, 3, 2), (32, 1, 5), (1, 7, 1), (16, 8, 8)])
def test_grids_and_blocks_have_three_axes(device, block):
    grid = tuple(map(pl.cdiv, (37, 11, 5), block))
    z, y, x = np.indices((5, 11, 37))
    (out,) = launch(number_each[grid, block], device, np.zeros((5, 11, 37), np.int32))
    np.testing.assert_array_equal(out, 10000 * z + 100 * y + x + grid[2] * 1000000)


TAPS = (0.25, -1.5, 2.0, 0.5, 1.0)


@pl.thread_kernel
def filter_in_three_memories(x, out):
    taps, window = pl.constant(TAPS), pl.local((5,), pl.float32)
    staged = pl.shared((pl.block_dim.x + 4,), pl.float32)
    first = pl.block_idx.x * pl.block_dim.x
    for j in range(pl.thread_idx.x, pl.block_dim.x + 4, pl.block_dim.x):
        staged[j] = x[first + j] if first + j < x.shape[0] else 0
    pl.sync_threads()
    if first + pl.thread_idx.x >= out.shape[0]:
        return
    for k in range(5):
        window[(k + pl.thread_idx.x) % 5] = staged[pl.thread_idx.x + k] * taps[k]
    out[first + pl.thread_idx.x] = window[0] + window[1] + window[2] + window[3] + window[4]


@pytest.mark.sampled(opencl=1)
@pytest.mark.parametrize("threads", [3, 64])
def test_shared_local_and_constant_memory(device, rng, threads):
    x = rng.standard_normal(205, np.float32)
    _, out = launch(filter_in_three_memories[pl.cdiv(201, threads), threads], device, x, np.zeros(201, np.float32))
    np.testing.assert_allclose(out, np.correlate(x.astype(np.float64), TAPS), atol=1e-5)


@pl.thread_kernel
def reverse_fours(x, out, start):
    at = start + 4 * pl.thread_idx.x
    four = pl.load_vector(x, (1, at), 4, mask=at + 4 <= x.shape[1], fill=7)
    pl.store_vector(out, 4 * pl.thread_idx.x, four[::-1])


@pytest.mark.sampled(opencl=1)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize("start, length", [(0, 64), (3, 64), (4, 61)])
def test_vectors_move_whatever_their_alignment(device, rng, dtype, start, length):
    x = rng.integers(-99, 99, (2, length)).astype(dtype)
    wanted, count = np.full((32, 4), 7), (length - start) // 4
    wanted[:count] = x[1, start : start + 4 * count].reshape(-1, 4)[:, ::-1]
    np.testing.assert_array_equal(launch(reverse_fours[1, 32], device, x, np.zeros(128, dtype), start)[1], wanted.flat)


@pl.thread_kernel
def shuffles(x, out, WIDTH: pl.const):
    t = pl.thread_idx.y * pl.block_dim.x + pl.thread_idx.x
    out[0, t] = pl.shfl_sync(ALL, x[t], 3 * t, WIDTH)
    out[1, t] = pl.shfl_up_sync(ALL, x[t], 3, WIDTH)
    out[2, t] = pl.shfl_down_sync(ALL, x[t], 5, WIDTH)
    out[3, t] = pl.shfl_xor_sync(ALL, x[t], 6, WIDTH)


@pytest.mark.sampled(opencl=2)
@pytest.mark.parametrize("dtype, width", [(np.float32, 32), (np.int64, 32), (np.float16, 8), (np.int8, 16)])
def test_shuffles_are_cudas(device, rng, dtype, width):
    x, t = rng.permutation(96).astype(dtype), np.arange(96)
    lane = t % width
    sources = [t - lane + 3 * t % width, np.where(lane >= 3, t - 3, t), np.where(lane + 5 < width, t + 5, t), t ^ 6]
    _, out = launch(shuffles[1, (12, 8)], device, x, np.zeros((4, 96), dtype), WIDTH=width)
    np.testing.assert_array_equal(out, x[np.array(sources)])


@pl.thread_kernel
def votes(x, out):
    t = pl.thread_idx.x
    odd = pl.ballot_sync(ALL, x[t] & 1)
    out[0, t], out[1, t], out[2, t] = odd, pl.popc(odd), pl.ffs(odd)
    if x[t] & 1:
        out[3, t] = pl.any_sync(odd, x[t] > 95) + 2 * pl.all_sync(odd, x[t] > 3)
        out[4, t] = pl.shfl_sync(odd, x[t], pl.ffs(odd) - 1)


def test_votes_count_the_members_of_whole_and_partial_warps(device, rng):
    x = rng.integers(0, 100, 150, np.int32)
    _, out = launch(votes[1, 150], device, x, np.zeros((5, 150), np.int64))
    for first in range(0, 150, 32):
        warp, found = x[first : first + 32], out[:, first : first + 32]
        lanes = np.flatnonzero(warp & 1)
        assert ([sum(1 << lanes), len(lanes), lanes[0] + 1] == found[:3].T).all()
        assert ([any(warp[lanes] > 95) + 2 * all(warp[lanes] > 3), warp[lanes[0]]] == found[3:, lanes].T).all()


@pl.thread_kernel
def high_products(x, out, FALLBACK: pl.const):
    t = pl.thread_idx.x
    out[t] = pl.inline_ptx("mul.hi.u32 %0, %1, %2;", [x[t], x[31 - t]], pl.uint32, FALLBACK)


def test_inline_ptx_has_a_fallback(device, rng):
    x = rng.integers(0, 1 << 32, 32, np.uint32)
    _, out = launch(high_products[1, 32], device, x, 0 * x, FALLBACK=lambda a, b: a.to(pl.uint64) * b >> 32)
    np.testing.assert_array_equal(out, x.astype(np.uint64) * x[::-1] >> 32)


def test_inline_ptx_without_a_fallback_names_the_feature():
    with pytest.raises(pl.KernelError, match=r"(?s)feature ptx.*pl.inline_ptx"):
        high_products[1, 32](*np.zeros((2, 32), np.uint32), FALLBACK=None)


@pytest.mark.parametrize("shift", [-1, 1, 1 << 29])
def test_a_stray_write_leaves_the_rest_of_a_numpy_array_alone(shift):
    @pl.thread_kernel
    def stray(x):
        x[pl.thread_idx.x + shift] = 1

    memory = np.zeros(96, np.int32)
    with pytest.raises(pl.KernelError, match=r"(?s)outside `x`.*x\[pl.thread_idx.x \+ shift\] = 1"):
        stray[1, 32](memory[32:64])
    assert not memory[:32].any() and not memory[64:].any()


@pl.thread_kernel
def in_each_arm(out, low, high):
    t = pl.thread_idx.x
    if t < 16:
        out[t] = pl.shfl_xor_sync(low, t + 100, 1)
    else:
        out[t] = pl.shfl_xor_sync(high, t + 200, 1)


def test_each_arm_may_shuffle_among_its_own_lanes(device):
    (out,) = launch(in_each_arm[1, 32], device, np.zeros(32, np.int32), np.uint32(0xFFFF), np.uint32(0xFFFF0000))
    np.testing.assert_array_equal(out, (np.arange(32) ^ 1) + np.repeat([100, 200], 16))


@pytest.mark.parametrize("where", ["cpu", "emulator"])
def test_a_mask_that_spans_both_arms_is_refused(where):
    with pytest.raises(pl.KernelError, match="very lane that a mask names must reach the same call"):
        launch(in_each_arm[1, 32], where, np.zeros(32, np.int32), *[np.uint32(0xFFFFFFFF)] * 2)
