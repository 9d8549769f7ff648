"""Rewritings of one op on operands that are already rewritten. None of them changes a bit of any number.

So x + 0 stays for floats, since it turns -0 into 0, and x × 0 stays, since x may be infinite.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from pentad.graph.elementwise import Cast, WholePower
from pentad.graph.function import is_constant
from pentad.graph.markers import Move
from pentad.graph.node import Elementwise, Node, Op
from pentad.graph.sources import Constant, Input
from pentad.graph.views import Alias, Broadcast, Permute, Reshape, Slice, full
from pentad.ir.types import DType, float32, float64
from pentad.runtime import origin

# A device rounds these correctly, as Python does. Others, such as exp, are left to it.
_EXACT: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: a / b if b else None,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
}


def number(node: Node) -> Any:
    """The value of a node that is one known number, and otherwise None."""
    if not is_constant(node):
        return None
    while not isinstance(node.op, Constant):
        node = node.inputs[0]
    return node.dtype.convert(node.op.value)


def rewritten(op: Op, *inputs: Node) -> Node | None:
    """A simpler graph for the same values, if there is one."""
    if isinstance(op, Elementwise):
        return _folded(op, inputs) or _without_neutrals(op, *inputs) or _added_before_permuting(op, inputs)
    return _rearranged(op, inputs[0]) if inputs else None


def _rearranged(op: Op, x: Node) -> Node | None:
    inner = x.op
    if isinstance(op, Alias) or (isinstance(op, Move) and x.device is origin.current.device):
        return x
    if isinstance(op, Reshape | Broadcast) and op.shape == x.shape:
        return x
    if isinstance(op, Reshape | Broadcast) and type(inner) is type(op):
        return op(*x.inputs)
    if isinstance(op, Permute) and op.order == tuple(range(x.ndim)):
        return x
    if isinstance(op, Permute) and isinstance(inner, Permute):
        return Permute(tuple(inner.order[i] for i in op.order))(*x.inputs)
    if isinstance(inner, Cast) and _goes_before_cast(op, x.inputs[0]):
        return inner(op(*x.inputs))  # Then the conversion can join the kernel that uses it.
    if isinstance(op, Reshape | Permute | Slice) and x.ndim and (value := number(x)) is not None:
        return full(op.infer(x)[0], value, x.dtype)
    return None


def _goes_before_cast(op: Op, x: Node) -> bool:
    """Whether the view undoes another, or only gives a vector of the caller's more axes, as to a bias."""
    if isinstance(op, Reshape):
        return isinstance(x.op, Input) and x.ndim == 1 and x.size in op.shape
    return isinstance(op, Permute) and isinstance(x.op, Permute)


def _added_before_permuting(op: Elementwise, inputs: tuple[Node, ...]) -> Node | None:
    """Then the sum is the product's epilogue. The gradient of transposed weights that are used often is such a sum."""
    if op.label() != "add" or not isinstance(permute := inputs[0].op, Permute) or inputs[1].op != permute:
        return None
    a, b = (x.inputs[0] for x in inputs)
    return permute(op(a, b)) if "matmul" in (a.op.label(), b.op.label()) else None


def _converts_exactly(value: float, old: DType, new: DType) -> bool:
    """Whether Python, which goes by way of float64, rounds as a device does."""
    if old.is_float:
        return new.is_float and (old is not float64 or new is float32)
    return not new.is_float or abs(value) < 1 << 24


def _folded(op: Elementwise, inputs: tuple[Node, ...]) -> Node | None:
    if None in (values := list(map(number, inputs))):
        return None
    shape, dtype = op.infer(*inputs)
    if isinstance(op, Cast):
        value = values[0] if _converts_exactly(values[0], inputs[0].dtype, dtype) else None
    else:
        value = _EXACT[op.label()](*values) if op.label() in _EXACT else None
    return None if value is None else full(shape, dtype.convert(value), dtype)


def _adds_nothing(x: Node, sign: float) -> bool:
    return (value := number(x)) == 0 and (not x.dtype.is_float or math.copysign(1, value) == sign)


def _without_neutrals(op: Elementwise, a: Node, *others: Node) -> Node | None:
    name = op.label()
    if isinstance(op, WholePower) and op.exponent == 1:
        return a
    if name == "negative" == a.op.label():
        return a.inputs[0]
    if isinstance(op, Cast) and isinstance(a.op, Cast) and a.dtype is float32:  # To float32 and back loses nothing.
        return a.inputs[0] if op.dtype.is_half and a.inputs[0].dtype is op.dtype else None
    if name == "where" and (condition := number(a)) is not None:
        return others[0] if condition else others[1]
    if name == "divide" and number(others[0]) == 1:
        return a
    if name == "subtract" and _adds_nothing(others[0], 1):
        return a
    for x, y in ((a, *others), (*others, a)) if name in ("add", "multiply", "bitwise_or") else ():
        if number(y) == 1 if name == "multiply" else _adds_nothing(y, -1):
            return x
        if name == "multiply" and number(y) == -1:
            return -x
        if name == "add" and y.op.label() == "negative":
            return x - y.inputs[0]
    return None
