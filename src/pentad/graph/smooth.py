"""Transcendental functions and roots: one table of their kernel code and their derivatives."""

import math
from collections.abc import Callable
from typing import NamedTuple

from pentad import lang as pl
from pentad.graph.complex import Complex, parts
from pentad.graph.elementwise import apply, equal, exp, function, register, sqrt, where, widely
from pentad.graph.node import Elementwise, Node, Partials, op
from pentad.graph.sources import Operand
from pentad.ir.builder import Value
from pentad.ir.math import angles, complex_plane, floats, hyperbolic, logarithm, trigonometric


class _Function(NamedTuple):
    emit: Callable[[Value], Value]
    derivative: Callable[[Node, Node], Node]  # From x and the result y.


_FUNCTIONS = {
    "exp": _Function(pl.exp, lambda x, y: y),
    "expm1": _Function(pl.expm1, lambda x, y: exp(x)),
    "log": _Function(pl.log, lambda x, y: 1 / x),
    "log1p": _Function(pl.log1p, lambda x, y: 1 / (1 + x)),
    "log2": _Function(logarithm.log2, lambda x, y: math.log2(math.e) / x),
    "log10": _Function(logarithm.log10, lambda x, y: math.log10(math.e) / x),
    "sqrt": _Function(pl.sqrt, lambda x, y: 0.5 / y),
    "erf": _Function(pl.erf, lambda x, y: 2 / math.sqrt(math.pi) * exp(-x * x)),
    "sin": _Function(pl.sin, lambda x, y: apply("cos", x)),
    "cos": _Function(pl.cos, lambda x, y: -apply("sin", x)),
    "tan": _Function(trigonometric.tan, lambda x, y: 1 + y * y),
    "asin": _Function(angles.asin, lambda x, y: 1 / (sqrt(1 - x) * sqrt(1 + x))),
    "acos": _Function(angles.acos, lambda x, y: -1 / (sqrt(1 - x) * sqrt(1 + x))),
    "atan": _Function(angles.atan, lambda x, y: 1 / (1 + x * x)),
    "sinh": _Function(hyperbolic.sinh, lambda x, y: apply("cosh", x)),
    "cosh": _Function(hyperbolic.cosh, lambda x, y: apply("sinh", x)),
    "tanh": _Function(pl.tanh, lambda x, y: 1 - y * y),
    "asinh": _Function(hyperbolic.asinh, lambda x, y: 1 / (sqrt(1 + x * x) if x.dtype.is_complex else hypot(1, x))),
    "acosh": _Function(hyperbolic.acosh, lambda x, y: 1 / (sqrt(x - 1) * sqrt(x + 1))),
    "atanh": _Function(hyperbolic.atanh, lambda x, y: 1 / ((1 - x) * (1 + x))),
}


@op
class Smooth(Elementwise):
    name: str

    def label(self) -> str:
        return self.name

    def emit(self, x: Value) -> Value:
        return widely(_FUNCTIONS[self.name].emit, x)

    def derivative(self, x: Node, result: Node) -> Partials:
        return _FUNCTIONS[self.name].derivative(x, result)

    def of_complex(self, z: Node) -> Node:
        return _of_parts(self.name, *parts(z)) if self.name in complex_plane.FUNCTIONS else super().of_complex(z)


@op
class SmoothPart(Elementwise):
    """One part of a function of a + bi. The two fuse into one kernel, which computes what they share only once."""

    name: str
    imaginary: bool

    def label(self) -> str:
        return f"{self.name}_{'imag' if self.imaginary else 'real'}"

    def emit(self, a: Value, b: Value) -> Value:
        return complex_plane.FUNCTIONS[self.name](a, b)[self.imaginary]

    def derivative(self, a: Node, b: Node, result: Node) -> Partials:
        # By the equations of Cauchy and Riemann, the complex derivative holds all four partial ones.
        p, q = parts(_FUNCTIONS[self.name].derivative(Complex()(a, b), _of_parts(self.name, a, b)))
        return (q, p) if self.imaginary else (p, -q)


def _of_parts(name: str, a: Node, b: Node) -> Node:
    return Complex()(SmoothPart(name, False)(a, b), SmoothPart(name, True)(a, b))


for _name in _FUNCTIONS:
    register(_name, Smooth(_name), "float")


@function("hypot", "float")
class Hypot(Elementwise):
    def emit(self, a: Value, b: Value) -> Value:
        return widely(floats.hypot, a, b)

    def derivative(self, a: Node, b: Node, result: Node) -> Partials:
        length = where(equal(result, 0), 1, result)  # A slope of 0 at the origin, as `abs` has.
        return a / length, b / length


def hypot(a: Operand, b: Operand) -> Node:
    return apply("hypot", a, b)


@function("atan2", "float")
class Atan2(Elementwise):
    def emit(self, y: Value, x: Value) -> Value:
        return widely(angles.atan2, y, x)

    def derivative(self, y: Node, x: Node, result: Node) -> Partials:
        length = where(equal(y, 0) & equal(x, 0), 1, hypot(y, x))
        return x / length / length, -y / length / length


@function("logaddexp", "float")
class Logaddexp(Elementwise):
    def emit(self, a: Value, b: Value) -> Value:
        return widely(logarithm.logaddexp, a, b)

    def derivative(self, a: Node, b: Node, result: Node) -> Partials:
        # From the gap, because `a - result` has lost it when the operands are large.
        gap = where(equal(a, b) & equal(abs(a), math.inf), 0, a - b)
        return exp(-apply("logaddexp", 0, -gap)), exp(-apply("logaddexp", 0, gap))
