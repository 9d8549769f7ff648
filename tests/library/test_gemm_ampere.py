"""The product on `mma`. Later GPUs have every instruction of it, so they and the emulator run each target's kernel."""

import numpy as np
import pytest

from pentad import lang as pl
from pentad.library.gemm import Tiling, ampere, gemm
from pentad.library.gemm.problem import Product
from pentad.library.operands import Fused
from pentad.runtime.view import Positions, Scalar, View
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import shared_bytes, to_ptx
from support.launching import Bench
from support.ptxas import assemble
from support.tensor_cores import with_tensor_cores

TURING, AMPERE = cuda_target("sm_75"), cuda_target("sm_80")


def put_random(bench, rng, shape, dtype=pl.float16, layout="r"):
    """A view of random values that lie by rows or by columns, and the same in float64."""
    values = rng.standard_normal(shape, np.float32).astype(dtype.numpy)
    return bench.put(values) if layout == "r" else bench.put(values.mT).mT, values.astype(np.float64)


def check(where, rng, sizes, layouts="rr", dtype=pl.float16, target=AMPERE, tiling=None):
    bench, (m, n, k) = Bench(where), sizes
    (a, x), (b, y) = (
        put_random(bench, rng, (m, k), dtype, layouts[0]),
        put_random(bench, rng, (k, n), dtype, layouts[1]),
    )
    out = bench.poisoned((m, n), pl.float32)
    bench.run(ampere.schedule(target, Product(a, b, Fused.store(out)), tiling))
    np.testing.assert_allclose(bench.get(out), x @ y, rtol=0, atol=2e-6 * k)


@pytest.mark.sampled
@with_tensor_cores
@pytest.mark.parametrize("layouts", ["rr", "rc", "cr", "cc"])
@pytest.mark.parametrize(("target", "dtype"), [(TURING, pl.float16), (AMPERE, pl.bfloat16)], ids=["sm_75", "sm_80"])
def test_every_layout(where, rng, target, dtype, layouts):
    check(where, rng, (72, 88, 168), layouts, dtype, target)


@pytest.mark.sampled
@with_tensor_cores
@pytest.mark.parametrize("layouts", ["rr", "cc"])
@pytest.mark.parametrize("sizes", [(3, 1, 1), (67, 37, 43)], ids=str)
def test_sizes_that_are_not_whole_runs(where, rng, sizes, layouts):
    check(where, rng, sizes, layouts)


@with_tensor_cores
@pytest.mark.parametrize(
    "tiling", [Tiling(128, 256, 32, 3), Tiling(32, 32, 16, 1), Tiling(96, 160, 48, 2), Tiling(128, 128, 32)], ids=str
)
def test_a_users_tiling(where, rng, tiling):
    check(where, rng, (136, 72, 152), tiling=tiling)


@pytest.mark.gpu
def test_several_waves_and_bands(rng):
    check("cuda", rng, (2344, 2120, 328))


def masked(product, position, scale, bias, by_columns):
    keep = position % 3 == 0
    return pl.where(keep, product * scale + bias, by_columns), keep, position


@with_tensor_cores
def test_batches_odd_views_and_every_kind_of_operand(where, rng):
    bench, shape = Bench(where), (2, 3, 20, 24)
    (a, x), (b, y) = put_random(bench, rng, (2, 1, 20, 40)), put_random(bench, rng, (3, 19, 48))
    a = a.slice((0, 0, 19, 1), (2, 1, 20, 19), (1, 1, -1, 1)).broadcast_to((2, 3, 20, 19))
    b = b.slice((0, 0, 0), (3, 19, 24), (1, 1, 2)).broadcast_to((2, 3, 19, 24))
    (bias, u), (by_columns, v) = put_random(bench, rng, (24,)), put_random(bench, rng, shape, layout="c")
    ramp, scale = View(Positions(), pl.int32, shape, (1440, 480, 24, 1), 5), Scalar(pl.float32, 0.5)
    out, keep = bench.poisoned(shape, pl.float32), bench.poisoned(shape, pl.bool)
    transposed = bench.poisoned((2, 3, 24, 20), pl.int32)
    inputs = (ramp, View.repeat(scale, shape), bias.broadcast_to(shape), by_columns)
    bench.run(gemm(AMPERE, a, b, Fused(masked, inputs, (out, keep, transposed.mT))))
    positions = 5 + np.arange(np.prod(shape)).reshape(shape)
    np.testing.assert_array_equal(bench.get(transposed).mT, positions)
    np.testing.assert_array_equal(bench.get(keep), positions % 3 == 0)
    exact = np.where(positions % 3 == 0, x[..., ::-1, 1:20] @ y[..., ::2] * 0.5 + u, v)
    np.testing.assert_allclose(bench.get(out), exact, rtol=0, atol=1e-5)


def launches(target, n, dtype=pl.float16, order=(0, 1), tiling=None):
    a, b, out = View.empty((n, n), dtype, order), View.empty((n, n), dtype), View.empty((n, n), dtype)
    return gemm(target, a, b, Fused.store(out), tiling)


@pytest.mark.sampled
@pytest.mark.parametrize(("n", "order"), [(4096, (0, 1)), (256, (1, 0)), (32768, (0, 1))])
@pytest.mark.parametrize("target", [TURING, AMPERE], ids=["sm_75", "sm_80"])
def test_older_gpus_get_it_without_copies_or_spills(target, n, order):
    (launch,) = launches(target, n, order=order)
    ptx = to_ptx(launch.kernel, target)
    assert launch.kernel.name == "ampere_gemm" and "ldmatrix" in ptx and "ld.shared" not in ptx
    assert ("cp.async" in ptx) == (target is AMPERE) and 2 * shared_bytes(ptx) <= max(target.near_bytes, 96 << 10)
    assert "0 bytes spill stores" in assemble(ptx, target.instruction_set)


def test_what_it_cannot_do_is_left_to_other_schedules():
    assert launches(TURING, 256, pl.bfloat16)[-1].kernel.name == "gemm"
    assert launches(AMPERE, 256, pl.float32)[-1].kernel.name == "gemm"


@pytest.mark.parametrize(
    ("tiling", "message"),
    [
        (Tiling(128, 128, 32, 4), "needs 81,920 bytes of shared memory.*65,536.*at most 3 stages"),
        (Tiling(48, 64, 32), "multiples of 32"),
        (Tiling(256, 256, 32), "registers"),
    ],
)
def test_a_tiling_that_does_not_fit_says_why(tiling, message):
    with pytest.raises(pl.KernelError, match=f"does not suit sm_75: .*{message}"):
        launches(TURING, 256, tiling=tiling)
