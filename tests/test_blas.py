"""The product's template, against float64 NumPy."""

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.errors import ArgumentError, DTypeError, KernelError, ShapeError, TraceError
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.comparing import assert_close, check, normal, wide
from support.programs import program
from support.ptxas import assemble
from support.tensor_cores import with_tensor_cores

SCALE = 2.0


def dense(sums, alpha, bias, residual):
    return pl.maximum(alpha * sums + bias, 0) + residual


@pytest.mark.every_device
@pytest.mark.parametrize("dtype", [pt.float16, pt.float32], ids=str)
def test_an_epilogue_takes_numbers_and_broadcast_tensors(device, rng, dtype):
    a, b, bias, residual = (normal(rng, shape, dtype) for shape in ((2, 67, 75), (83, 75), (83,), (2, 67, 1)))
    gemm = pt.blas.Gemm((64, 64, 64), stages=2, epilogue=dense)
    exact = np.maximum(0.5 * wide(a) @ wide(b).T + bias, 0) + residual
    check(lambda a, b, *rest: gemm(a, b.T, 0.5, *rest), exact, a, b, bias, residual, dtype=dtype)


@with_tensor_cores
@pytest.mark.parametrize(("tile", "stages"), [((128, 256, 64), 2), ((64, 256, 64), None), ((128, 128, 64), 3)], ids=str)
def test_the_epilogue_sees_the_sums_before_they_are_rounded(where, rng, tile, stages):
    a, b = normal(rng, (136, 264), pt.bfloat16), normal(rng, (264, 72), pt.bfloat16)
    gemm = pt.blas.Gemm(tile, stages=stages, epilogue=lambda sums: sums + 1, out_dtype=pt.float32)
    assert_close(gemm(pt.asarray(a, device=where), pt.asarray(b, device=where)), wide(a) @ wide(b) + 1, pt.float32)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (5, 3, 0), (0, 3, 5), (1, 70, 9), (70, 1, 9)], ids=str)
def test_small_and_empty_sizes(device, rng, sizes):
    m, n, k = sizes
    a, b = normal(rng, (m, k), pt.float16), normal(rng, (k, n), pt.float16)
    assert_close(pt.blas.Gemm((64, 64, 64))(pt.asarray(a), pt.asarray(b)), wide(a) @ wide(b), pt.float16)


def test_int8_has_sums_of_32_bits_in_a_tile_of_any_shape(device, rng):
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((21, 50), (50, 13)))
    found = pt.blas.Gemm((6, 10, 12), out_dtype=pt.int32)(pt.asarray(a), pt.asarray(b))
    assert_close(found, a.astype(np.int64) @ b, pt.int32)


def test_a_replaced_global_reaches_the_epilogue(monkeypatch):
    x, gemm = pt.ones((2, 2), device="cpu"), pt.blas.Gemm((8, 8, 8), epilogue=lambda sums: sums * SCALE)
    assert float(gemm(x, x)[0, 0]) == 4
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert float(gemm(x, x)[0, 0]) == 10


def test_only_a_plain_product_has_a_gradient(rng):
    a, b = (pt.asarray(normal(rng, shape), device="cpu") for shape in ((5, 7), (7, 3)))
    found = pt.grad(lambda a: pt.sum(pt.blas.Gemm((8, 8, 8))(a, b)))(a)
    assert_close(found, np.ones((5, 3)) @ wide(b.numpy()).T)
    with pytest.raises(TraceError, match="epilogue tanh"):
        pt.grad(lambda a: pt.sum(pt.blas.Gemm((8, 8, 8), epilogue=pl.tanh)(a, b)))(a)


def kernels(architecture, gemm, dtype=pt.float16):
    x = pt.zeros((256, 256), dtype=dtype, device="cpu")
    launches = program(cuda_target(architecture), lambda x: gemm(x, x, x[0]), x).schedule.launches
    return [launch.kernel for launch in launches]


@pytest.mark.parametrize(
    ("architecture", "dtype", "name"),
    [("sm_90a", pt.float16, "hopper_gemm"), ("sm_80", pt.bfloat16, "ampere_gemm"), ("sm_75", pt.float32, "gemm")],
    ids=str,
)
def test_it_is_one_kernel_of_the_library(architecture, dtype, name):
    (kernel,) = kernels(architecture, pt.blas.Gemm((64, 128, 64), epilogue=lambda sums, bias: sums + bias), dtype)
    assert kernel.name == name
    assert "0 bytes spill stores" in assemble(to_ptx(kernel, cuda_target(architecture)), architecture)


@pytest.mark.parametrize(
    ("tile", "stages", "message"),
    [
        ((128, 256, 64), 5, "bytes of shared memory.*at most 4 stages"),
        ((128, 128, 64), 1, "at least 2 stages"),
        ((128, 128, 32), 3, "a depth of 64"),
    ],
)
def test_a_configuration_that_does_not_fit_says_why(tile, stages, message):
    with pytest.raises(KernelError, match=f"with {stages} stages does not suit sm_90a: .*{message}"):
        kernels("sm_90a", pt.blas.Gemm(tile, stages=stages, epilogue=pl.maximum))


def branches(sums):
    return sums if sums > 0 else 0


def with_epilogue(function):
    return pt.blas.Gemm((8, 8, 8), epilogue=function)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda x: pt.blas.Gemm((64, 64)), ArgumentError, r"\(rows, columns, depth\)"),
        (lambda x: pt.blas.Gemm((64, 64, 0)), ArgumentError, "from 1 to 512"),
        (lambda x: pt.blas.Gemm((8, 8, 8), stages=0), ArgumentError, "stages.*not 0"),
        (lambda x: with_epilogue("relu"), ArgumentError, "needs a function"),
        (lambda x: with_epilogue(None)(x, x, x), ArgumentError, "no epilogue"),
        (lambda x: with_epilogue(None)(x, x[0]), ShapeError, "matrices"),
        (lambda x: with_epilogue(None)(x, x[:2]), ShapeError, "3 and 2 must match"),
        (lambda x: with_epilogue(pl.maximum)(x, x, x[:2]), ShapeError, r"operand of shape \(2, 3\)"),
        (lambda x: with_epilogue(pl.maximum)(x, x, None), DTypeError, "not None"),
        (lambda x: with_epilogue(dense)(x, x), KernelError, r"missing 3.*\n  test_blas.py:\d+ +def dense"),
        (lambda x: with_epilogue(branches)(x, x), KernelError, r"pl.where.*\n  test_blas.py:\d+ +return sums if"),
        (lambda x: with_epilogue(lambda sums: sums / pl.sum(sums))(x, x), KernelError, "must be elementwise"),
        (lambda x: with_epilogue(lambda sums: sums + pl.program_id(0))(x, x), KernelError, "uses program_id"),
        (lambda x: with_epilogue(lambda sums: sums + x)(x, x), KernelError, "got Tensor"),
    ],
)
def test_a_fault_is_named(fault, error, message):
    with pytest.raises(error, match=message):
        fault(pt.ones((3, 3), device="cpu"))


@pytest.mark.parametrize(("trans_a", "trans_b"), [(False, False), (False, True), (True, False), (True, True)])
@pytest.mark.parametrize(
    ("factors", "result"),
    [(pt.float64, pt.float64), (pt.float32, pt.float32), (pt.bfloat16, pt.bfloat16), (pt.float16, pt.float32)],
    ids=str,
)
def test_gemm_in_each_type_and_layout(device, rng, factors, result, trans_a, trans_b):
    a, b, c = normal(rng, (3, 1, 67, 45), factors), normal(rng, (2, 45, 37), factors), normal(rng, (67, 37), result)
    exact = 1.5 * wide(a) @ wide(b) - 0.25 * wide(c)
    a, b = (x.mT.copy() if flag else x for x, flag in ((a, trans_a), (b, trans_b)))
    check(lambda *xs: pt.blas.gemm(*xs, 1.5, -0.25, trans_a, trans_b), exact, a, b, c, dtype=result)


@pytest.mark.every_device
def test_gemm_of_int8_is_exact(device, rng):
    a, b, c = (rng.integers(-128, 128, shape, np.int8) for shape in ((37, 700), (700, 70), (37, 70)))
    exact = a.astype(np.int64) @ b
    check(lambda *xs: pt.blas.gemm(*xs, alpha=3), 3 * exact + c, a, b, c.astype(np.int32), dtype=pt.int32)
    check(pt.blas.gemm, exact, a, b, dtype=pt.int32)
    check(lambda a, b: pt.matmul(a, b, out_dtype=pt.int32), exact, a, b, dtype=pt.int32)


def test_gemm_reads_no_term_whose_factor_is_zero_and_leaves_c_alone(device):
    ones, c = pt.ones((2, 2)), pt.full((2, 2), np.nan)
    assert_close(pt.blas.gemm(ones, ones, c, beta=0), np.full((2, 2), 2))
    assert_close(pt.blas.gemm(c, ones, ones, alpha=0, beta=3), np.full((2, 2), 3))
    assert np.isnan(c.numpy()).all()


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda x: pt.blas.gemm(x, x[0]), ShapeError, "matrices"),
        (lambda x: pt.blas.gemm(x, x[:2]), ShapeError, "3 and 2 must match"),
        (lambda x: pt.blas.gemm(x[:1], x, x), ShapeError, r"c of shape \(3, 3\)"),
        (lambda x: pt.blas.gemm(x, pt.astype(x, pt.float16)), DTypeError, "float32 and float16"),
        (lambda x: pt.blas.gemm(x, x, pt.astype(x, pt.float16)), DTypeError, "a c of float32"),
        (lambda x: pt.blas.gemm(*[pt.astype(x, pt.int8)] * 2, alpha=0.5), ArgumentError, "whole alpha"),
        (lambda x: pt.blas.gemm(x, x, x, x), ArgumentError, "alpha needs a Python number"),
    ],
)
def test_a_fault_of_gemm_is_named(fault, error, message):
    with pytest.raises(error, match=message):
        fault(pt.ones((3, 3), device="cpu"))
