"""Elementwise ops. As in PyTorch, 16-bit floats are computed in float32, and each op's result is rounded."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from pentad.graph.activations import Gelu, Relu, Sigmoid
from pentad.graph.elementwise import Cast, apply, astype, maximum, not_equal, sqrt, where
from pentad.graph.node import Node
from pentad.graph.piecewise import isinf, isnan
from pentad.graph.promotion import broadcast_shapes
from pentad.graph.sources import Input, Operand
from pentad.graph.views import broadcast_to
from pentad.ir.types import DType, Shape, accumulator, bool_
from pentad.torch.ops.table import Function, lowers
from pentad.torch.values import OUR_DTYPES, TORCH_DTYPES


def working(dtype: DType) -> DType:
    return accumulator(dtype) if dtype.is_float else dtype


def spread(x: Node, shape: Shape, dtype: DType) -> Node:
    """Broadcast first and converted then, a bias needs no kernel of its own, even under autocast."""
    if isinstance(x.op, Cast) and x.shape != shape and isinstance(x.inputs[0].op, Input):
        return astype(spread(x.inputs[0], shape, x.dtype), dtype)
    return astype(broadcast_to(x, shape), dtype)


def _in(dtype: DType, operands: Any) -> list[Any]:
    """Numbers stay numbers, unless there is nothing else."""
    shapes = [x.shape for x in operands if isinstance(x, Node)]
    shape = broadcast_shapes("An op", shapes)
    first, *rest = [spread(x, shape, dtype) if isinstance(x, Node) else x for x in operands]
    return [first if shapes else astype(first, dtype), *rest]


def arithmetic(names: str) -> Callable[[Function], Function]:
    """For a function that takes its operands in the type that they are computed in."""

    def enter(function: Function) -> Function:
        lowers(names)(lambda *operands, dtype: function(*_in(working(dtype), operands)))
        return function

    return enter


def _both(name: str) -> str:
    return f"{name}.Tensor {name}.Scalar"


_SAME_NAME = """
    acos acosh asin asinh atan atan2 atanh ceil cos cosh erf exp expm1 floor hypot log log10 log1p log2 maximum
    minimum round sin sinh sqrt tan tanh trunc
"""
_RENAMED = {
    "neg": "negative",
    "bitwise_not": "bitwise_invert",
    _both("mul"): "multiply",
    f"{_both('div')} {_both('true_divide')}": "divide",
    _both("copysign"): "copysign",
    f"{_both('remainder')} remainder.Scalar_Tensor": "remainder",
    "pow.Tensor_Tensor pow.Scalar": "pow",
    **{f"{_both(name)} {name}.Scalar_Tensor": name for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    f"{_both('__lshift__')} bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": "bitwise_left_shift",
    f"{_both('__rshift__')} bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": "bitwise_right_shift",
}
for _theirs, _ours in ({name: name for name in _SAME_NAME.split()} | _RENAMED).items():
    arithmetic(_theirs)(functools.partial(apply, _ours))

arithmetic("reciprocal")(lambda x: 1 / x)
arithmetic("rsqrt")(lambda x: 1 / sqrt(x))
arithmetic("exp2")(lambda x: 2.0**x)
arithmetic("sigmoid")(Sigmoid())
arithmetic("sign")(lambda x: x if x.dtype is bool_ else astype(x > 0, x.dtype) - astype(x < 0, x.dtype))
for _name, _extreme in (("fmax", "maximum"), ("fmin", "minimum")):
    arithmetic(_name)(lambda a, b, name=_extreme: where(isnan(a), b, where(isnan(b), a, apply(name, a, b))))
lowers("nextafter")(lambda a, b, *, dtype: apply("nextafter", *_in(dtype, (a, b))))
lowers("abs")(abs)
lowers("relu")(Relu())
lowers("gelu")(lambda x, *, approximate: Gelu(approximate == "tanh")(x))


def _scaled(x: Operand, alpha: Any) -> Any:
    return x if alpha == 1 else x * alpha


def _with_alpha(name: str) -> Callable[..., Node]:
    def function(a: Operand, b: Operand, scale: float = 1, *, alpha: float = 1, dtype: DType) -> Node:
        """The overload for a number takes alpha by position."""
        a, b = _in(working(dtype), (a, b))
        return apply(name, a, _scaled(b, alpha * scale))

    return function


lowers(_both("add"))(_with_alpha("add"))
lowers(_both("sub"))(_with_alpha("subtract"))


@arithmetic("pow.Tensor_Scalar")
def power(x: Node, exponent: float) -> Node:
    """PyTorch's own special cases, which are also far cheaper."""
    if x.dtype.is_float and exponent in (0.5, -0.5, -1, -2):
        root = sqrt(x) if abs(exponent) == 0.5 else x**-exponent
        return root if exponent > 0 else 1 / root
    return x**exponent


@arithmetic(_both("fmod"))
def fmod(a: Operand, b: Any) -> Node:
    """It has the sign of `a`. Between magnitudes, the two kinds of remainder agree."""
    assert isinstance(a, Node)
    if a.dtype.is_float:
        return apply("copysign", abs(a) % abs(b), a)
    rest = a % b
    return where(not_equal(rest, 0) & not_equal(a < 0, b < 0), rest - b, rest)


def _floored(a: Node, b: Node) -> Node:
    """At infinities `//` follows the array API, and PyTorch follows Python."""
    quotient = where(isinf(b) & (a * b < 0), -1, a // b)
    return where(isinf(a) & not_equal(b, 0), math.nan, quotient)


@lowers("div.Tensor_mode div.Scalar_mode")
def divide(a: Any, b: Any, *, rounding_mode: str | None, dtype: DType) -> Node:
    a, b = _in(working(dtype), (a, b))
    if rounding_mode == "trunc":
        return apply("trunc", a / b) if dtype.is_float else (a - fmod(astype(a, dtype), b)) // b
    if rounding_mode == "floor":
        return _floored(astype(a, working(dtype)), astype(b, working(dtype))) if dtype.is_float else a // b
    return a / b


@arithmetic("clamp clamp.Tensor")
def clamp(x: Node, low: Operand | None, high: Operand | None) -> Node:
    x = x if low is None else maximum(x, low)
    return x if high is None else apply("minimum", x, high)


lowers("where.self")(lambda condition, a, b, *, dtype: where(condition, astype(a, dtype), astype(b, dtype)))


@lowers("masked_fill.Scalar")
def masked_fill(x: Node, mask: Node, value: float) -> Node:
    return where(mask, astype(value, x.dtype), x)


# Ops that give bools


def _common(*operands: Operand) -> DType:
    """PyTorch's promotion, in which a tensor without axes counts for less than one with."""
    stand_ins = (
        torch.empty((1,) * bool(x.ndim), dtype=TORCH_DTYPES[x.dtype], device="meta") if isinstance(x, Node) else x
        for x in operands
    )
    return OUR_DTYPES[torch.result_type(*stand_ins)]


def _comparison(name: str, swapped: bool) -> Callable[..., Node]:
    def compare(a: Operand, b: Operand) -> Node:
        dtype = _common(a, b)
        return apply(name, *(astype(x, dtype) for x in ((b, a) if swapped else (a, b))))

    return compare


_COMPARISONS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "less", "ge": "less_equal"}
for _theirs, _ours in _COMPARISONS.items():
    lowers(_both(_theirs))(_comparison(_ours, swapped=_theirs.startswith("g")))
for _name in ("and", "or", "xor"):
    arithmetic(f"logical_{_name}")(functools.partial(apply, f"bitwise_{_name}"))

arithmetic("logical_not")(lambda x: ~x)
lowers("isnan")(isnan)
lowers("isinf")(isinf)
lowers("signbit")(lambda x: apply("signbit", x) if x.dtype.is_float else x < 0)
