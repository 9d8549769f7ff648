"""Warp-level fragments, against float64 NumPy."""

import numpy as np
import pytest

from pentad import lang as pl
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.kernels import launch, traced
from support.ptxas import assemble
from support.tensor_cores import with_tensor_cores

DTYPES = {"float16": pl.float16, "bfloat16": pl.bfloat16, "int8": pl.int8, "tf32": pl.float32}


def factors(rng, name, m, n, k):
    """Two matrices, zeros for their product, and that product. TF32 gets numbers that it holds exactly."""
    a, b = (rng.integers(-128, 128, s) if name == "int8" else rng.normal(size=s) for s in ((m, k), (k, n)))
    a, b = (x.astype(np.float16 if name == "tf32" else x.dtype).astype(DTYPES[name].numpy) for x in (a, b))
    out = np.zeros((m, n), np.int32 if name == "int8" else np.float32)
    return a, b, out, a.astype(np.float64) @ b.astype(np.float64)


@pl.thread_kernel
def from_global(a, b, out, NAME: pl.const, SHAPE: pl.const):
    m, n, k = SHAPE
    top, left = pl.block_idx.x * m, pl.block_idx.y * n
    total = pl.fragment("accumulator", (m, n), out.dtype).fill(0)
    for start in range(0, a.shape[1], k):
        x = pl.fragment("a", (m, k), NAME).load(a, (top, start))
        total = pl.mma_sync(x, pl.fragment("b", (k, n), NAME).load(b, (start, left)), total)
    total.store(out, (top, left))


@pytest.mark.sampled
@with_tensor_cores
@pytest.mark.parametrize("sizes", [(32, 32, 64), (21, 19, 37)], ids=str)
@pytest.mark.parametrize(
    ("name", "shape"),
    [(name, (16, 16, depth)) for name, depths in [("float16", (8, 16)), ("bfloat16", (8, 16))] for depth in depths]
    + [("int8", (16, 8, 16)), ("int8", (32, 8, 32)), ("tf32", (16, 16, 4)), ("tf32", (32, 24, 8))],
    ids=str,
)
def test_products_from_global_memory_hang_over_its_edges(where, rng, name, shape, sizes):
    a, b, out, exact = factors(rng, name, *sizes)
    grid = pl.cdiv(sizes[0], shape[0]), pl.cdiv(sizes[1], shape[1])
    found = launch(from_global[grid, (32,)], where, a, b, out, NAME=name, SHAPE=shape)[2]
    np.testing.assert_allclose(found, exact, rtol=0, atol=3e-5)


@pl.function
def staged(x, shape, transposed):
    """A copy of `x` in shared memory, which lies by columns if `transposed`."""
    copy = pl.shared(shape[::-1], x.dtype).mT if transposed else pl.shared(shape, x.dtype)
    for i in range(pl.thread_idx.x, shape[0] * shape[1], 32):
        copy[i // shape[1], i % shape[1]] = x[i // shape[1], i % shape[1]]
    pl.sync_threads()
    return copy


@pl.thread_kernel
def from_shared(a, b, out, start, NAME: pl.const, SHAPE: pl.const, TRANSPOSED: pl.const):
    m, n, k = SHAPE
    x = pl.fragment("a", (m, k), NAME).load(staged(a, (48, 48), TRANSPOSED), (start, start))
    y = pl.fragment("b", (k, n), NAME).load(staged(b, (48, 48), TRANSPOSED), (start, start))
    result = pl.shared((m, n), out.dtype)
    sums = pl.fragment("accumulator", (m, n), out.dtype)
    pl.mma_sync(x, y, sums.fill(3)).store(result, (0, 0))
    pl.sync_threads()
    sums.load(result, (0, 0)).store(out.mT if TRANSPOSED else out, (0, 0))


@with_tensor_cores
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("float16", (32, 32, 32)),
        ("float16", (16, 24, 8)),
        ("bfloat16", (16, 8, 16)),
        ("int8", (16, 16, 32)),
        ("tf32", (16, 16, 8)),
    ],
    ids=str,
)
def test_products_from_shared_memory_at_aligned_and_odd_places(where, rng, name, shape, transposed):
    (m, n, k), (a, b, out, _) = shape, factors(rng, name, 48, 48, 48)
    for start in (16, 3):
        exact = 3 + a[start:, start:][:m, :k].astype(np.float64) @ b[start:, start:][:k, :n].astype(np.float64)
        options = {"NAME": name, "SHAPE": shape, "TRANSPOSED": transposed}
        found = launch(from_shared[(1,), (32,)], where, a, b, out, start, **options)[2]
        np.testing.assert_allclose((found.T if transposed else found)[:m, :n], exact, rtol=0, atol=3e-5)


@with_tensor_cores
def test_tf32_drops_the_last_13_bits(where, rng):
    a, b = rng.standard_normal((16, 8), np.float32), np.eye(8, dtype=np.float32)
    found = launch(from_global[(1, 1), (32,)], where, a, b, 0 * a, NAME="tf32", SHAPE=(16, 8, 8))[2]
    np.testing.assert_array_equal(found, (a.view(np.int32) & -(1 << 13)).view(np.float32))


@pl.thread_kernel
def mapped(x, y, by_column, out, USE: pl.const, DTYPE: pl.const):
    declared = pl.fragment(USE, (16, 32), DTYPE)
    if pl.block_idx.x == 0:
        first = declared.load(x, (1, 0, 0))
    else:
        first = pl.fragment(USE, (16, 32), DTYPE).fill(2)
    result = first.map(lambda p, q, i, j: p * q + i + by_column[j], declared.load(y, (0, 0)), *first.indices)
    result.store(out, (pl.block_idx.x, 0, 0))


@pytest.mark.sampled(cpu=1, opencl=1)
@pytest.mark.every_device
@pytest.mark.parametrize(("use", "dtype"), [("accumulator", pl.float32), ("a", "tf32"), ("b", pl.float16)], ids=str)
def test_map_sees_elements_and_their_indices_after_a_branch(device, rng, use, dtype):
    x, y, by_column = (rng.integers(-9, 9, shape).astype(np.float16) for shape in ((2, 16, 32), (16, 32), 32))
    found = launch(mapped[(2,), (32,)], device, x, y, by_column, 0 * x, USE=use, DTYPE=dtype)[3]
    np.testing.assert_array_equal(found, np.stack([x[1] * y, 2 * y]) + np.arange(16)[:, None] + by_column)


def test_a_device_without_tensor_cores_names_the_feature_and_the_line(rng):
    with pytest.raises(pl.KernelError, match=r"feature mma.*\n  test_fragments.py:\d+ +total = pl.mma_sync"):
        launch(from_global[(1, 1), (32,)], "cpu", *factors(rng, "float16", 16, 16, 16)[:3], "float16", (16, 16, 16))


def ptx_from_shared(architecture, name, transposed=False):
    target, (a, b, out, _) = cuda_target(architecture), factors(np.random.default_rng(0), name, 48, 48, 48)
    return to_ptx(traced(from_shared, target, a, b, out, 0, name, (16, 16, 32), transposed, threads=32), target)


@pytest.mark.parametrize(
    ("architecture", "name", "instruction"),
    [
        ("sm_75", "float16", "m16n8k8"),
        ("sm_80", "bfloat16", "m16n8k16"),
        ("sm_80", "int8", "m16n8k32"),
        ("sm_90a", "tf32", "m16n8k8"),
    ],
)
def test_each_architecture_gets_its_deepest_instruction(architecture, name, instruction):
    ptx = ptx_from_shared(architecture, name)
    assert f"mma.sync.aligned.{instruction}." in ptx and "ldmatrix.sync.aligned.m8n8.x4" in ptx
    assert "0 bytes spill stores" in assemble(ptx, architecture)


def test_turing_has_only_float16():
    with pytest.raises(pl.KernelError, match="feature mma_ampere, which sm_75 lacks"):
        ptx_from_shared("sm_75", "bfloat16")


A, B = pl.fragment("a", (16, 16), pl.float16), pl.fragment("b", (16, 16), pl.float16)
C = pl.fragment("accumulator", (16, 16), pl.float32)


@pl.thread_kernel
def misuse(x, fault):
    fault(x)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: pl.fragment("c", (16, 16), pl.float32), "not 'c'"),
        (lambda x: pl.fragment("a", (16, 16), pl.float32), '"tf32", not float32'),
        (lambda x: pl.fragment("accumulator", (16, 16), pl.float16), "float32 or int32, not float16"),
        (lambda x: pl.fragment("a", (8, 16), pl.float16), r"multiple of \(16, 8\), not \(8, 16\)"),
        (lambda x: pl.fragment("b", (8, 8), pl.int8), r"multiple of \(16, 8\)"),
        (lambda x: pl.fragment("a", (16, x.shape[0]), pl.float16), "known at compile time"),
        (lambda x: pl.fragment("accumulator", (128, 128), pl.float32), "registers"),
        (lambda x: pl.mma_sync(A, B.fill(0), C.fill(0)), "fill and load return one"),
        (lambda x: pl.mma_sync(B.fill(0), A.fill(0), C.fill(0)), r"It got <fragment b: float16\[16, 16\]>"),
        (lambda x: A.load(x, 0), "an index for each axis"),
        (lambda x: A.load(x[0], (0,)), "two or more axes"),
        (lambda x: 2 * C.fill(0), "Use map"),
        (lambda x: A.fill(0).map(max, B.fill(0)), "declared alike"),
    ],
)
def test_a_fault_is_named_with_its_line(fault, message):
    with pytest.raises(pl.KernelError, match=rf"(?s){message}.*test_fragments.py:\d+"):
        misuse[(1,), (32,)](np.zeros((16, 16), np.float16), fault)


def test_a_block_is_whole_warps():
    with pytest.raises(pl.KernelError, match="multiple of 32 threads, not 48"):
        misuse[(1,), (48,)](np.zeros(1), lambda x: C.fill(0))


def test_the_emulator_finds_a_window_outside_shared_memory(rng):
    with pytest.raises(pl.KernelError, match=r"test_fragments.py:\d+ +x = pl.fragment"):
        arrays = factors(rng, "float16", 48, 48, 48)[:3]
        launch(from_shared[(1,), (32,)], "emulator", *arrays, 40, "float16", (16, 16, 16), False)
