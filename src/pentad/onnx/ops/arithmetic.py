"""Elementwise arithmetic, comparisons and casts."""

import functools
import math
from typing import Any

import numpy as np

import pentad as pt
from pentad.errors import ModelError
from pentad.graph import node as graph
from pentad.ir.builder import Value
from pentad.ir.types import DType, tensor_dtype
from pentad.onnx.elements import dtype_of
from pentad.onnx.graph import HostArray, Node
from pentad.onnx.registry import Either, namespace, op
from pentad.tensor.handle import Tensor, apply

# Those that the array API has under the same name, and then the others.
_SAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor Greater IsNaN Less Log Log1p
Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh Where"""
_FUNCTIONS = {name: name.lower() for name in _SAME.split()} | {
    "Neg": "negative",
    "Sub": "subtract",
    "Mul": "multiply",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    "BitwiseNot": "bitwise_invert",
}


def cast(x: Either, dtype: Any) -> Either:
    """`dtype` is NumPy's or ours."""
    xp, dtype = namespace(x), tensor_dtype(dtype)
    return np.asarray(x).astype(dtype.numpy) if xp is np else pt.astype(x, dtype)


def is_float(x: Either) -> bool:
    return tensor_dtype(x.dtype).is_float


def widened(x: Either) -> Either:
    """16-bit floats as float32, so that an op of several steps rounds once."""
    return cast(x, pt.float32) if is_float(x) and x.dtype.itemsize < 4 else x


def extremes(dtype: Any) -> tuple[Any, Any]:
    """The lowest and the highest of its values."""
    if (dtype := tensor_dtype(dtype)).is_integer:
        return pt.iinfo(dtype).min, pt.iinfo(dtype).max
    return (-math.inf, math.inf) if dtype.is_float else (False, True)


def _one_dtype(*operands: Either) -> None:
    if len(dtypes := dict.fromkeys(str(x.dtype) for x in operands)) > 1:
        raise ModelError(f"Its inputs must have one dtype, not {' and '.join(dtypes)}.")


@op(*_FUNCTIONS, shapes=True)
def function(node: Node, *operands: Either) -> Either:
    _one_dtype(*operands[node.op == "Where" :])
    return getattr(namespace(operands[0]), _FUNCTIONS[node.op])(*operands)


@op("Erf")
def erf(node: Node, x: Tensor) -> Tensor:
    return cast(pt.erf(x), x.dtype)


@op("Div", shapes=True)
def divide(node: Node, a: Either, b: Either) -> Either:
    """Integers round toward zero."""
    _one_dtype(a, b)
    return a / b if is_float(a) else (a - _truncated_remainder(a, b)) // b


def _truncated_remainder(a: Either, b: Either) -> Either:
    xp = namespace(a)
    if is_float(a):
        return xp.copysign(abs(a) % abs(b), a)
    rest = a % b
    return xp.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@op("Mod", shapes=True)
def modulo(node: Node, a: Either, b: Either) -> Either:
    _one_dtype(a, b)
    return _truncated_remainder(a, b) if node["fmod"] else a % b


@op("Pow", known=(1,), shapes=True)
def power(node: Node, base: Either, exponent: Either) -> Either:
    if namespace(base) is pt and isinstance(exponent, np.ndarray):
        if exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in (0, 1, 2, 3):
            return base ** int(exponent.item())  # Products.
        exponent = pt.asarray(exponent)
    if base.dtype == exponent.dtype:
        return base**exponent
    common = pt.float64 if is_float(base) or is_float(exponent) else pt.int64
    return cast(cast(base, common) ** cast(exponent, common), base.dtype)


@op("Max", "Min", "Sum", "Mean", shapes=True)
def of_many(node: Node, *operands: Either) -> Either:
    _one_dtype(*operands)
    xp = namespace(operands[0])
    if node.op in ("Max", "Min"):
        return functools.reduce(xp.maximum if node.op == "Max" else xp.minimum, operands)
    total = functools.reduce(xp.add, map(widened, operands))
    return cast(total / len(operands) if node.op == "Mean" else total, operands[0].dtype)


@op("Clip", were_attributes={"min": 1, "max": 2}, shapes=True)
def clip(node: Node, x: Either, low: Either = None, high: Either = None) -> Either:
    """Where the bounds cross, the upper one holds."""
    xp = namespace(x)
    x = x if low is None else xp.maximum(x, cast(low, x.dtype))
    return x if high is None else xp.minimum(x, cast(high, x.dtype))


@op("IsInf")
def is_infinite(node: Node, x: Tensor) -> Tensor:
    return ((x == pt.inf) & bool(node["detect_positive"])) | ((x == -pt.inf) & bool(node["detect_negative"]))


@op("BitShift")
def shift(node: Node, x: Tensor, count: Tensor) -> Tensor:
    return {"LEFT": pt.bitwise_left_shift, "RIGHT": pt.bitwise_right_shift}[node["direction"]](x, count)


@op("Cast", shapes=True)
def cast_to(node: Node, x: Either) -> Either:
    return cast(x, dtype_of(node["to"]))


@op("CastLike", like=(1,), shapes=True)
def cast_like(node: Node, x: Either, like: HostArray) -> Either:
    return cast(x, like.dtype)


@graph.op
class Reinterpret(graph.Elementwise):
    dtype: DType

    def infer(self, x: graph.Node) -> graph.Result:
        return x.shape, self.dtype

    def emit(self, x: Value) -> Value:
        return x.to(self.dtype, bitcast=True)


@op("BitCast")
def reinterpret(node: Node, x: Tensor) -> Tensor:
    if (dtype := dtype_of(node["to"])).itemsize != x.dtype.itemsize or dtype.is_complex or x.dtype.is_complex:
        raise ModelError(f"Reading the bits of {x.dtype} as {dtype} is not supported.")
    return cast(x, dtype) if dtype.itemsize == 1 else apply(Reinterpret(dtype), (x,))
