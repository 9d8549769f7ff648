"""The schedules for special shapes and types: split-K, batches of small matrices, and int8."""

import numpy as np
import pytest

from pentad import lang as pl
from pentad.ir.types import accumulator
from pentad.library.gemm import gemm
from pentad.library.operands import Fused
from support.comparing import normal
from support.tensor_cores import bench_for, with_tensor_cores


def plus(sums, bias):
    return [sums + bias]


def check(bench, rng, batch, sizes, dtype, layouts="rr"):
    """The product plus a bias. It returns the names of the kernels."""
    (m, n, k), total = sizes, accumulator(dtype)
    x, y = (normal(rng, (*batch, *shape), dtype) for shape in ((m, k), (k, n)))
    x, y = (rng.integers(-128, 128, z.shape, np.int8) if dtype is pl.int8 else z for z in (x, y))
    a, b = (bench.put(z) if layout == "r" else bench.put(z.mT).mT for z, layout in zip((x, y), layouts, strict=True))
    bias, out = np.arange(n).astype(total.numpy), bench.poisoned((*batch, m, n), total)
    bench.run(launches := gemm(bench.target, a, b, Fused(plus, (bench.put(bias).broadcast_to(out.shape),), (out,))))
    exact = x.astype(np.float64) @ y.astype(np.float64) + bias
    np.testing.assert_allclose(bench.get(out), exact, rtol=0, atol=1e-5 + 2e-7 * k)
    return [launch.kernel.name for launch in launches]


@with_tensor_cores
@pytest.mark.parametrize(
    ("architecture", "dtype", "sizes", "layouts"),
    [
        ("sm_90a", pl.float16, (64, 72, 6144), "cr"),
        ("sm_90a", pl.bfloat16, (24, 40, 9001), "rc"),
        ("sm_90a", pl.int8, (40, 24, 16384), "rc"),
        ("sm_80", pl.float16, (24, 40, 2100), "rr"),
        ("sm_80", pl.float64, (9, 13, 1500), "cc"),
        ("sm_75", pl.float32, (1, 20, 5000), "rr"),
    ],
    ids=str,
)
def test_a_long_sum_for_a_small_result_is_split(where, rng, architecture, dtype, sizes, layouts):
    assert check(bench_for(where, architecture), rng, (), sizes, dtype, layouts)[-1] == "apply"


@with_tensor_cores
@pytest.mark.parametrize(
    ("architecture", "dtype", "sizes", "layouts"),
    [
        ("sm_90a", pl.float16, (16, 16, 16), "rr"),
        ("sm_90a", pl.bfloat16, (4, 4, 4), "rc"),
        ("sm_90a", pl.float16, (31, 33, 17), "cr"),
        ("sm_90a", pl.int8, (64, 48, 50), "rr"),
        ("sm_80", pl.float16, (64, 64, 64), "cc"),
        ("sm_75", pl.float16, (5, 7, 11), "rr"),
    ],
    ids=str,
)
def test_a_batch_of_small_matrices(where, rng, architecture, dtype, sizes, layouts):
    assert check(bench_for(where, architecture), rng, (3, 7), sizes, dtype, layouts) == ["small_gemm"]


@pytest.mark.sampled
@with_tensor_cores
@pytest.mark.parametrize("layouts", ["rr", "rc", "cr", "cc"])
@pytest.mark.parametrize("sizes", [(144, 272, 304), (67, 41, 131)], ids=str)
def test_int8_on_hopper(where, rng, sizes, layouts):
    assert check(bench_for(where, "sm_90a", 2), rng, (), sizes, pl.int8, layouts)[-1] == "hopper_gemm"
