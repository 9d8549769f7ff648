"""Rules for elementwise ops. They leave broadcasting to ONNX."""

import functools
import math
from collections.abc import Callable
from typing import Any

from pentad.graph import activations, elementwise, piecewise, smooth
from pentad.graph.node import Node
from pentad.ir.types import DType, bool_, int32, int64
from pentad.onnx.exporting.builder import Builder, rule

# By the op's label. These are the same in ONNX for every kind of operand.
_ALIKE = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "where": "Where"}
_ALIKE |= {"maximum": "Max", "minimum": "Min", "less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"}
_ALIKE |= {name: name.title() for name in ("abs", "sign", "relu", "sigmoid", "softplus", "exp", "log", "sqrt", "erf")}
_ALIKE |= {name: name.title() for base in ("sin", "cos", "tan") for name in (base, f"a{base}", f"{base}h", f"a{base}h")}
_LOGICAL = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "bitwise_invert": "Not"}
_OF_FLOATS = {"pow": "Pow", "ceil": "Ceil", "floor": "Floor", "round": "Round"}


class _Spelling:
    """The ops that ONNX lacks, in those that it has. A method has the op's label as its name."""

    def __init__(self, builder: Builder, dtype: DType) -> None:
        self._builder, self._dtype = builder, dtype

    def op(self, kind: str, *operands: str | float, **attributes: Any) -> str:
        names = (x if isinstance(x, str) else self._builder.constant(x, self._dtype) for x in operands)
        return self._builder.op(kind, *names, **attributes)

    def not_equal(self, a: str, b: str | float) -> str:
        return self.op("Not", self.op("Equal", a, b))

    def whole_power(self, x: str, exponent: int) -> str:
        if exponent < 2:
            return x if exponent else self.op("Expand", 1, self.op("Shape", x))
        square = self.op("Mul", root := self.whole_power(x, exponent // 2), root)
        return self.op("Mul", square, x) if exponent % 2 else square

    def _truncated(self, a: str, b: str) -> tuple[str, str]:
        """The remainder of a division that rounds to zero, as ONNX's does, and whether rounding down would differ."""
        if self._dtype.is_float:
            rest = self.op("Mod", a, b, fmod=1)
        else:
            rest = self.op("Sub", a, self.op("Mul", self.op("Div", a, b), b))
        signs_differ = self.op("Xor", self.op("Less", rest, 0), self.op("Less", b, 0))
        return rest, self.op("And", self.not_equal(rest, 0), signs_differ)

    def remainder(self, a: str, b: str) -> str:
        if not self._dtype.is_float:
            return self.op("Mod", a, b)
        rest, is_off = self._truncated(a, b)
        return self.op("Where", is_off, self.op("Add", rest, b), rest)

    def floor_divide(self, a: str, b: str) -> str:
        (rest, is_off), quotient = self._truncated(a, b), self.op("Div", a, b)
        correction = self._builder.cast(is_off, bool_, self._dtype)
        if not self._dtype.is_float:
            return self.op("Sub", quotient, correction)
        whole = self.op("Sub", self.op("Round", self.op("Div", self.op("Sub", a, rest), b)), correction)
        is_finite = self.op("And", *(self.op("Less", self.op("Abs", x), math.inf) for x in (quotient, b)))
        return self.op("Where", is_finite, whole, quotient)

    def trunc(self, x: str) -> str:
        return self.op("Where", self.op("Less", x, 0), self.op("Ceil", x), self.op("Floor", x))

    def log2(self, x: str) -> str:
        return self.op("Div", self.op("Log", x), math.log(2))

    def log10(self, x: str) -> str:
        return self.op("Div", self.op("Log", x), math.log(10))

    def expm1(self, x: str) -> str:
        """Unlike exp(x) - 1, this does not cancel near 0."""
        return self.op("Mul", self.op("Tanh", self.op("Mul", x, 0.5)), self.op("Add", self.op("Exp", x), 1))

    def log1p(self, x: str) -> str:
        """The quotient undoes the rounding of 1 + x."""
        u = self.op("Add", x, 1)
        corrected = self.op("Mul", self.op("Log", u), self.op("Div", x, self.op("Sub", u, 1)))
        return self.op("Where", self.op("Or", self.op("Equal", u, 1), self.op("Equal", u, math.inf)), x, corrected)

    def logaddexp(self, a: str, b: str) -> str:
        gap = self.op("Where", self.op("Equal", a, b), 0, self.op("Abs", self.op("Sub", a, b)))
        return self.op("Add", self.op("Max", a, b), self.log1p(self.op("Exp", self.op("Neg", gap))))

    def hypot(self, a: str, b: str) -> str:
        large, small = (self.op(kind, self.op("Abs", a), self.op("Abs", b)) for kind in ("Max", "Min"))
        ratio = self.op("Where", self.op("Equal", large, small), 1, self.op("Div", small, large))
        return self.op("Mul", large, self.op("Sqrt", self.op("Add", self.op("Mul", ratio, ratio), 1)))

    def signbit(self, x: str) -> str:
        return self.op("Or", self.op("Less", x, 0), self.op("Less", self.op("Div", 1, x), 0))

    def copysign(self, size: str, sign: str) -> str:
        return self.op("Mul", self.op("Abs", size), self.op("Where", self.signbit(sign), -1, 1))

    def atan2(self, y: str, x: str) -> str:
        # Where the quotient would be 0 / 0 or inf / inf, the signs alone give it.
        is_even = self.op("Equal", self.op("Abs", y), self.op("Abs", x))
        ratio = self.op("Where", is_even, self.op("Abs", self.op("Sign", y)), self.op("Abs", self.op("Div", y, x)))
        angle = self.op("Atan", ratio)
        return self.copysign(self.op("Where", self.signbit(x), self.op("Sub", math.pi, angle), angle), y)


def computing_dtype(dtype: DType) -> DType:
    """Runtimes have few kernels for bools and small integers. Converting back wraps, as their own arithmetic does."""
    return dtype if dtype.is_float or dtype.itemsize == 8 or dtype is int32 else int64 if dtype.itemsize == 4 else int32


def operands(b: Builder, node: Node) -> list[str]:
    """As they are before broadcasting. The result is then as narrow as they all are."""
    shapes = [b.narrow.get(x, x.shape) for x in node.inputs]
    axes = range(-max(map(len, shapes)), 0)
    b.leave_narrow(node, [node.shape[i] if any(len(s) >= -i and s[i] != 1 for s in shapes) else 1 for i in axes])
    return [b.values[x] for x in node.inputs]


@rule(elementwise.Cast)
def _cast(b: Builder, node: Node, op: elementwise.Cast) -> str:
    return b.cast(operands(b, node)[0], node.inputs[0].dtype, op.dtype)


@rule(activations.Gelu)
def _gelu(b: Builder, node: Node, op: activations.Gelu) -> str:
    return b.op("Gelu", *operands(b, node), approximate="tanh" if op.approximate else "none")


def _function(spelling: _Spelling, op: Any, dtype: DType) -> Callable[..., str] | None:
    label = op.label()
    if isinstance(op, piecewise.Rounded) and not dtype.is_float:
        return lambda x: x
    if isinstance(op, elementwise.WholePower):
        return functools.partial(spelling.whole_power, exponent=op.exponent)
    if label in _LOGICAL:
        return functools.partial(spelling.op, "Bitwise" * (dtype is not bool_) + _LOGICAL[label])
    kind = _ALIKE.get(label) or (_OF_FLOATS.get(label) if dtype.is_float else None)
    return functools.partial(spelling.op, kind) if kind else getattr(spelling, label, None)


@rule(elementwise.Add, elementwise.Subtract, elementwise.Multiply, elementwise.Divide, elementwise.FloorDivide)
@rule(elementwise.Remainder, elementwise.Power, elementwise.WholePower, elementwise.Negative, elementwise.Abs)
@rule(elementwise.Maximum, elementwise.Minimum, elementwise.Where, elementwise.Discrete)
@rule(smooth.Smooth, smooth.Hypot, smooth.Atan2, smooth.Logaddexp, activations.Relu, activations.Sigmoid)
@rule(activations.Softplus, piecewise.Rounded, piecewise.Sign, piecewise.Signbit, piecewise.Copysign)
def _elementwise(b: Builder, node: Node, op: Any) -> str | None:
    own = node.inputs[-1].dtype
    dtype = own if op.label() in _LOGICAL else computing_dtype(own)
    if (function := _function(_Spelling(b, dtype), op, dtype)) is None:
        return None
    names, conditions = operands(b, node), int(isinstance(op, elementwise.Where))
    result = function(*names[:conditions], *(b.cast(x, own, dtype) for x in names[conditions:]))
    is_test = op.label() in ("less", "less_equal", "equal", "not_equal", "signbit")
    return result if is_test else b.cast(result, dtype, own)
