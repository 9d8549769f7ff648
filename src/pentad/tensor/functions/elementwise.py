"""Functions of each element, or of each pair of elements after broadcasting."""

from collections.abc import Callable
from typing import Any, TypeVar

from pentad.errors import DTypeError
from pentad.graph import elementwise, piecewise, views
from pentad.graph.node import OPERATORS
from pentad.tensor.arguments import named, tensors
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.tree import map_leaves

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "stop_gradient",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]

Operand = Tensor | complex
Tree = TypeVar("Tree")


def _unary(name: str, meaning: str) -> Callable[[Tensor], Tensor]:
    def function(x: Tensor, /) -> Tensor:
        return apply(OPERATORS[name], tensors(name, x))

    return named(function, name, meaning)


def _binary(name: str, meaning: str) -> Callable[[Operand, Operand], Tensor]:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return apply(OPERATORS[name], (x1, x2))

    return named(function, name, meaning)


add = _binary("add", "x1 + x2.")
subtract = _binary("subtract", "x1 - x2.")
multiply = _binary("multiply", "x1 * x2.")
divide = _binary("divide", "x1 / x2.")
floor_divide = _binary("floor_divide", "x1 // x2: the quotient, rounded down.")
remainder = _binary("remainder", "x1 % x2, which has the sign of x2.")
negative = _unary("negative", "-x.")
positive = _unary("positive", "+x.")
square = _unary("square", "x * x.")
reciprocal = _unary("reciprocal", "1 / x.")
abs = _unary("abs", "Each element's absolute value.")
maximum = _binary("maximum", "The larger of each pair of elements, or NaN if either is.")
minimum = _binary("minimum", "The smaller of each pair of elements, or NaN if either is.")

equal = _binary("equal", "x1 == x2.")
not_equal = _binary("not_equal", "x1 != x2.")
less = _binary("less", "x1 < x2.")
less_equal = _binary("less_equal", "x1 <= x2.")
greater = _binary("greater", "x1 > x2.")
greater_equal = _binary("greater_equal", "x1 >= x2.")
isnan = _unary("isnan", "Whether each element, or either part of it, is NaN.")
isinf = _unary("isinf", "Whether each element, or either part of it, is infinite.")
isfinite = _unary("isfinite", "Whether each element is neither infinite nor NaN.")

logical_and = _binary("logical_and", "Whether both are true, or not zero.")
logical_or = _binary("logical_or", "Whether either is true, or not zero.")
logical_xor = _binary("logical_xor", "Whether just one is true, or not zero.")
logical_not = _unary("logical_not", "Whether each element is false, or zero.")
bitwise_and = _binary("bitwise_and", "x1 & x2.")
bitwise_or = _binary("bitwise_or", "x1 | x2.")
bitwise_xor = _binary("bitwise_xor", "x1 ^ x2.")
bitwise_invert = _unary("bitwise_invert", "~x.")
bitwise_left_shift = _binary("bitwise_left_shift", "x1 << x2.")
bitwise_right_shift = _binary("bitwise_right_shift", "x1 >> x2.")

floor = _unary("floor", "Each element rounded down.")
ceil = _unary("ceil", "Each element rounded up.")
trunc = _unary("trunc", "Each element rounded towards zero.")
round = _unary("round", "The nearest whole number to each element; of two, the even one.")
sign = _unary("sign", "-1, 0 or 1 for each element; for a complex one, x / abs(x).")
signbit = _unary("signbit", "Whether each element has its sign bit set, as -0.0 does.")
copysign = _binary("copysign", "The size of x1 with the sign of x2.")
nextafter = _binary("nextafter", "The float next to x1 in the direction of x2.")
real = _unary("real", "Each element's real part.")
imag = _unary("imag", "Each complex element's imaginary part.")
conj = _unary("conj", "Each element's complex conjugate.")

sqrt = _unary("sqrt", "Each element's square root.")
hypot = _binary("hypot", "sqrt(x1² + x2²), without overflow or underflow on the way.")
exp = _unary("exp", "e to the power of each element.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
log = _unary("log", "Each element's natural logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
log2 = _unary("log2", "Each element's logarithm to the base 2.")
log10 = _unary("log10", "Each element's logarithm to the base 10.")
logaddexp = _binary("logaddexp", "log(exp(x1) + exp(x2)), without overflow on the way.")
erf = _unary("erf", "The error function of each real element.")
sin = _unary("sin", "The sine of each element, in radians.")
cos = _unary("cos", "The cosine of each element, in radians.")
tan = _unary("tan", "The tangent of each element, in radians.")
asin = _unary("asin", "The inverse of `sin`.")
acos = _unary("acos", "The inverse of `cos`.")
atan = _unary("atan", "The inverse of `tan`.")
atan2 = _binary("atan2", "The angle from -π to π of the point whose height is x1, and whose x coordinate is x2.")
sinh = _unary("sinh", "Each element's hyperbolic sine.")
cosh = _unary("cosh", "Each element's hyperbolic cosine.")
tanh = _unary("tanh", "Each element's hyperbolic tangent.")
asinh = _unary("asinh", "The inverse of `sinh`.")
acosh = _unary("acosh", "The inverse of `cosh`.")
atanh = _unary("atanh", "The inverse of `tanh`.")


def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """x1 ** x2."""
    return x1**x2 if isinstance(x1, Tensor) else apply(OPERATORS["pow"], (x1, x2))


def _within(bound: Any, x: Tensor) -> Any:
    """A Python integer beyond the range of an integer tensor bounds it no more than that range's end."""
    if type(bound) is int and x.dtype.is_integer:
        return max(x.dtype.limits[0], min(bound, x.dtype.limits[1]))
    return bound


def clip(x: Tensor, /, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    """Each element brought into a range, or NaN if it or a bound is. Where the bounds cross, `max` wins."""
    (x,) = tensors("clip", x)
    if x.dtype.is_complex:
        raise DTypeError("clip is not defined for complex numbers.")
    return apply(piecewise.clip, (x, _within(min, x), _within(max, x)))


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """`x1` where `condition` holds, and `x2` elsewhere."""
    return apply(elementwise.where, (condition, x1, x2))


def stop_gradient(x: Tree, /) -> Tree:
    """`x`, as a constant for `grad`. It is a tensor, or tuples, lists and dictionaries of them."""
    return map_leaves(lambda leaf: None if leaf is None else _constant(leaf), x)


def _constant(x: Tensor) -> Tensor:
    return apply(views.stop_gradient, tensors("stop_gradient", x))
