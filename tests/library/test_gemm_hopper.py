"""The Hopper product: its values on the emulator and on a GPU, and what NVIDIA's assembler makes of it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from pentad import lang as pl
from pentad.ir import TensorMap
from pentad.ir.text import parse, to_text
from pentad.library.gemm import gemm, hopper
from pentad.library.gemm.hopper.config import candidates, choose
from pentad.library.gemm.problem import Product
from pentad.library.operands import Fused
from pentad.runtime.view import Positions, Scalar, View
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.ptxas import assemble
from support.tensor_cores import bench_for

H100 = cuda_target("sm_90a")
LAYOUTS = ["".join(pair) for pair in itertools.product("rc", repeat=2)]  # Of a and b: by rows or by columns.
every_config = pytest.mark.parametrize(
    "config", candidates(H100, 1), ids=lambda c: f"{c.rows}x{c.columns}-cluster{c.cluster}-teams{c.teams}"
)


@pytest.fixture(params=["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def bench(request):
    """With two multiprocessors, the emulator needs only a small product for several waves."""
    return bench_for(request.param, "sm_90a", 2 if request.param == "emulator" else None)


def large(bench, *sizes):
    """Sizes that take several waves."""
    return [size if bench.device == "cuda" else size // 64 * 8 + size % 8 for size in sizes]


def put_random(bench, rng, shape, dtype=pl.float16, layout="r"):
    """A view of random values on the device, and the same in float64."""
    values = rng.standard_normal(shape, np.float32).astype(dtype.numpy)
    return bench.put(values) if layout == "r" else bench.put(values.mT).mT, values.astype(np.float64)


def assert_close(found, exact, k):
    """Allows one rounding to the output's type, and what float32 loses in k additions."""
    rounding = {"float16": 2**-11, "bfloat16": 2**-8}.get(found.dtype.name, 2**-22)
    np.testing.assert_allclose(found.astype(np.float64), exact, rtol=rounding, atol=2e-6 * k, equal_nan=False)


def check_product(bench, rng, m, n, k, dtype=pl.float16, layouts="rr", config=None, out_dtype=None):
    a, left = put_random(bench, rng, (m, k), dtype, layouts[0])
    b, right = put_random(bench, rng, (k, n), dtype, layouts[1])
    out = bench.poisoned((m, n), out_dtype or dtype)
    bench.run(hopper.schedule(bench.target, Product(a, b, Fused.store(out)), config))
    assert_close(bench.get(out), left @ right, k)


@pytest.mark.sampled
@pytest.mark.parametrize("layouts", LAYOUTS)
@pytest.mark.parametrize("dtype", [pl.float16, pl.bfloat16], ids=str)
def test_every_layout(bench, rng, dtype, layouts):
    check_product(bench, rng, 328, 520, 200, dtype, layouts, candidates(H100, 1)[0])


@every_config
def test_every_config_over_several_waves_and_bands(bench, rng, config):
    check_product(bench, rng, *large(bench, 2344, 2120), 328, config=config)


@pytest.mark.parametrize("k", [8, 1096])
def test_teams_keep_their_turns_with_fewer_or_more_steps_than_stages(bench, rng, k):
    config = next(config for config in candidates(H100, 1) if config.teams == 2)
    check_product(bench, rng, *large(bench, 2344, 3000), k, config=config)


@pytest.mark.sampled
@pytest.mark.parametrize("sizes", [(3, 1, 1), (5, 8, 8), (131, 257, 67), (127, 509, 1031), (257, 61, 1)], ids=str)
@pytest.mark.parametrize("layouts", ["rr", "cc"])
def test_sizes_that_the_copy_engine_cannot_address(bench, rng, sizes, layouts):
    check_product(bench, rng, *sizes, layouts=layouts)


@pytest.mark.sampled
@pytest.mark.parametrize("n", [200, 201])
@pytest.mark.parametrize("out_dtype", [pl.float32, pl.float64], ids=str)
def test_wide_outputs(bench, rng, out_dtype, n):
    check_product(bench, rng, 150, n, 72, layouts="rc", out_dtype=out_dtype)


@pytest.mark.parametrize(("left", "n"), [(8, 136), (8, 131), (3, 136)])
def test_writes_nothing_outside_a_window(bench, rng, left, n):
    (a, x), (b, y) = put_random(bench, rng, (70, 64)), put_random(bench, rng, (64, n), layout="c")
    whole = bench.poisoned((200, 256), pl.float16)
    bench.run(gemm(bench.target, a, b, Fused.store(whole.slice((2, left), (70, n)))))
    found = bench.get(whole)
    assert_close(found[2:72, left : left + n], x @ y, 64)
    assert np.isfinite(found).sum() == 70 * n


def test_offset_reversed_and_repeated_factors(bench, rng):
    (a, x), (b, y) = put_random(bench, rng, (100, 144)), put_random(bench, rng, (1, 272))
    a, b = a.slice((99, 1), (100, 72), (-1, 1)), b.slice((0, 0), (1, 136), (1, 2)).broadcast_to((72, 136))
    out = bench.poisoned((100, 136), pl.float16)
    bench.run(gemm(bench.target, a, b, Fused.store(out)))
    assert_close(bench.get(out), x[::-1, 1:73] @ np.broadcast_to(y[:, ::2], (72, 136)), 72)


@pytest.mark.parametrize(
    ("of_a", "of_b"), [((15,), (15,)), ((1,), (5,)), ((3, 1), (1, 4)), ((2, 3, 2), (2, 1, 2))], ids=str
)
def test_batches(bench, rng, of_a, of_b):
    (a, x), (b, y) = put_random(bench, rng, (*of_a, 70, 88)), put_random(bench, rng, (*of_b, 88, 136))
    batch = np.broadcast_shapes(of_a, of_b)
    out = bench.poisoned((*batch, 70, 136), pl.float16)
    a, b = a.broadcast_to((*batch, 70, 88)), b.broadcast_to((*batch, 88, 136))
    bench.run(gemm(bench.target, a, b, Fused.store(out)))
    assert_close(bench.get(out), x @ y, 88)


def dense_layer(product, bias, residual):
    before = product + bias
    return before, pl.maximum(before, 0) + residual


@pytest.mark.sampled
@pytest.mark.parametrize("n", [2120, 203])
@pytest.mark.parametrize("teams", [1, 2])
def test_bias_residual_and_two_outputs(bench, rng, teams, n):
    (m, n), k = large(bench, 2200, n), 72
    (a, x), (b, y) = put_random(bench, rng, (m, k)), put_random(bench, rng, (k, n))
    (bias, z), (residual, r) = put_random(bench, rng, (n,), pl.float32), put_random(bench, rng, (m, n))
    before = bench.poisoned((m, n), pl.float32)
    epilogue = Fused(dense_layer, (bias.broadcast_to((m, n)), residual), (before, residual))
    config = next(config for config in candidates(H100, 2) if config.teams == teams)
    bench.run(hopper.schedule(bench.target, Product(a, b, epilogue), config))
    assert_close(bench.get(before), x @ y + z, k)
    assert_close(bench.get(residual), np.maximum(x @ y + z, 0) + r, k)


def masked(product, position, scale, by_row, by_columns):
    keep = position % 3 == 0
    return pl.where(keep, product * scale + by_row, by_columns), keep, position


def test_an_input_whose_rows_overlap(bench, rng):
    """Sliding windows have two strides of 1, so every other row starts misaligned."""
    (a, left), (b, right) = put_random(bench, rng, (72, 64)), put_random(bench, rng, (64, 64))
    line, values = put_random(bench, rng, (136,))
    windows, out = replace(line, shape=(72, 64), strides=(1, 1)), bench.poisoned((72, 64), pl.float16)
    bench.run(gemm(bench.target, a, b, Fused(lambda total, x: [total + x], (windows,), (out,))))
    assert_close(bench.get(out), left @ right + np.lib.stride_tricks.sliding_window_view(values, 64)[:72], 64)


def test_ramp_scalar_and_strided_operands(bench, rng):
    shape, k = (2, 150, 208), 40
    (a, x), (b, y) = put_random(bench, rng, (2, 150, k)), put_random(bench, rng, (2, k, 208))
    (by_row, u), (by_columns, v) = put_random(bench, rng, (150, 1)), put_random(bench, rng, shape, layout="c")
    ramp, scale = View(Positions(), pl.int32, shape, (150 * 208, 208, 1), 5), Scalar(pl.float32, 0.5)
    out, keep = bench.poisoned(shape, pl.bfloat16), bench.poisoned(shape, pl.bool)
    transposed = bench.poisoned((2, 208, 150), pl.int32)
    inputs = (ramp, View.repeat(scale, shape), by_row.broadcast_to(shape), by_columns)
    bench.run(gemm(bench.target, a, b, Fused(masked, inputs, (out, keep, transposed.mT))))
    positions = 5 + np.arange(np.prod(shape)).reshape(shape)
    np.testing.assert_array_equal(bench.get(transposed).mT, positions)
    np.testing.assert_array_equal(bench.get(keep), positions % 3 == 0)
    assert_close(bench.get(out), np.where(positions % 3 == 0, x @ y * 0.5 + u, v), k)


@pytest.mark.gpu
def test_every_run_gives_the_same_bits(rng):
    bench = bench_for("cuda", "sm_90a")
    (a, _), (b, _) = put_random(bench, rng, (3000, 1024)), put_random(bench, rng, (1024, 3000))
    out = bench.poisoned((3000, 3000), pl.float16)
    run = bench.prepare(gemm(bench.target, a, b, Fused.store(out)))
    run()
    first = bench.get(out).tobytes()
    for _ in range(10):
        run()
        assert bench.get(out).tobytes() == first


def described(m, n, k, dtype=pl.float16, layouts="rr"):
    """A product of arrays that do not exist."""
    orders = [(0, 1) if layout == "r" else (1, 0) for layout in layouts]
    a, b = View.empty((m, k), dtype, orders[0]), View.empty((k, n), dtype, orders[1])
    return Product(a, b, Fused.store(View.empty((m, n), dtype)))


def assert_assembles(product, config=None):
    report = assemble(to_ptx(hopper.schedule(H100, product, config)[-1].kernel, H100), "sm_90a")
    assert "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report


@every_config
def test_every_config_assembles_without_spills(config):
    assert_assembles(described(512, 512, 512), config)


def test_a_fused_epilogue_assembles_without_spills():
    product = described(4096, 4096, 512, pl.bfloat16, "cc")
    bias, residual = View.empty((4096,), pl.float32), View.empty((4096, 4096), pl.bfloat16)
    outputs = (View.empty((4096, 4096), pl.float32), residual)
    epilogue = Fused(dense_layer, (bias.broadcast_to((4096, 4096)), residual), outputs)
    assert_assembles(Product(product.a, product.b, epilogue))


def test_an_unaligned_output_assembles_without_spills():
    assert_assembles(described(4096, 4097, 512, layouts="rc"))


def test_offsets_of_64_bits_assemble_without_spills():
    assert_assembles(described(32768, 50257, 768, layouts="rc"))


@pytest.mark.parametrize("layouts", LAYOUTS)
def test_no_layout_is_copied(layouts):
    product = described(512, 256, 128, layouts=layouts)
    (launch,) = gemm(H100, product.a, product.b, product.epilogue)
    assert launch.kernel.name == "hopper_gemm"


def test_only_the_output_is_written():
    product = described(512, 512, 512)
    (launch,) = hopper.schedule(H100, product)
    (position,) = launch.kernel.written
    assert isinstance(launch.kernel.parameters[position].type, TensorMap)
    assert launch.arguments[position] == product.epilogue.outputs[0]


def test_new_sizes_share_a_kernel():
    config = candidates(H100, 1)[0]
    first, second = (hopper.schedule(H100, described(n, n, n), config)[0] for n in (4096, 5000))
    assert first.kernel is second.kernel


def test_the_text_form_parses_back():
    text = to_text(hopper.schedule(H100, described(4096, 4096, 512))[0].kernel)
    assert to_text(parse(text)) == text


def test_small_products_get_tiles_that_fill_the_chip():
    config = choose(H100, described(1024, 1024, 1024))
    assert 1024 * 1024 // (config.rows * config.columns) >= 0.9 * H100.units


def test_what_it_cannot_do_is_left_to_other_schedules():
    assert not hopper.suits(H100, described(64, 64, 0))
    assert not hopper.suits(H100, described(64, 64, 64, pl.float64))
    assert not hopper.suits(cuda_target("sm_80"), described(64, 64, 64))
