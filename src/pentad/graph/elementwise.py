"""Arithmetic, comparisons and conversions, each with its kernel code and its derivative.

`smooth` and `piecewise` add the other elementwise functions. `apply` reaches any of them by its name in the array API.
"""

import math
from collections.abc import Callable
from functools import partial

from pentad import lang as pl
from pentad.errors import DTypeError
from pentad.graph.complex import Complex, by_parts, parts
from pentad.graph.node import OPERATORS, Elementwise, Gradients, Node, Partials, Result, op
from pentad.graph.promotion import broadcast_shapes, floating, result_dtype
from pentad.graph.sources import Operand, scalar
from pentad.graph.views import broadcast_to
from pentad.ir.builder import Value
from pentad.ir.math import division
from pentad.ir.math.power import integer_pow
from pentad.ir.types import DType, accumulator, bool_, complex128, float64, uint64


@op
class Cast(Elementwise):
    dtype: DType

    def flops(self, node: Node) -> int:
        return 0

    def infer(self, x: Node) -> Result:
        return x.shape, self.dtype

    def emit(self, x: Value) -> Value:
        return x.to(self.dtype)

    def of_complex(self, z: Node) -> Node:
        if self.dtype is not bool_:
            raise DTypeError(f"{z.dtype} as {self.dtype} would lose its imaginary part. Use real, imag or abs.")
        return not_equal(z, 0)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [astype(gradient, node.inputs[0].dtype)]


@op
class RowMajorCopy(Elementwise):
    """Its result is stored row-major, whatever its operand's layout."""

    def emit(self, x: Value) -> Value:
        return x

    def flops(self, node: Node) -> int:
        return 0

    def label(self) -> str:
        return "copy"

    of_complex = by_parts


def astype(x: Operand, dtype: DType) -> Node:
    if not isinstance(x, Node):
        return scalar(x, dtype)
    if x.dtype is dtype:
        return x
    if dtype.is_complex:
        return make_complex(*(astype(y, dtype.part) for y in (parts(x) if x.dtype.is_complex else (x, 0))))
    return Cast(dtype)(x)


def _shapes(*operands: Operand) -> list[tuple[int, ...]]:
    return [x.shape if isinstance(x, Node) else () for x in operands]


def register(name: str, instance: Elementwise, kinds: str) -> None:
    """Offers an op as the function `name`, which promotes and broadcasts operands of these `kinds`."""

    def promoted(*operands: Operand) -> Node:
        dtype = floating(result_dtype(*operands)) if kinds == "float" else result_dtype(*operands)
        if dtype.part.kind not in kinds.split():
            raise DTypeError(f"{name} is not defined for {dtype}. Convert with astype first.")
        shape = broadcast_shapes(name, _shapes(*operands))
        return instance(*(broadcast_to(astype(x, dtype), shape) for x in operands))

    OPERATORS[name] = promoted


def function(name: str, kinds: str = "int uint float") -> Callable[[type[Elementwise]], type[Elementwise]]:
    def decorate(cls: type[Elementwise]) -> type[Elementwise]:
        register(name, op(cls)(), kinds)
        return cls

    return decorate


def apply(name: str, *operands: Operand) -> Node:
    return OPERATORS[name](*operands)


def widely(function: Callable[..., Value], *operands: Value) -> Value:
    """A function of `ir.math`, which knows no 16-bit floats."""
    return function(*(x.to(accumulator(x.dtype)) for x in operands))


ANY, BITS, INTEGERS = "bool int uint float", "bool int uint", "int uint"


@function("add", ANY)
class Add(Elementwise):
    def emit(self, a: Value, b: Value) -> Value:
        return a + b

    def derivative(self, a: Node, b: Node, result: Node) -> Partials:
        return 1, 1

    of_complex = by_parts


@function("subtract")
class Subtract(Elementwise):
    def emit(self, a: Value, b: Value) -> Value:
        return a - b

    def derivative(self, a: Node, b: Node, result: Node) -> Partials:
        return 1, -1

    of_complex = by_parts


@function("multiply", ANY)
class Multiply(Elementwise):
    def emit(self, a: Value, b: Value) -> Value:
        return a * b

    def derivative(self, a: Node, b: Node, result: Node) -> Partials:
        return b, a

    def of_complex(self, y: Node, z: Node) -> Node:
        (a, b), (c, d) = parts(y), parts(z)
        return Complex()(a * c - b * d, a * d + b * c)


@function("divide", "float")
class Divide(Elementwise):
    def emit(self, a: Value, b: Value) -> Value:
        return a / b

    def backward(self, node: Node, gradient: Node) -> Gradients:
        share = gradient / node.inputs[1]
        return [share, -share * node]

    def of_complex(self, y: Node, z: Node) -> Node:
        """Smith's way: by the ratio of the divisor's parts, so that no square overflows or vanishes."""
        (a, b), (c, d) = parts(y), parts(z)
        steep, zero = abs(c) < abs(d), equal(c, 0) & equal(d, 0)
        # Both are turned by -i if need be, so that the divisor's real part is the larger.
        a, b, c, d = (where(steep, *pair) for pair in ((b, a), (-a, b), (d, c), (-c, d)))
        ratio = d / c
        divisor = where(zero, 0, c + d * ratio)
        return Complex()(where(zero, a, a + b * ratio) / divisor, where(zero, b, b - a * ratio) / divisor)


def divide(a: Operand, b: Operand, of_floats: Callable[..., Node] = OPERATORS["divide"]) -> Node:
    return of_floats(a, b) if result_dtype(a, b).part.is_float else of_floats(astype(a, float64), astype(b, float64))


@function("floor_divide")
class FloorDivide(Elementwise):
    def emit(self, a: Value, b: Value) -> Value:
        return widely(division.floor_divide, a, b) if a.dtype.is_float else a // b


@function("remainder")
class Remainder(Elementwise):
    def emit(self, a: Value, b: Value) -> Value:
        return widely(division.remainder, a, b) if a.dtype.is_float else a % b

    def derivative(self, a: Node, b: Node, result: Node) -> Partials:
        return 1, -(a // b)


@function("pow")
class Power(Elementwise):
    def emit(self, a: Value, b: Value) -> Value:
        return a**b if a.dtype.is_float else integer_pow(a, b)

    def derivative(self, a: Node, b: Node, result: Node) -> Partials:
        # The guards give the limits at a zero exponent and at a zero base, where the formulas give NaN.
        return b * a ** where(equal(b, 0), 1, b - 1), result * log(where(equal(a, 0), 1, a))

    def of_complex(self, y: Node, z: Node) -> Node:
        # In double precision, because the product's absolute error becomes the result's relative one.
        has_no_log = equal(y, 0) | (equal(z, 0) & ~apply("isfinite", y))
        base, exponent = astype(where(has_no_log, 1, y), complex128), astype(z, complex128)
        of_zero = where(equal(z, 1), y, where(real(z) > 0, 0, astype(complex(math.nan, math.nan), y.dtype)))
        return where(equal(y, 0) & not_equal(z, 0), of_zero, astype(exp(exponent * log(base)), y.dtype))


@op
class WholePower(Elementwise):
    """An exponent that is known, so that `x ** 2` is one product."""

    exponent: int

    def emit(self, x: Value) -> Value:
        return x**self.exponent

    def derivative(self, x: Node, result: Node) -> Partials:
        return self.exponent * x ** (self.exponent - 1) if self.exponent else None

    def backward(self, node: Node, gradient: Node) -> Gradients:
        (x,) = node.inputs
        # The gradient is the first factor, since a square may overflow where that is 0, as in the tails of a GELU.
        return [gradient * x * x * 3] if self.exponent == 3 else super().backward(node, gradient)

    def of_complex(self, z: Node) -> Node:
        if self.exponent < 2:
            return z if self.exponent else broadcast_to(scalar(1, z.dtype), z.shape)
        root = WholePower(self.exponent // 2)(z)
        return root * root * z if self.exponent % 2 else root * root


def power(a: Operand, b: Operand, in_general: Callable[..., Node] = OPERATORS["pow"]) -> Node:
    dtype = result_dtype(a, b)
    if not isinstance(b, int | float) or dtype is bool_:
        return in_general(a, b)
    if dtype.is_complex and abs(b) < 1 << 16 and float(b).is_integer():
        return WholePower(int(abs(b)))(astype(a, dtype) if b >= 0 else 1 / astype(a, dtype))
    if dtype.is_integer and b < 0:
        raise DTypeError(f"A negative power of {dtype} is no integer. Convert with astype first.")
    return WholePower(int(b))(astype(a, dtype)) if dtype.is_integer or b in (0, 1, 2, 3) else in_general(a, b)


def positive(x: Node) -> Node:
    if x.dtype is bool_:
        raise DTypeError("positive is not defined for bool. Convert with astype first.")
    return x


@function("negative")
class Negative(Elementwise):
    def emit(self, x: Value) -> Value:
        return -x

    def derivative(self, x: Node, result: Node) -> Partials:
        return -1

    of_complex = by_parts


@function("abs", ANY)
class Abs(Elementwise):
    def emit(self, x: Value) -> Value:
        return abs(x)

    def derivative(self, x: Node, result: Node) -> Partials:
        return astype(x > 0, x.dtype) - astype(x < 0, x.dtype)

    def of_complex(self, z: Node) -> Node:
        return apply("hypot", *parts(z))


class _Extreme(Elementwise):
    def backward(self, node: Node, gradient: Node) -> Gradients:
        # As in PyTorch, a tie splits the gradient, and the loser gets 0 even of an infinite one.
        share = where(equal(*node.inputs), 0.5 * gradient, gradient)
        return [where((x < node) | (x > node), 0, share) for x in node.inputs]


@function("maximum", ANY)
class Maximum(_Extreme):
    def emit(self, a: Value, b: Value) -> Value:
        return pl.maximum(a, b)


@function("minimum", ANY)
class Minimum(_Extreme):
    def emit(self, a: Value, b: Value) -> Value:
        return pl.minimum(a, b)


@op
class Where(Elementwise):
    def flops(self, node: Node) -> int:
        return 0

    def infer(self, condition: Node, a: Node, b: Node) -> Result:
        return a.shape, a.dtype

    def emit(self, condition: Value, a: Value, b: Value) -> Value:
        return pl.where(condition, a, b)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        condition = node.inputs[0]
        return [None, where(condition, gradient, 0), where(condition, 0, gradient)]

    of_complex = by_parts


def where(condition: Operand, a: Operand, b: Operand) -> Node:
    dtype, shape = result_dtype(a, b), broadcast_shapes("where", _shapes(condition, a, b))
    return Where()(*(broadcast_to(x, shape) for x in (astype(condition, bool_), astype(a, dtype), astype(b, dtype))))


# Functions without a derivative: the kernel code, the kinds of operand, and whether the result is a bool.
_DISCRETE: dict[str, tuple[Callable[..., Value], str, bool]] = {
    "less": (lambda a, b: a < b, ANY, True),
    "less_equal": (lambda a, b: a <= b, ANY, True),
    "equal": (lambda a, b: a == b, ANY, True),
    "not_equal": (lambda a, b: a != b, ANY, True),
    "bitwise_and": (lambda a, b: a & b, BITS, False),
    "bitwise_or": (lambda a, b: a | b, BITS, False),
    "bitwise_xor": (lambda a, b: a ^ b, BITS, False),
    "bitwise_invert": (lambda x: ~x, BITS, False),
    "bitwise_left_shift": (lambda a, b: a << b, INTEGERS, False),
    "bitwise_right_shift": (lambda a, b: a >> b, INTEGERS, False),
}


@op
class Discrete(Elementwise):
    name: str

    def label(self) -> str:
        return self.name

    def infer(self, *inputs: Node) -> Result:
        return inputs[0].shape, bool_ if _DISCRETE[self.name][2] else inputs[0].dtype

    def emit(self, *operands: Value) -> Value:
        return _DISCRETE[self.name][0](*operands)

    def of_complex(self, *operands: Node) -> Node:
        if self.name not in ("equal", "not_equal"):
            return super().of_complex(*operands)
        first, second = (self(*pair) for pair in zip(*map(parts, operands), strict=True))
        return first & second if self.name == "equal" else first | second


for _name, _entry in _DISCRETE.items():
    register(_name, Discrete(_name), _entry[1])


def _exact(compare: Callable[..., Node]) -> Callable[..., Node]:
    """A signed integer meets a uint64 as float64, in which neighbours would compare equal."""

    def exact(a: Operand, b: Operand) -> Node:
        result = compare(a, b)
        integers = all(isinstance(x, Node) and x.dtype.is_integer for x in (a, b))
        if integers and result_dtype(a, b) is float64:
            has_negative = apply("less", a, 0) | apply("less", b, 0)
            return where(has_negative, result, compare(astype(a, uint64), astype(b, uint64)))
        return result

    return exact


OPERATORS.update({name: _exact(OPERATORS[name]) for name, entry in _DISCRETE.items() if entry[2]})
register("complex", Complex(), "float")
OPERATORS.update(divide=divide, pow=power, where=where, positive=positive)
OPERATORS.update(greater=lambda a, b: apply("less", b, a), greater_equal=lambda a, b: apply("less_equal", b, a))
OPERATORS.update(square=lambda x: x * x, reciprocal=lambda x: 1 / x)
exp, log, sqrt, tanh, erf = (partial(apply, name) for name in ("exp", "log", "sqrt", "tanh", "erf"))
equal, not_equal, maximum, make_complex = (OPERATORS[name] for name in ("equal", "not_equal", "maximum", "complex"))


def _logical(name: str, *operands: Operand) -> Node:
    return apply(name, *(astype(x, bool_) for x in operands))


OPERATORS.update({f"logical_{name}": partial(_logical, f"bitwise_{name}") for name in ("and", "or", "xor")})
OPERATORS.update(logical_not=partial(_logical, "bitwise_invert"))


def real(z: Node) -> Node:
    return parts(z)[0] if z.dtype.is_complex else z


def imag(z: Node) -> Node:
    if not z.dtype.is_complex:
        raise DTypeError(f"imag takes complex numbers, not {z.dtype}.")
    return parts(z)[1]


def conj(z: Node) -> Node:
    return Complex()(real(z), -imag(z)) if z.dtype.is_complex else z


OPERATORS.update(real=real, imag=imag, conj=conj)
