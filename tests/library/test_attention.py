"""The fused attention kernels against PyTorch in float64, with their gradients."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as T

import pentad as pt
from pentad.errors import ShapeError
from pentad.graph.attention import attention
from pentad.library.attention import Operands, attend, gradients, hopper
from pentad.library.attention.dropout import Dropout
from pentad.nn import functional as F
from pentad.runtime.view import Scalar, View
from pentad.targets.cuda.architectures import ARCHITECTURES, cuda_target
from pentad.targets.cuda.codegen import to_ptx
from pentad.tensor.handle import apply
from support.comparing import as_torch, assert_close, check_gradients, normal, wide
from support.programs import program
from support.ptxas import assemble
from support.tensor_cores import bench_for


def operands(rng, queries, keys, depth, width, dtype, heads=(2, 2)):
    shapes = (1, heads[0], queries, depth), (1, heads[1], keys, depth), (1, heads[1], keys, width)
    return [normal(rng, shape, dtype) for shape in shapes]


def compare(arrays, **options):
    """Under `jit` only: the eager kernels are the same."""
    inputs = [as_torch(x).requires_grad_(x.dtype != bool) for x in arrays]
    exact = T.scaled_dot_product_attention(*inputs, **options)
    weights = normal(np.random.default_rng(1), exact.shape, pt.asarray(arrays[0], device="cpu").dtype)
    (exact * as_torch(weights)).sum().backward()

    def loss(*xs):
        out = F.scaled_dot_product_attention(*xs, **options)
        return pt.sum(out * weights), out

    slopes, out = pt.jit(pt.grad(loss, (0, 1, 2), has_aux=True))(*map(pt.asarray, arrays))
    for found, wanted in zip((out, *slopes), (exact, *(x.grad for x in inputs)), strict=False):
        # Weights and results are rounded to the operands' type, so errors go by the size of the terms, which is 1.
        rounding, wanted = max(2**-19, float(ml_dtypes.finfo(found.dtype.numpy).eps)), wanted.detach().numpy()
        np.testing.assert_allclose(wide(found.numpy()), wanted, rtol=0, atol=rounding * max(1, abs(wanted).max()))
        assert np.linalg.norm(wide(found.numpy()) - wanted) <= rounding * max(1, np.linalg.norm(wanted))


ON_ALL_BUT_OPENCL = pytest.mark.parametrize(
    "device", ["cpu", "emulator", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


@pytest.mark.sampled
@ON_ALL_BUT_OPENCL
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width", "dtype"),
    [
        (259, 259, 64, 64, pt.bfloat16),
        (70, 300, 128, 40, pt.float16),
        (200, 131, 24, 32, pt.float32),
        (33, 45, 256, 256, pt.bfloat16),
        (140, 150, 256, 160, pt.float16),
        (400, 70, 40, 64, pt.bfloat16),
        (1, 700, 64, 64, pt.float16),
    ],
    ids=str,
)
def test_sizes_around_the_tiles(device, rng, queries, keys, depth, width, dtype, is_causal):
    compare(operands(rng, queries, keys, depth, width, dtype, (1, 1)), is_causal=is_causal)


@ON_ALL_BUT_OPENCL
def test_grouped_heads_with_a_mask_that_hides_whole_tiles(device, rng):
    mask = rng.random((1, 6, 1, 400)) < 0.8
    mask[:, :, :, :290] = False
    compare([*operands(rng, 3, 400, 16, 16, pt.float32, (6, 2)), mask], enable_gqa=True, scale=-0.5)


def test_a_float_mask_has_a_gradient_and_all_have_second_ones(device, rng):
    arrays = [*operands(rng, 5, 7, 4, 3, pt.float64), normal(rng, (5, 7), pt.float64)]

    def plain(q, k, v, mask):
        return (q @ k.mT / 2 + mask).softmax(-1) @ v

    for order in (1, 2):
        check_gradients(F.scaled_dot_product_attention, plain, *arrays, order=order)


@pytest.mark.parametrize("dtype", [pt.float32, pt.bfloat16], ids=str)
def test_a_row_whose_mask_is_the_lowest_float_weighs_all_keys_alike(device, rng, dtype):
    q, k, v = map(pt.asarray, operands(rng, 1, 8, 4, 4, dtype))
    mask = pt.full((1, 8), -3e38)
    assert_close(pt.grad(lambda v: pt.sum(F.scaled_dot_product_attention(q, k, v, mask)))(v), np.full(v.shape, 1 / 8))


def step(q, k, v, dropout=0.0):
    return pt.grad(lambda *xs: pt.sum(F.scaled_dot_product_attention(*xs, None, dropout, True) ** 2), (0, 1, 2))(
        q, k, v
    )


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_memory_grows_linearly_with_the_length(dropout):
    def temporaries(length):
        x = pt.empty((4, length, 64), device="cpu")
        return program(pt.device("cpu").target, partial(step, dropout=dropout), x, x + 1, x + 2).schedule.arena_bytes

    assert 0 < temporaries(8192) <= 4 * temporaries(2048)


@pytest.mark.sampled
@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("dtype", [pt.float16, pt.float64], ids=str)
def test_the_largest_head_fits_each_gpu(architecture, dtype):
    target, x = cuda_target(architecture), pt.zeros((2, 512, 256), dtype=dtype, device="cpu") + 1
    launches = program(target, step, x, x + 1, x + 2).schedule.launches
    kernels = [launch.kernel for launch in launches if "attention" in launch.kernel.name]
    assert len(kernels) == 3 and all(".entry" in to_ptx(kernel, target) for kernel in kernels)


def test_heads_that_cannot_be_grouped(rng):
    with pytest.raises(ShapeError, match="divides that of the queries"):
        F.scaled_dot_product_attention(*operands(rng, 2, 2, 4, 4, pt.float32, (3, 2)), enable_gqa=True)


@pytest.mark.parametrize("head", [64, 128, 256])
def test_hoppers_kernel_assembles_without_spills(head):
    target, (q, k, v, out) = cuda_target("sm_90a"), (View.empty((64, 4096, head), pt.bfloat16) for _ in range(4))
    (launch,) = attend(
        target, Operands(q, k, v, None, Scalar(pt.float32, 0.1), True), out, View.empty((64, 4096, 2), pt.float32)
    )
    assert "0 bytes spill stores" in assemble(to_ptx(launch.kernel, target), "sm_90a")


@pytest.fixture
def cuts_small_operands(monkeypatch):
    monkeypatch.setattr(hopper, "_FEWEST_SCORES_TO_CUT", 0)


def on_hopper(bench, arrays, g, is_causal, mask=None, seeds=None):
    """The result and the three gradients, and the names of the kernels."""
    dtype = (q := bench.put(arrays[0])).dtype
    scores, scale = (*q.shape[:-1], arrays[1].shape[-2]), Scalar(pt.float32, q.shape[-1] ** -0.5)
    mask = None if mask is None else bench.put(mask).broadcast_to(scores)
    dropout = None if seeds is None else Dropout.of(bench.put(seeds), 0.2, pt.float32)
    x = Operands(q, *map(bench.put, arrays[1:]), mask, scale, is_causal, dropout)
    out, *found = (bench.poisoned(array.shape, dtype) for array in (g, *arrays))
    logs = bench.poisoned((*g.shape[:-1], 2), pt.float32)
    bench.run(launches := attend(bench.target, x, out, logs))
    overlaps = (wide(bench.get(out)) * wide(g)).sum(-1, keepdims=True).astype(np.float32)
    for outs in (found[:1], found[1:]):
        bench.run(more := gradients(bench.target, x, bench.put(g), logs, bench.put(overlaps), *outs))
        launches += more
    return [wide(bench.get(view)) for view in (out, *found)], [launch.kernel.name for launch in launches]


def kept_by(seeds, queries, keys, probability):
    """Threefry-2x32 in NumPy, and each weight's quarter of it."""
    query, key = np.indices((queries, keys), np.uint32)
    words = [seeds.astype(np.uint32), (seeds >> np.uint64(32)).astype(np.uint32)]
    words.append(words[0] ^ words[1] ^ np.uint32(0x1BD11BDA))
    a, b = (key | 8) + words[0], (query | 8) + words[1]
    for i, places in enumerate(([13, 15, 26, 6, 17, 29, 16, 24] * 3)[:20], 1):
        a = a + b
        b = (b << places | b >> 32 - places) ^ a
        if i % 4 == 0:
            a, b = a + words[i // 4 % 3], b + words[(i // 4 + 1) % 3] + i // 4
    return np.where(query & 8, b, a) >> (key & 8) * 2 & 0xFFFF >= round(probability * 2**16)


def by_pytorch(arrays, g, is_causal, mask=None, seeds=None, convert=as_torch):
    q, k, v = inputs = [convert(x).requires_grad_() for x in arrays]
    if seeds is None:
        out = T.scaled_dot_product_attention(q, k, v, None if mask is None else convert(mask), is_causal=is_causal)
    else:
        identity = torch.eye(k.shape[-2], dtype=k.dtype)
        kept = kept_by(seeds, q.shape[-2], k.shape[-2], 0.2)
        out = (T.scaled_dot_product_attention(q, k, identity, is_causal=is_causal) * as_torch(kept) * 1.25) @ v
    out.backward(convert(g))
    return [x.detach().numpy() for x in (out, *(x.grad for x in inputs))]


def masks_of(kind, rng, queries, keys):
    """A mask and dropout's seeds."""
    bools = rng.random((1, 1, queries, keys)) < 0.8
    if kind == "bools":
        bools[..., 3, :] = bools[..., 5, -70:] = False
        return bools, None
    if kind == "padding":
        return np.where(bools[..., :1, :], normal(rng, keys, pt.float32), np.float32(-1e9)), None
    return None, rng.integers(2**64, size=(1, 1, 1, 1), dtype=np.uint64) if kind == "dropout" else None


@ON_ALL_BUT_OPENCL
@pytest.mark.parametrize("head", [16, pytest.param(264, id="by the definition")])
def test_every_kernel_drops_the_same_weights(device, rng, head):
    arrays, seeds = operands(rng, 37, 70, head, head, pt.float32), rng.integers(2**64, size=(1, 2, 1, 1), dtype="u8")
    g = normal(rng, arrays[0].shape, pt.float32)

    def both(*xs):
        out, back = pt.vjp(lambda *xs: apply(attention, (*xs, None, pt.asarray(seeds)), True, None, False, 0.2), *xs)
        return out, *back(pt.asarray(g))

    for ours, exact in zip(
        pt.jit(both)(*map(pt.asarray, arrays)), by_pytorch(arrays, g, True, None, seeds), strict=True
    ):
        assert np.linalg.norm(ours.numpy() - exact) <= 1e-6 * np.linalg.norm(exact)


def test_weights_that_share_a_draw_or_a_call_are_dropped_independently(device):
    pt.random.seed(0)
    zeros = pt.zeros((2, 256, 4))
    kept = np.stack(
        [F.scaled_dot_product_attention(zeros, zeros, pt.eye(256), dropout_p=0.5).numpy() != 0 for _ in "12"]
    )
    for shifts in [(1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1), (0, 0, 8, 0), (0, 0, 0, 8), (0, 0, 8, 8)]:
        assert abs((kept == np.roll(kept, shifts, range(4))).mean() - 0.5) < 0.006


def on_gpu(*case):
    return pytest.param("cuda", *case, marks=pytest.mark.gpu)


@pytest.mark.parametrize(
    ("where", "queries", "keys", "head", "dtype", "is_causal", "kind"),
    [
        ("emulator", 300, 300, 64, pt.float16, True, None),
        ("emulator", 70, 140, 40, pt.float32, False, "padding"),
        ("emulator", 130, 133, 16, pt.float16, True, "dropout"),
        on_gpu(500, 640, 128, pt.float16, True, "dropout"),
        *(on_gpu(n, 1140 - n, 128, pt.float16, causal, None) for n in (500, 640) for causal in (False, True)),
        *(
            on_gpu(300, keys, 64, dtype, kind in (None, "dropout"), kind)
            for dtype, keys in ((pt.float16, 512), (pt.float32, 301))
            for kind in (None, "bools", "padding", "dropout")
        ),
    ],
    ids=str,
)
def test_hoppers_blocks_take_several_tiles(
    where, rng, cuts_small_operands, queries, keys, head, dtype, is_causal, kind
):
    arrays, masks = operands(rng, queries, keys, head, head, dtype, (1, 1)), masks_of(kind, rng, queries, keys)
    g = normal(rng, arrays[0].shape, dtype)
    found, names = on_hopper(bench_for(where, "sm_90a", 1), arrays, g, is_causal, *masks)
    assert [name for name in names if "hopper" in name] == ["hopper_attention", *["hopper_attention_gradient"] * 2]
    for ours, exact in zip(found, by_pytorch(arrays, g, is_causal, *masks), strict=True):
        assert np.linalg.norm(ours - exact) <= (5e-4 if dtype.is_half else 4e-7) * np.linalg.norm(exact)


@pytest.mark.gpu
def test_float32_with_an_infinity_is_left_to_plain_cores(rng, cuts_small_operands):
    q, _, v = arrays = operands(rng, 70, 20, 8, 8, pt.float32, (1, 1))
    v[0, 0, 3, 2], g = np.inf, normal(rng, q.shape, pt.float32)
    found, names = on_hopper(bench_for("cuda", "sm_90a", 1), arrays, g, False)
    exact = by_pytorch(arrays, g, False)
    assert "hopper_attention" in names and np.isinf(exact[0][..., 2]).all()
    for i in (0, 3):
        np.testing.assert_allclose(found[i], exact[i], atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("is_causal", [False, True])
def test_large_float32_attention_is_as_exact_as_pytorchs(rng, is_causal):
    arrays = operands(rng, 1000, 1000, 64, 64, pt.float32, (6, 6))
    arrays[2], g = np.abs(arrays[2]), normal(rng, arrays[0].shape, pt.float32)  # Truncation shows in positive sums.
    found, names = on_hopper(bench_for("cuda", "sm_90a"), arrays, g, is_causal)
    exact, plain = by_pytorch(arrays, g, is_causal), by_pytorch(arrays, g, is_causal, convert=torch.from_numpy)
    assert "hopper_attention_gradient" in names
    for ours, theirs, wanted in zip(found, plain, exact, strict=True):
        assert np.linalg.norm(ours - wanted) <= 1.5 * np.linalg.norm(theirs - wanted)
