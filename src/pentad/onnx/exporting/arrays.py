"""Rules for sources, views, indexing, reductions, scans and sorts."""

import math
from collections.abc import Sequence
from typing import Any

from pentad.graph.indexing import Gather, Scatter
from pentad.graph.node import Node
from pentad.graph.ordering import ArgSort, Product, Scan
from pentad.graph.reductions import ArgExtreme, Reduce
from pentad.graph.searching import Search
from pentad.graph.sources import Constant, Iota
from pentad.graph.views import Broadcast, Concat, Permute, Reshape, SetSlice, Slice
from pentad.ir.types import DType, accumulator, bool_, int32, int64
from pentad.onnx.exporting.builder import Builder, rule
from pentad.onnx.exporting.formulas import Formula, same
from pentad.onnx.exporting.pointwise import computing_dtype
from pentad.onnx.exporting.tracing import Weight

_LOWEST, _HIGHEST = int64.limits


def before(node: Node, *kinds: type) -> Node:
    """What the node is made from by ops of these kinds alone."""
    while isinstance(node.op, kinds):
        node = node.inputs[0]
    return node


def reshaped(b: Builder, name: str, old: Sequence[Any], new: Sequence[Any]) -> str:
    """Where it can, it says 0 for a size that stays and -1 for the last unknown one, so that the shape is constant."""
    if 0 not in new and sum(isinstance(size, Formula) for size in new) > 1:
        short = [0 if isinstance(n, Formula) and same(old[i : i + 1], [n]) else n for i, n in enumerate(new)]
    else:
        short = list(new)
    if 0 not in new and sum(isinstance(size, Formula) for size in short) <= 1:
        return b.op("Reshape", name, b.integers([-1 if isinstance(size, Formula) else size for size in short]))
    return b.op("Reshape", name, b.integers(new), allowzero=1)


@rule(Weight)
def _weight(b: Builder, node: Node, op: Weight) -> str:
    return b.shared.initializer(op, op.name, b.shared.weights[op.name].numpy)


@rule(Constant)
def _constant(b: Builder, node: Node, op: Constant) -> str:
    return b.number(op.value, op.dtype)


def _positions(b: Builder, shape: Sequence[Any]) -> str:
    flat = b.count(count := math.prod(shape))
    return flat if len(shape) == 1 else reshaped(b, flat, [count], shape)


@rule(Iota)
def _iota(b: Builder, node: Node, op: Iota) -> str | None:
    if any(isinstance(x, int) and not _LOWEST <= x <= _HIGHEST for x in (op.start, op.step)):
        return None
    result = _positions(b, op.shape)
    result = result if op.step == 1 else b.op("Mul", result, b.number(op.step, int64))
    return b.cast(result if op.start == 0 else b.op("Add", result, b.number(op.start, int64)), int64, op.dtype)


@rule(Reshape)
def _reshape(b: Builder, node: Node, op: Reshape) -> str:
    return reshaped(b, b.value(node.inputs[0]), node.inputs[0].shape, node.shape)


@rule(Broadcast)
def _broadcast(b: Builder, node: Node, op: Broadcast) -> Any:
    b.leave_narrow(node, b.narrow.get(x := node.inputs[0], x.shape))
    return b.values[x]


@rule(Permute)
def _permute(b: Builder, node: Node, op: Permute) -> str:
    return b.op("Transpose", b.value(node.inputs[0]), perm=op.order)


def _sliced(b: Builder, name: str, whole: Sequence[Any], op: Slice) -> str:
    bounds = []
    for axis, (size, start, count, step) in enumerate(zip(whole, op.starts, op.shape, op.steps, strict=True)):
        if start == 0 and step == 1 and same([count], [size]):
            continue
        # A negative end counts from the axis's end, which is the only way to run backwards through element 0.
        end = start + count * step if step > 0 else start + (count - 1) * step - 1 - size
        bounds.append((start, _HIGHEST if same([end], [size]) else end, axis, step))
    return b.op("Slice", name, *map(b.integers, zip(*bounds, strict=True))) if bounds else name


@rule(Slice)
def _slice(b: Builder, node: Node, op: Slice) -> str:
    return _sliced(b, b.value(node.inputs[0]), node.inputs[0].shape, op)


@rule(SetSlice)
def _set_slice(b: Builder, node: Node, op: SetSlice) -> str:
    (x, part), where, flat = node.inputs, op.where, b.integers([-1])
    if not (fill := before(x, Broadcast, Reshape)).ndim and set(where.steps) == {1}:
        ends = [size - count - start for size, count, start in zip(x.shape, where.shape, where.starts, strict=True)]
        return b.op("Pad", b.value(part), b.integers([*where.starts, *ends]), b.value(fill))
    inputs = b.value(x), _sliced(b, _positions(b, x.shape), x.shape, where), b.value(part)
    result = b.op("ScatterElements", *(b.op("Reshape", each, flat) for each in inputs))
    return reshaped(b, result, [math.prod(x.shape)], x.shape)


@rule(Concat)
def _concat(b: Builder, node: Node, op: Concat) -> str:
    return b.op("Concat", *map(b.value, node.inputs), axis=op.axis)


def _indices(b: Builder, node: Node) -> str:
    return b.value(node) if node.dtype is int32 else b.cast(b.value(node), node.dtype, int64)


def _element_indices(b: Builder, indices: Node, columns: Any) -> str:
    column = b.op("Unsqueeze", _indices(b, indices), b.integers([2]))
    return column if columns == 1 else b.op("Expand", column, b.integers([1, 1, columns]))


@rule(Gather)
def _gather(b: Builder, node: Node, op: Gather) -> str:
    table, indices = node.inputs
    row = before(indices, Broadcast)
    if row.ndim == 2 and row.shape[0] == 1 and same(row.shape[1:], indices.shape[1:]):
        return b.op("Gather", b.value(table), b.op("Reshape", _indices(b, row), b.integers([-1])), axis=1)
    return b.op("GatherElements", b.value(table), _element_indices(b, indices, table.shape[2]), axis=1)


@rule(Reshape)
def _rows_of_table(b: Builder, node: Node, op: Reshape) -> str | None:
    """An embedding's Gather reads the weights themselves."""
    if not isinstance((rows := before(node, Reshape)).op, Gather) or rows.shape[0] != 1:
        return None
    table, indices = (before(x, Reshape) for x in rows.inputs)
    fits = same(table.shape[:1], rows.inputs[0].shape[1:2]) and same(node.shape, indices.shape + table.shape[1:])
    return b.op("Gather", b.value(table), _indices(b, indices)) if fits else None


@rule(Scatter)
def _scatter(b: Builder, node: Node, op: Scatter) -> str:
    table, indices, rows = node.inputs
    inputs = b.value(table), _element_indices(b, indices, table.shape[2]), b.value(rows)
    return b.op("ScatterElements", *inputs, axis=1, reduction="add" if op.add else "none")


def _wide(b: Builder, x: Node) -> tuple[str, DType]:
    dtype = accumulator(x.dtype) if x.dtype.is_float else computing_dtype(x.dtype)
    return b.cast(b.value(x), x.dtype, dtype), dtype


@rule(Reduce, Product)
def _reduce(b: Builder, node: Node, op: Reduce | Product) -> str:
    combine, axes = (op.combine, op.axes) if isinstance(op, Reduce) else ("mul", (1,))
    x, dtype = _wide(b, node.inputs[0])
    kind = {"add": "ReduceSum", "mul": "ReduceProd", "min": "ReduceMin", "max": "ReduceMax"}[combine]
    return b.cast(b.op(kind, x, b.integers(axes)), dtype, node.dtype)


@rule(ArgExtreme)
def _arg_extreme(b: Builder, node: Node, op: ArgExtreme) -> str:
    return b.op(f"Arg{op.combine.title()}", _wide(b, node.inputs[0])[0], axis=op.axis)


@rule(Scan)
def _running_sum(b: Builder, node: Node, op: Scan) -> str | None:
    x, dtype = _wide(b, node.inputs[0])
    return b.cast(b.op("CumSum", x, b.constant(1, int64)), dtype, node.dtype) if op.combine == "add" else None


@rule(ArgSort)
def _argsort(b: Builder, node: Node, op: ArgSort) -> str:
    return b.several(2, "TopK", _wide(b, node.inputs[0])[0], b.integers([op.kept]), largest=int(op.descending))[1]


@rule(Search)
def _search(b: Builder, node: Node, op: Search) -> str:
    """ONNX has no bisection, so it compares every pair."""
    rows, values = (b.op("Unsqueeze", _wide(b, x)[0], b.integers([i])) for i, x in enumerate(node.inputs, 1))
    earlier = b.cast(b.op("LessOrEqual" if op.after_equals else "Less", rows, values), bool_, int64)
    return b.op("ReduceSum", earlier, b.integers([2]), keepdims=0)
