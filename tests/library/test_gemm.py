"""Every schedule of the product but Hopper's, against float64 NumPy."""

import dataclasses

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.library.gemm import gemm, packed, portable, streamed, thin
from pentad.library.gemm.problem import Product
from pentad.library.operands import Fused
from pentad.runtime import cache
from support.launching import Bench

LAYOUTS = ["nn", "nt", "tn", "tt"]


def factors(bench, rng, m, n, k, layout, dtype):
    """Two views, and their product in float64."""
    a, b = (rng.integers(-9, 9, shape) if dtype.is_integer else rng.normal(size=shape) for shape in ((m, k), (k, n)))
    a, b = a.astype(dtype.numpy), b.astype(dtype.numpy)
    views = [bench.put(x.T).mT if flag == "t" else bench.put(x) for x, flag in zip((a, b), layout, strict=True)]
    return *views, a.astype(np.float64) @ b.astype(np.float64)


def check(bench, rng, schedule, sizes, layout="nn", dtype=pt.float32, target=None):
    m, n, k = sizes
    a, b, expected = factors(bench, rng, m, n, k, layout, dtype)
    out = bench.poisoned((m, n), pt.float64 if dtype is pt.float64 else pt.float32)
    bench.run(schedule(target or bench.target, Product(a, b, Fused.store(out))))
    np.testing.assert_allclose(bench.get(out), expected, rtol=0, atol=20 * np.finfo(out.dtype.numpy).eps * k**0.75)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_portable_product(device, rng, layout):
    for sizes in [(67, 131, 37), (128, 64, 64), (3, 5, 1)]:
        check(Bench(device), rng, portable.schedule, sizes, layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_thin_product(device, rng, layout):
    for sizes in [(1, 1031, 257), (2, 64, 512), (7, 37, 3)]:
        check(Bench(device), rng, thin.schedule, sizes, layout)


@pytest.mark.parametrize("layout", ["nn", "nt"])
@pytest.mark.parametrize("units", [3, 16])
def test_cores_share_a_thin_products_long_streams(rng, layout, units):
    def chosen(target, product):
        return gemm(target, product.a, product.b, product.epilogue)

    target = dataclasses.replace(Bench("cpu").target, units=units, far_bytes=1 << 16)
    for sizes in [(1, 301, 1050), (1, 4103, 67), (7, 1100, 130), (1, 9, 4000)]:
        check(Bench("cpu"), rng, chosen, sizes, layout, target=target)


@pytest.mark.optimized
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_packed_product_across_the_edges_of_its_blocks(rng, layout):
    for sizes in [(13, 17, 2), (6, 64, 512), (97, 601, 1031), (4201, 19, 523)]:
        check(Bench("cpu"), rng, packed.schedule, sizes, layout)


@pytest.mark.parametrize("dtype", [pt.float32, pt.int8], ids=str)
def test_the_streamed_product_shares_any_height_among_its_tiles(rng, dtype):
    for m in (*range(2, 27), 49, 331):
        check(Bench("cpu"), rng, streamed.schedule, (m, 70, 2100), "nt", dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [pt.bfloat16, pt.int8], ids=str)
def test_narrow_factors_in_whole_and_ragged_words(rng, layout, dtype):
    for sizes in [(13, 70, 2112), (37, 17, 2051), (9, 5, 1)]:
        check(Bench("cpu"), rng, packed.schedule, sizes, layout, dtype)


@pytest.mark.sampled
@pytest.mark.parametrize("layout", ["nn", "tt"])
@pytest.mark.parametrize("dtype", [pt.float64, pt.float32, pt.bfloat16, pt.int8], ids=str)
def test_a_result_narrower_than_the_registers(rng, layout, dtype):
    for n in (3, 16, 29):
        check(Bench("cpu"), rng, packed.schedule, (53, n, 601), layout, dtype)


@pytest.mark.optimized
@pytest.mark.parametrize("dtype", [pt.float64, pt.float16, pt.bfloat16, pt.int8, pt.int64], ids=str)
def test_every_dtype_is_summed_in_its_accumulator(device, rng, dtype):
    def chosen(target, product):
        return gemm(target, product.a, product.b, product.epilogue)

    for sizes in [(1, 70, 300), (43, 70, 601)]:
        check(Bench(device), rng, chosen, sizes, "nt", dtype)


@pytest.mark.sampled
@pytest.mark.parametrize("units", [1, 3, 64])
@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 16), (16, 32), (32, 16)])
def test_the_blocking_of_other_processors_is_right(rng, units, vector_bytes, registers):
    bench = Bench("cpu")
    target = dataclasses.replace(bench.target, units=units, vector_bytes=vector_bytes, vector_registers=registers)
    check(bench, rng, packed.schedule, (211, 307, 601), "nt", target=target)


def biased_and_squared(total, bias):
    return [pl.maximum(total + bias, 0), total * total]


@pytest.mark.parametrize("m", [1, 45])
def test_an_epilogue_reads_operands_and_writes_several_outputs(device, rng, m):
    bench, bias = Bench(device), rng.normal(size=77).astype(np.float32)
    a, b, product = factors(bench, rng, m, 77, 600, "nn", pt.float32)
    outputs = tuple(bench.poisoned((m, 77), pt.float32) for _ in range(2))
    bench.run(gemm(bench.target, a, b, Fused(biased_and_squared, (bench.put(bias).broadcast_to((m, 77)),), outputs)))
    np.testing.assert_allclose(bench.get(outputs[0]), np.maximum(product + bias, 0), atol=2e-4)
    np.testing.assert_allclose(bench.get(outputs[1]), product**2, rtol=1e-4, atol=1e-3)


@pytest.mark.optimized
def test_an_infinity_stays_in_its_own_row_and_column(device, rng):
    a, b = rng.uniform(1, 2, (23, 19)).astype(np.float32), rng.uniform(1, 2, (19, 29)).astype(np.float32)
    a[-1, -1] = b[-1, -1] = np.inf
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj->ij", a.astype(np.float64), b)
    np.testing.assert_allclose((pt.asarray(a) @ pt.asarray(b)).numpy(), expected, rtol=1e-6)


def test_a_new_size_needs_no_new_kernel(rng):
    check(Bench("cpu"), rng, packed.schedule, (100, 100, 100))
    before = cache.counts["compiled"] + cache.counts["loaded"]
    check(Bench("cpu"), rng, packed.schedule, (333, 1001, 777))
    assert cache.counts["compiled"] + cache.counts["loaded"] == before
