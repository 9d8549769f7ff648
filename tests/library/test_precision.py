"""Each `precision=` has the error that it promises, and the default has float32's on every input."""

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.errors import ArgumentError
from pentad.library.gemm import gemm, refine
from pentad.library.operands import Fused
from pentad.library.precision import EXACT, METHODS
from pentad.runtime.view import View
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.comparing import both_ways, normal, wide
from support.ptxas import assemble
from support.tensor_cores import bench_for, with_tensor_cores

# The least and the most relative error, in the Frobenius norm, on normal data.
ERRORS = {
    "float32": (0, 4e-7),
    "fma": (0, 4e-7),
    "refined": (0, 4e-7),
    "refined_a": (1.5e-4, 2.5e-4),
    "tf32": (2.5e-4, 3.5e-4),
    "float16": (2.5e-4, 3.5e-4),
}


def error(found, exact):
    return np.linalg.norm(wide(found) - exact) / np.linalg.norm(exact)


@pytest.fixture
def always_cut(monkeypatch):
    """Small products would stay on plain cores."""
    monkeypatch.setattr(refine, "_pays", lambda *_: True)


def product(bench, x, y, precision, layouts="rr", by_columns=False):
    a, b = (bench.put(z) if layout == "r" else bench.put(z.mT).mT for z, layout in zip((x, y), layouts, strict=True))
    shape = (np.zeros_like(x) @ np.zeros_like(y)).shape
    out = bench.poisoned((*shape[:-2], *shape[:-3:-1]) if by_columns else shape, pl.float32)
    a, b = a.broadcast_to((*shape[:-1], x.shape[-1])), b.broadcast_to((*shape[:-2], *y.shape[-2:]))
    bench.run(gemm(bench.target, a, b, Fused.store(out.mT if by_columns else out), method=METHODS[precision]))
    return bench.get(out).mT if by_columns else bench.get(out)


@pytest.mark.sampled
@with_tensor_cores
@pytest.mark.parametrize(
    ("architecture", "layouts"), [("sm_90a", "rr"), ("sm_90a", "cc"), ("sm_80", "rc"), ("sm_75", "cr")]
)
@pytest.mark.parametrize("precision", ERRORS)
def test_each_mode_on_tensor_cores(where, rng, always_cut, architecture, layouts, precision):
    x, y = normal(rng, (67, 141)), normal(rng, (2, 141, 75))
    low, high = ERRORS[precision]
    assert low <= error(product(bench_for(where, architecture), x, y, precision, layouts), wide(x) @ wide(y)) <= high


@pytest.mark.sampled(opencl=2)
@pytest.mark.every_device
@pytest.mark.parametrize("precision", ERRORS)
def test_each_mode_and_its_gradients_on_every_device(device, rng, precision):
    a, b, g = normal(rng, (40, 50)), normal(rng, (50, 30)), normal(rng, (40, 30))

    def both(a, b):
        return pt.matmul(a, b, precision=precision), *pt.grad(
            lambda a, b: pt.sum(pt.matmul(a, b, precision=precision) * g), (0, 1)
        )(a, b)

    low, high = ERRORS[precision]
    for results in both_ways(both, a, b):
        for found, exact in zip(results, (wide(a) @ b, wide(g) @ b.T, wide(a).T @ g), strict=True):
            assert low <= error(found.numpy(), exact) <= high


@with_tensor_cores
@pytest.mark.parametrize("by_columns", [False, True])
def test_only_the_first_operand_is_refined_whichever_way_the_result_lies(where, rng, by_columns):
    x, y = normal(rng, (40, 64)), normal(rng, (64, 48))
    found = product(bench_for(where, "sm_90a"), x, y, "refined_a", by_columns=by_columns)
    assert error(found, wide(x) @ y.astype(np.float16)) < 1e-6


@pytest.mark.sampled
@with_tensor_cores
@pytest.mark.parametrize("architecture", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("precision", ["float32", "refined"])
def test_a_long_sum_of_positive_numbers_does_not_drift(where, rng, always_cut, architecture, precision):
    x, y = rng.random((16, 4100), np.float32), rng.random((4100, 24), np.float32)
    assert error(product(bench_for(where, architecture), x, y, precision), wide(x) @ wide(y)) < 4e-7


@with_tensor_cores
def test_the_default_takes_any_scale_along_the_summed_axis(where, rng, always_cut):
    scales = 2.0 ** rng.integers(-30, 31, 200)
    x, y = (
        (normal(rng, (40, 200)) * scales).astype(np.float32),
        (normal(rng, (200, 48)) / scales[:, None]).astype(np.float32),
    )
    assert error(product(bench_for(where, "sm_90a"), x, y, "float32"), wide(x) @ wide(y)) < 3e-7


@pytest.mark.every_device
def test_refined_takes_any_scale_of_rows_and_columns(device, rng):
    rows, columns = 2.0 ** np.array([-120, -60, 0, 100])[:, None], 2.0 ** np.array([10, 0, 20])
    x, y = normal(rng, (4, 80)) * rows.astype(np.float32), normal(rng, (80, 3)) * columns.astype(np.float32)
    found = pt.matmul(pt.asarray(x), pt.asarray(y), precision="refined").numpy()
    assert error(found / rows / columns, wide(x) @ wide(y) / rows / columns) < 5e-7


@pytest.mark.sampled
@with_tensor_cores
@pytest.mark.parametrize("architecture", ["sm_90a", "sm_80"])
@pytest.mark.parametrize(
    ("precision", "odd"),
    [("float32", x) for x in (np.inf, np.nan, 3.4e38, 1.2345e-37, 1e-42)] + [("refined", -np.inf), ("refined", np.nan)],
)
def test_elements_that_pieces_cannot_hold(where, rng, always_cut, architecture, precision, odd):
    x, y = normal(rng, (20, 30)), rng.uniform(-1, 1, (30, 24)).astype(np.float32)
    x[3], x[3, 5] = 0, odd
    y[5] *= 1e20 if abs(odd) < 1 else 1
    x[:3, 5] = x[4:, 5] = 0
    found, exact = product(bench_for(where, architecture), x, y, precision), wide(x) @ wide(y)
    np.testing.assert_allclose(found[3], exact[3], rtol=2e-7)
    np.testing.assert_allclose(found[4:], exact[4:], atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "refined", "refined_a", "tf32"])
def test_large_products_get_tensor_cores_without_spills(precision):
    target, (a, b, out) = cuda_target("sm_90a"), (View.empty((4096, 4096), pl.float32) for _ in range(3))
    launches = gemm(target, a, b, Fused.store(out), method=METHODS[precision])
    (kernel,) = [launch.kernel for launch in launches if launch.kernel.name == "hopper_gemm"]
    assert "0 bytes spill stores" in assemble(to_ptx(kernel, target), "sm_90a")


@pytest.mark.parametrize(("n", "for_data_centres"), [(128, True), (4096, False)])
def test_the_default_stays_on_plain_cores_where_those_are_faster(n, for_data_centres):
    target, (a, b, out) = (
        cuda_target("sm_80", for_data_centres=for_data_centres),
        (View.empty((n, n), pl.float32) for _ in range(3)),
    )
    assert len(gemm(target, a, b, Fused.store(out), method=EXACT)) == 1


def test_an_unknown_mode_gets_the_known_ones():
    with pytest.raises(ArgumentError, match=r"'refined_a'.*not 'high'"):
        pt.matmul(pt.ones((2, 2)), pt.ones((2, 2)), precision="high")
