"""Operators, elementwise functions and casts, in every dtype, against NumPy."""

import math
import operator

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.ir.types import DTYPES
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.kernels import launch, traced
from support.ptxas import assemble
from support.samples import apply_each

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FLOATS = [dtype for dtype in DTYPES.values() if dtype.is_float]


def operators(names):
    return {name: (getattr(operator, name),) * 2 for name in names.split()}


COMMON = operators("lt le gt ge eq ne") | {
    "minimum": (pl.minimum, np.minimum),
    "maximum": (pl.maximum, np.maximum),
    "where": (lambda a, b: pl.where(a, b, a), lambda a, b: np.where(a != 0, b, a)),
}
ON_NUMBERS = operators("add sub mul") | {"neg": (lambda a, b: -a,) * 2, "abs": (lambda a, b: abs(a),) * 2}
ON_BITS = operators("and_ or_ xor") | {"invert": (lambda a, b: ~a,) * 2}
ON_INTEGERS = operators("floordiv mod lshift rshift") | {
    "// 8": (lambda a, b: a // 8,) * 2,
    "% 8": (lambda a, b: a % 8,) * 2,
    "// 7": (lambda a, b: a // 7,) * 2,
    "100 %": (lambda a, b: 100 % b,) * 2,
    "// 0": (lambda a, b: a // 0,) * 2,
    "<< 70": (lambda a, b: a << 70,) * 2,
    "** 5": (lambda a, b: a**5,) * 2,
    "cdiv": (lambda a, b: pl.cdiv(a, 100), lambda a, b: (-(-a.astype(object) // 100)).astype(a.dtype)),
}
ON_FLOATS = operators("truediv") | {
    name: (lambda a, b, name=name: getattr(pl, name)(a), lambda a, b, name=name: getattr(np, name)(a))
    for name in ("floor", "ceil", "sqrt")
}


def cases(dtype):
    if dtype is pl.bool:
        return COMMON | ON_BITS
    return COMMON | ON_NUMBERS | (ON_FLOATS if dtype.is_float else ON_BITS | ON_INTEGERS)


def samples(dtype, rng):
    if dtype.is_float:
        numbers = [0, -0.0, 1, -1, 0.5, -2.5, 65504, 1e-7, 1e-40, math.inf, -math.inf, math.nan]
        return np.array([*numbers, *rng.standard_normal(8) * 50]).astype(dtype.numpy)
    low, high = dtype.limits
    numbers = [0, 1, -1, 2, -2, 7, -7, dtype.bits - 1, dtype.bits, low, high, high - 1]
    return np.array([*map(dtype.convert, numbers), *rng.integers(low, high, 8, dtype.numpy, True)], dtype.numpy)


def evaluate(device, functions, wanted, *inputs):
    outs = [pt.asarray(np.zeros_like(x), device=device) for x in wanted]
    tensors = [pt.asarray(x, device=device) for x in inputs]
    apply_each[(pl.cdiv(len(inputs[0]), 16),)](functions, outs, tensors)
    return [out.numpy() for out in outs]


def assert_equal(found, wanted, name):
    wide = np.float64 if wanted.dtype.name == "bfloat16" else wanted.dtype
    np.testing.assert_array_equal(found.astype(wide), wanted.astype(wide), err_msg=name)


@pytest.mark.optimized
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_operators_give_numpys_results_on_every_pair_of_hard_values(device, rng, dtype):
    a, b = (x.ravel() for x in np.meshgrid(*[samples(dtype, rng)] * 2))
    ours, theirs = zip(*cases(dtype).values(), strict=True)
    wanted = [function(a, b) for function in theirs]
    for name, found, exact in zip(cases(dtype), evaluate(device, ours, wanted, a, b), wanted, strict=True):
        assert_equal(found, exact, name)


def casts():
    return [lambda x, to=to: x.to(to) for to in DTYPES.values()]


@pytest.mark.optimized
@pytest.mark.parametrize("source", DTYPES.values(), ids=str)
def test_every_cast_gives_numpys_result(device, rng, source):
    x = samples(source, rng)
    wide = x.astype(np.float64) if source.is_float else x
    wanted = [wide.astype(to.numpy) for to in DTYPES.values()]
    for to, found, exact in zip(DTYPES.values(), evaluate(device, casts(), wanted, x), wanted, strict=True):
        defined = ...
        if source.is_float and to.is_integer:
            defined = (np.trunc(wide) >= to.limits[0]) & (np.trunc(wide) <= to.limits[1])
        assert_equal(found[defined], exact[defined], to.name)


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", [pl.bool, pl.int8, pl.uint16, pl.int64, *FLOATS], ids=str)
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80"])
def test_every_operator_and_cast_assembles(architecture, dtype):
    functions = [ours for ours, _ in cases(dtype).values()] + [lambda a, b, cast=cast: cast(a) for cast in casts()]
    dtypes = [dtype] * len(cases(dtype)) + list(DTYPES.values())
    outs, inputs = [np.zeros(64, to.numpy) for to in dtypes], [np.zeros(64, dtype.numpy)] * 2
    target = cuda_target(architecture)
    ptx = to_ptx(traced(apply_each, target, functions, outs, inputs), target)
    assemble(ptx, architecture)
    assert ".approx" not in ptx and ".ftz" not in ptx and "div.full" not in ptx


MATH = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")}
MATH |= {"erf": np.vectorize(math.erf), "rsqrt": lambda x: x**-0.5}


@pytest.mark.parametrize("dtype", [*FLOATS, pl.int32], ids=str)
def test_math_functions_are_within_a_few_roundings(device, rng, dtype):
    x = rng.uniform(1, 9, 101).astype(dtype.numpy)
    result = dtype if dtype.is_float else pl.float32
    found = evaluate(device, [getattr(pl, name) for name in MATH], [x.astype(result.numpy)] * len(MATH), x)
    spacing = {pl.float16: 2**-10, pl.bfloat16: 2**-7, pl.float32: 2**-23, pl.float64: 2**-52}[result]
    for (name, exact), out in zip(MATH.items(), found, strict=True):
        np.testing.assert_allclose(out.astype(np.float64), exact(x.astype(np.float64)), 3 * spacing, err_msg=name)


@pytest.mark.optimized
def test_hard_arguments_of_functions(device):
    a, b = np.array([[1e10, 100, -2, -2, 0, 65536], [0, 0, 3, 0.5, 0, 0]], np.float32)
    functions = [lambda a, b: pl.sin(a), lambda a, b: pl.tanh(a), operator.pow, lambda a, b: a.to(pl.float16)]
    sin, tanh, power, half = evaluate(device, functions, [a] * 4, a, b)
    assert (sin[0], tanh[1], half[5]) == (pytest.approx(-0.487506, abs=1e-6), 1, math.inf)
    np.testing.assert_array_equal(power[2:5], [-8, math.nan, 1])


@pytest.mark.optimized
def test_only_fma_fuses_a_product_with_a_sum(device, rng):
    a, b = rng.standard_normal((2, 101), np.float32)
    functions = [lambda a, b, c: a * b + c, pl.fma]
    separate, fused = evaluate(device, functions, [a, a], a, b, -(a * b))
    assert not separate.any()
    rounding_errors = a.astype(np.float64) * b - a * b
    np.testing.assert_array_equal(fused, rounding_errors * pt.asarray(a).device.target.has("fma"))


@pytest.mark.parametrize("device", ["emulator"], indirect=True)
def test_a_simulated_fma_rounds_a_subnormal_once(device):
    """The product is just under half of a subnormal's last place, by less than float64 can show in the sum."""
    a, b = (np.full(3, (1 + sign * 2**-23) * 2**-75, np.float32) for sign in (1, -1))
    c = (np.arange(1, 4) + 2**22).astype(np.uint32).view(np.float32)
    np.testing.assert_array_equal(evaluate(device, [pl.fma], [a], a, b, c)[0], c)


def test_a_bitcast_keeps_the_bits(device, rng):
    x = samples(pl.float32, rng)
    (bits,) = evaluate(device, [lambda x: x.to(pl.int32, bitcast=True)], [x.view(np.int32)], x)
    np.testing.assert_array_equal(bits, x.view(np.int32))


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (pl.int8, pl.int32, pl.int32),
        (pl.int32, pl.uint32, pl.uint32),
        (pl.int64, pl.float16, pl.float16),
        (pl.float16, pl.bfloat16, pl.float32),
        (pl.bool, pl.bool, pl.int32),
        (pl.float16, 0.5, pl.float16),
        (pl.int8, 0.5, pl.float32),
        (pl.uint8, 255, pl.uint8),
        (pl.uint8, 256, pl.int32),
        (pl.int32, 2**31, pl.int64),
        (pl.uint32, -1, pl.int64),
    ],
    ids=str,
)
def test_types_meet_as_in_c(a, b, result):
    @pl.kernel
    def add():
        assert (pl.zeros((2,), a) + (b if isinstance(b, int | float) else pl.zeros((2,), b))).dtype is result

    add[1]()


def test_an_unsigned_value_is_above_a_negative_number(device):
    x = np.array([0, 2**31, 2**32 - 1], np.uint32)
    assert evaluate(device, [lambda x: x > -1], [x > 0], x)[0].all()


@pytest.mark.parametrize("dtype", [pl.float16, pl.float32, pl.float64], ids=str)
def test_a_float_argument_takes_the_type_that_it_meets(device, rng, dtype):
    @pl.kernel
    def scale(x, factor):
        pl.store(x, 0, pl.load(x, 0, (8,)) * (factor / 3))

    x = rng.standard_normal(8).astype(dtype.numpy)
    np.testing.assert_array_equal(launch(scale[1], device, x, 0.1)[0], x * (0.1 / 3))


def test_cdiv_sizes_a_grid_outside_kernels():
    assert [pl.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
