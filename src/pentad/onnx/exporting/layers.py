"""Rules for the layers of networks, in the forms that quantizers and runtimes look for.

In a graph, a bias or a norm's weights are plain arithmetic after the op. The later rules here join them up again.
"""

import math
from typing import Any

from pentad.graph.attention import Attention
from pentad.graph.convolution import Conv, ConvInputGradient
from pentad.graph.elementwise import Add, Divide, Multiply, Negative
from pentad.graph.neural import LogSoftmax, Softmax
from pentad.graph.node import Node
from pentad.graph.normalization import Standardize
from pentad.graph.pooling import MaxPool, SumPool
from pentad.graph.products import MatMul
from pentad.graph.reductions import Reduce
from pentad.graph.smooth import Smooth
from pentad.graph.sources import Constant
from pentad.graph.template import ChosenProduct
from pentad.graph.views import Broadcast, Permute, Reshape, Slice
from pentad.ir.types import accumulator, bool_
from pentad.library.conv import Windows
from pentad.onnx.exporting.arrays import before
from pentad.onnx.exporting.builder import Builder, rule
from pentad.onnx.exporting.formulas import Formula, same
from pentad.onnx.exporting.pointwise import computing_dtype
from pentad.onnx.exporting.tracing import Weight
from pentad.onnx.graph import HostArray


def _number(node: Node) -> Any:
    op = before(node, Broadcast, Reshape).op
    return op.value if isinstance(op, Constant) else None


def _along(node: Node, axis: int) -> Node | None:
    """The vector that the node repeats, if it lies along that axis."""
    spread = before(node, Broadcast)
    shape, vector = (1,) * (node.ndim - spread.ndim) + spread.shape, before(spread, Reshape)
    wanted = [size if i == axis else 1 for i, size in enumerate(node.shape)]
    return vector if 0 <= axis < node.ndim and vector.shape == (node.shape[axis],) and same(shape, wanted) else None


def _peeled(b: Builder, node: Node, kind: type, axis: int) -> tuple[Node, Node | None]:
    """x and the vector, if the node is x plus or times a vector, and nothing else reads x."""
    if isinstance(node.op, kind) and b.readers[node.inputs[0]] == 1 and (vector := _along(node.inputs[1], axis)):
        return node.inputs[0], vector
    return node, None


def _stored(b: Builder, node: Node) -> str:
    """A view of a weight as an initializer of its own, since a quantizer does not look through views."""
    views, x = list[Any](), node
    while isinstance(x.op, Permute | Slice) and not any(isinstance(n, Formula) for n in _bounds(x.op)):
        views.insert(0, x.op)
        x = x.inputs[0]
    if not (views and isinstance(weight := x.op, Weight)):
        return b.value(node)

    def elements() -> HostArray:
        array = b.shared.weights[weight.name].numpy()
        for op in views:
            if isinstance(op, Permute):
                array = array.transpose(op.order)
            else:
                array = array[tuple(slice(start, None, step) for start, step in zip(op.starts, op.steps, strict=True))]
                array = array[tuple(map(slice, op.shape))]
        return array

    suffix = "".join(".T" if isinstance(op, Permute) else ".part" for op in views)
    return b.shared.initializer((weight, *views), weight.name + suffix, elements)


def _bounds(op: Permute | Slice) -> tuple[Any, ...]:
    return op.starts + op.shape if isinstance(op, Slice) else ()


def _product(b: Builder, node: Node, bias: Node | None = None) -> str:
    x, weight = node.inputs
    if not x.dtype.is_float or x.dtype is not node.dtype:
        dtype = computing_dtype(node.dtype)
        return b.cast(b.op("MatMul", *(b.cast(b.value(y), y.dtype, dtype) for y in node.inputs)), dtype, node.dtype)
    is_turned = node.ndim == 2 and isinstance(weight.op, Permute)
    if not (is_turned or bias):
        return b.op("MatMul", b.value(x), _stored(b, weight))
    inputs = [weight.inputs[0] if is_turned else weight, *filter(None, [bias])]
    return b.op("Gemm", b.value(x), *(_stored(b, y) for y in inputs), transB=int(is_turned))


@rule(MatMul, ChosenProduct)
def _matmul(b: Builder, node: Node, op: MatMul) -> str | None:
    return None if isinstance(op, ChosenProduct) and (op.epilogue or op.dtype) else _product(b, node)


def _attributes(windows: Windows) -> dict[str, Any]:
    taps, strides, padding, dilations = windows.taps, windows.stride, windows.padding, windows.dilation
    return {"kernel_shape": taps, "strides": strides, "pads": padding * 2, "dilations": dilations}


@rule(Conv, ConvInputGradient)
def _conv(b: Builder, node: Node, op: Conv | ConvInputGradient, bias: Node | None = None) -> str | None:
    inputs = b.value(node.inputs[0]), *(_stored(b, x) for x in (node.inputs[1], bias) if x)
    if isinstance(op, Conv):
        return b.op("Conv", *inputs, group=op.groups, **_attributes(op.windows))
    windows, extras = op.conv.windows, []
    settings = windows.taps, windows.stride, windows.padding, windows.dilation
    for new, n, k, s, p, d in zip(node.shape[2:], node.inputs[0].shape[2:], *settings, strict=True):
        extras += [e for e in range(s) if same([new], [(n - 1) * s - 2 * p + d * (k - 1) + e + 1])]
    if len(extras) != node.ndim - 2:
        return None
    return b.op("ConvTranspose", *inputs, group=op.conv.groups, output_padding=extras, **_attributes(windows))


@rule(MaxPool)
def _max_pool(b: Builder, node: Node, op: MaxPool) -> str | None:
    return None if op.choose else b.op("MaxPool", b.value(node.inputs[0]), **_attributes(op.windows))


def _average(b: Builder, node: Node, op: SumPool) -> str:
    return b.op("AveragePool", b.value(node.inputs[0]), count_include_pad=1, **_attributes(op.windows))


@rule(SumPool)
def _sum_pool(b: Builder, node: Node, op: SumPool) -> str | None:
    count = b.constant(math.prod(op.windows.taps), node.dtype)
    return None if node.inputs[1:] else b.op("Mul", _average(b, node, op), count)


@rule(Divide)
def _average_pool(b: Builder, node: Node, op: Divide) -> str | None:
    total, count = node.inputs
    fits = isinstance(total.op, SumPool) and not total.inputs[1:] and _number(count) == math.prod(total.op.windows.taps)
    return _average(b, total, total.op) if fits else None  # type: ignore[arg-type]


def _as_mean(node: Node) -> tuple[Node, tuple[int, ...]] | None:
    """What the node is the mean of, and over which axes."""
    if isinstance(node.op, Divide) and isinstance(op := node.inputs[0].op, Reduce) and op.combine == "add":
        x, count = node.inputs[0].inputs[0], _number(node.inputs[1])
        return (x, op.axes) if same([count], [math.prod(x.shape[i] for i in op.axes)]) else None
    if isinstance(node.op, Reshape) and (found := _as_mean(node.inputs[0])) and len(found[1]) == 1:
        # An adaptive pool takes an axis at a time, which it cuts into bins. Here there is one bin.
        bins, axis = found[0], found[1][0] - 1
        x = bins.inputs[0] if isinstance(bins.op, Reshape) and axis >= 0 else bins
        one_bin = (*x.shape[:axis], 1, *x.shape[axis:])
        if same(bins.shape, one_bin) and same(node.shape, one_bin[: axis + 1] + one_bin[axis + 2 :]):
            x, axes = _as_mean(x) or (x, ())
            return x, tuple(sorted({axis, *axes}))
    return None


@rule(Divide, Reshape)
def _mean(b: Builder, node: Node, op: Divide | Reshape) -> str | None:
    if not (found := _as_mean(node)) or node.dtype.is_half:
        return None
    x, axes = found
    if x.ndim > 3 and axes == tuple(range(2, x.ndim)):
        return b.op("GlobalAveragePool", b.value(x))
    return b.op("ReduceMean", b.value(x), b.integers(axes))


def _softmax_of(b: Builder, x: str, node: Node, zero_if_masked: bool) -> str:
    result = b.op("Softmax", x, axis=-1)
    if not zero_if_masked:
        return result
    return b.op("Where", b.op("IsNaN", result), b.constant(0, accumulator(node.dtype)), result)


@rule(Softmax, LogSoftmax)
def _softmax(b: Builder, node: Node, op: Softmax | LogSoftmax) -> str:
    x = b.cast(b.value(node.inputs[0]), node.dtype, wide := accumulator(node.dtype))
    result = _softmax_of(b, x, node, op.zero_if_masked) if isinstance(op, Softmax) else b.op("LogSoftmax", x, axis=-1)
    return b.cast(result, wide, node.dtype)


@rule(Attention)
def _attention(b: Builder, node: Node, op: Attention) -> str | None:
    if op.drops:
        return None
    (q, k, v, *masks), wide = node.inputs, accumulator(node.dtype)
    source, order = (k.inputs[0], k.op.order) if isinstance(k.op, Permute) else (k, tuple(range(k.ndim)))
    keys = b.op("Transpose", b.value(source), perm=(*order[:-2], order[-1], order[-2]))
    scores = b.op("MatMul", b.cast(b.value(q), q.dtype, wide), b.cast(keys, k.dtype, wide))
    scores = b.op("Mul", scores, b.number(op.scale, wide))
    hidden, addend = b.constant(-math.inf, wide), b.constant(0, wide)
    for mask in masks:
        given = b.values[mask]
        addend = b.op("Where", given, addend, hidden) if mask.dtype is bool_ else b.cast(given, mask.dtype, wide)
    if op.causal:
        queries = b.op("Unsqueeze", b.count(q.shape[-2]), b.integers([1]))
        addend = b.op("Where", b.op("LessOrEqual", b.count(k.shape[-2]), queries), addend, hidden)
    weights = _softmax_of(b, b.op("Add", scores, addend) if masks or op.causal else scores, node, bool(masks))
    return b.op("MatMul", b.cast(weights, wide, v.dtype), b.value(v))


@rule(Standardize)
def _standardize(b: Builder, node: Node, op: Standardize) -> str:
    x, axes = b.value(node.inputs[0]), b.integers(op.axes)
    centred = b.op("Sub", x, b.op("ReduceMean", x, axes))
    variance = b.op("ReduceMean", b.op("Mul", centred, centred), axes)
    return b.op("Div", centred, b.op("Sqrt", b.op("Add", variance, b.constant(op.eps, node.dtype))))


@rule(Add)
def _with_bias(b: Builder, node: Node, op: Add) -> str | None:
    x, bias = _peeled(b, node, Add, 1)
    if bias and isinstance(x.op, Conv | ConvInputGradient):
        return _conv(b, x, x.op, bias)
    is_plain = type(x.op) is MatMul and x.ndim == 2 and x.dtype.is_float and x.dtype is x.inputs[0].dtype
    return _product(b, x, bias) if bias and is_plain else None


@rule(Add, Multiply)
def _layer_norm(b: Builder, node: Node, op: Add | Multiply) -> str | None:
    scaled, bias = _peeled(b, node, Add, node.ndim - 1)
    x, weight = _peeled(b, scaled, Multiply, node.ndim - 1)
    if not (weight and isinstance(x.op, Standardize) and x.op.axes == (node.ndim - 1,)):
        return None
    return b.op("LayerNormalization", *(b.value(y) for y in (x.inputs[0], weight, bias) if y), epsilon=float(x.op.eps))


@rule(Add, Multiply)
def _batch_norm(b: Builder, node: Node, op: Add | Multiply) -> str | None:
    """(x + -mean) × (1 / sqrt(variance + eps)) × weight + bias, where the last two may be missing."""
    scaled, bias = _peeled(b, node, Add, 1)
    standard, weight = _peeled(b, scaled, Multiply, 1)
    centred, scale = _peeled(b, standard, Multiply, 1)
    weight, scale = (weight, scale) if scale else (None, weight)
    if not (scale and isinstance(centred.op, Add) and (shift := _along(centred.inputs[1], 1))):
        return None
    if not (isinstance(shift.op, Negative) and isinstance(scale.op, Divide) and _number(scale.inputs[0]) == 1):
        return None
    if (root := scale.inputs[1]).op != Smooth("sqrt") or not isinstance(root.inputs[0].op, Add):
        return None
    variance, eps = root.inputs[0].inputs[0], _number(root.inputs[0].inputs[1])
    if not isinstance(eps, int | float) or isinstance(channels := node.shape[1], Formula):
        return None
    affine = (b.value(y) if y else b.constant([fill] * channels, node.dtype) for y, fill in ((weight, 1), (bias, 0)))
    statistics = b.value(shift.inputs[0]), b.value(variance)
    return b.op("BatchNormalization", b.value(centred.inputs[0]), *affine, *statistics, epsilon=float(eps))
