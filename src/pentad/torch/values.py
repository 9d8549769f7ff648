"""What an FX graph says of its values. Each node carries a fake tensor, whose sizes may be symbols."""

import operator
from typing import Any

import torch
from torch import fx

from pentad.ir.types import TENSOR_DTYPES, DType, Shape

OUR_DTYPES: dict[Any, DType] = {getattr(torch, name): dtype for name, dtype in TENSOR_DTYPES.items()}
TORCH_DTYPES: dict[DType, Any] = {ours: theirs for theirs, ours in OUR_DTYPES.items()}
_UNKNOWN_SIZE = 8  # Stands in for one that depends on the data.


def fake(call: fx.Node) -> Any:
    return call.meta.get("val")


def tensors_in(value: Any) -> list[Any]:
    return [x for x in (value if isinstance(value, tuple | list) else [value]) if isinstance(x, torch.Tensor)]


def example(number: Any) -> Any:
    """A value that a symbolic number may have. Unlike int(), this adds no guard."""
    if not isinstance(number, torch.SymInt | torch.SymBool | torch.SymFloat):
        return number
    if number.node.has_hint():
        return number.node.hint
    expression = number.node.expr
    return number.node.pytype(expression.xreplace(dict.fromkeys(expression.free_symbols, _UNKNOWN_SIZE)))


def example_shape(tensor: Any) -> Shape:
    return tuple(map(example, tensor.shape))


def memory_order(tensor: Any) -> tuple[int, ...]:
    """The axes from the slowest in memory to the fastest. Repeated axes keep their places."""
    strides = [example(stride) for stride in tensor.stride()]
    ranked = iter(sorted((axis for axis, stride in enumerate(strides) if stride), key=lambda axis: -strides[axis]))
    return tuple(next(ranked) if stride else axis for axis, stride in enumerate(strides))


def is_dense(tensor: Any) -> bool:
    """Whether its elements fill a range of memory, once each."""
    shape, step = example_shape(tensor), 1
    for axis in reversed(memory_order(tensor)):
        if shape[axis] != 1 and example(tensor.stride(axis)) != step:
            return False
        step *= shape[axis]
    return True


def writes(call: fx.Node) -> bool:
    return isinstance(call.target, torch._ops.OpOverload) and call.target._schema.is_mutable


def viewed(call: fx.Node) -> Any:
    """The node whose memory PyTorch gives to this one, or None if it gets its own."""
    if call.target is operator.getitem:
        return call.args[0] if viewed(call.args[0]) else None
    if not isinstance(call.target, torch._ops.OpOverload):
        return None
    shares = call.target.is_view or call.target in (torch.ops.aten._unsafe_view.default, torch.ops.aten.copy_.default)
    return call.args[0] if shares else None


def owner(call: fx.Node) -> fx.Node:
    """The node at the start of a chain of views."""
    while source := viewed(call):
        call = source
    return call
