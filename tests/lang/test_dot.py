"""`pl.dot` on Tensor Cores: every way in which factors reach them, on the emulator and on a GPU."""

import numpy as np
import pytest

from pentad import lang as pl
from pentad.lang.specialize import tile_template
from pentad.targets.cuda.architectures import ARCHITECTURES, cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.comparing import normal, wide
from support.kernels import launch, traced
from support.ptxas import assemble
from support.tensor_cores import bench_for, with_tensor_cores

every_architecture = pytest.mark.parametrize("architecture", ARCHITECTURES)


def multiply(a, b, out, TILE: pl.const):
    m, n, depth = TILE
    top, left = pl.program_id(0) // pl.cdiv(b.shape[1], n) * m, pl.program_id(0) % pl.cdiv(b.shape[1], n) * n
    total = pl.zeros((m, n), out.dtype)
    for k in range(0, a.shape[1], depth):
        total = pl.dot(pl.load(a, (top, k), (m, depth)), pl.load(b, (k, left), (depth, n)), total)
    pl.store(out, (top, left), total)


def check(bench, rng, sizes, tile, dtype=pl.float16, layouts="rr", **options):
    m, n, k = sizes
    x, y = (normal(rng, shape, dtype) for shape in ((m, k), (k, n)))
    x, y = (rng.integers(-128, 128, z.shape, np.int8) if dtype is pl.int8 else z for z in (x, y))
    a, b = (bench.put(z) if layout == "r" else bench.put(z.T).mT for z, layout in zip((x, y), layouts, strict=True))
    out = bench.poisoned((m, n), pl.int32 if dtype is pl.int8 else pl.float32)
    programs = pl.cdiv(m, tile[0]) * pl.cdiv(n, tile[1])
    bench.run([tile_template(multiply).bind(bench.target, programs, a, b, out, tile, **options)])
    np.testing.assert_allclose(bench.get(out), x.astype(np.float64) @ y.astype(np.float64), atol=2e-6 * k, rtol=0)


@pytest.mark.sampled
@with_tensor_cores
@every_architecture
@pytest.mark.parametrize("layouts", ["rr", "rc", "cr", "cc"])
@pytest.mark.parametrize("dtype", [pl.float16, pl.bfloat16, pl.int8], ids=str)
def test_every_dtype_and_layout(where, rng, architecture, dtype, layouts):
    check(bench_for(where, architecture), rng, (80, 112, 208), (64, 64, 32), dtype, layouts)


@pytest.mark.sampled
@with_tensor_cores
@every_architecture
@pytest.mark.parametrize(
    ("tile", "threads"),
    [((128, 128, 32), 256), ((64, 200, 16), 128), ((16, 16, 16), 32), ((33, 70, 21), 128), ((5, 3, 7), 64)],
    ids=str,
)
@pytest.mark.parametrize("sizes", [(136, 72, 88), (67, 41, 53)], ids=str)
def test_any_tile_on_aligned_and_odd_arrays(where, rng, architecture, sizes, tile, threads):
    check(bench_for(where, architecture), rng, sizes, tile, threads=threads)


@pytest.mark.sampled
@with_tensor_cores
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("stages", [1, 2, 3, 5])
@pytest.mark.parametrize("k", [8, 456])
def test_a_ring_with_more_or_fewer_stages_than_steps(where, rng, architecture, stages, k):
    check(bench_for(where, architecture), rng, (72, 64, k), (64, 64, 64), num_stages=stages)


@tile_template
def chain(a, b, c, out):
    first = pl.dot(pl.load(a, (0, 0), (64, 32)), pl.load(b, (0, 0), (48, 32)).T)
    centred = (first - pl.max(first, axis=1, keepdims=True)).to(a.dtype)
    pl.store(out, (0, 0), pl.dot(centred, pl.load(c, (0, 0), (48, 40))))


@with_tensor_cores
@every_architecture
def test_one_product_feeds_the_next(where, rng, architecture):
    bench = bench_for(where, architecture)
    a, b, c = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((64, 32), (48, 32), (48, 40)))
    out, first = bench.poisoned((64, 40), pl.float32), wide(a) @ wide(b).T
    bench.run([chain.bind(bench.target, 1, *map(bench.put, (a, b, c)), out)])
    np.testing.assert_array_equal(bench.get(out), (first - first.max(1, keepdims=True)) @ wide(c))


@pytest.mark.parametrize(
    ("architecture", "dtype", "instruction"),
    [
        ("sm_90a", np.float16, "wgmma.mma_async"),
        ("sm_80", np.float16, "mma.sync.aligned.m16n8k16"),
        ("sm_75", np.float16, "mma.sync.aligned.m16n8k8"),
        ("sm_90a", np.float32, None),  # Float32 means float32.
    ],
)
def test_each_architecture_gets_its_instruction(architecture, dtype, instruction):
    target, x, out = cuda_target(architecture), np.zeros((64, 64), dtype), np.zeros((64, 64), np.float32)
    ptx = to_ptx(traced(pl.kernel(multiply), target, x, x.copy(), out, (64, 64, 32)), target)
    assert instruction in ptx if instruction else "mma" not in ptx
    assert "Used" in assemble(ptx, architecture)


@pl.kernel
def less_the_inner_product(a, b, out):
    total = pl.max(pl.dot(pl.load(a, (0, 0), (1, 32)), pl.load(b, (0, 0), (32, 1))))
    pl.store(out, 0, pl.arange(0, 128) - total.to(pl.int32))


@pytest.mark.every_device(but="opencl")
@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_a_product_of_one_element_becomes_every_threads_scalar(device, rng, dtype):
    a, b = rng.integers(-3, 4, (1, 32)).astype(dtype), rng.integers(-3, 4, (32, 1)).astype(dtype)
    *_, out = launch(less_the_inner_product[1], device, a, b, np.zeros(128, np.int32))
    np.testing.assert_array_equal(out, np.arange(128) - (a.astype(int) @ b.astype(int)).item())
