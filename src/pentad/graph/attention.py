"""Attention: its definition in products and a softmax, and the fused ops that stand in for it."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

from pentad.errors import DTypeError, ShapeError
from pentad.graph.autodiff import gradients
from pentad.graph.elementwise import astype, where
from pentad.graph.neural import Softmax, along_axis
from pentad.graph.node import Composite, Elementwise, Gradients, Node, Result, Update, op
from pentad.graph.parts import Gathered, Part, created_by
from pentad.graph.products import MatMul, matmul
from pentad.graph.promotion import broadcast_shapes, require_float
from pentad.graph.reductions import sum_, widened
from pentad.graph.sources import Iota
from pentad.graph.views import Alias, broadcast_to, matrix_transpose, move_axis, reshape, stop_gradient
from pentad.ir.builder import Value
from pentad.ir.types import Shape, accumulator, bool_, int32
from pentad.library import attention as library
from pentad.library.attention import dropout
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import Scalar, View

NAME = "scaled_dot_product_attention"


def attention_weights(q: Node, k: Node, mask: Node | None, scale: float, causal: bool) -> Node:
    # The exponential turns a score's absolute error into a relative one, so scores never have 16 bits.
    scores = MatMul(wide=True)(q, matrix_transpose(k)) * scale
    if causal:
        scores = where(Iota((q.shape[-2], 1), int32)() >= Iota((k.shape[-2],), int32)(), scores, -math.inf)
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype is bool_ else scores + astype(mask, scores.dtype)
    return along_axis(scores, NAME, Softmax(zero_if_masked=mask is not None), -1)


@op
class DropoutLevel(Elementwise):
    """From a matrix's seed, a query and a key, the random number that the kernels compare with dropout's threshold."""

    def infer(self, seed: Node, query: Node, key: Node) -> Result:
        return seed.shape, int32

    def emit(self, seed: Value, query: Value, key: Value) -> Value:
        return dropout.level(seed, query, key)


def _dropped(weights: Node, seeds: Node, probability: float) -> Node:
    *batch, queries, keys = seeds.shape[:-2] + weights.shape[-2:]
    operands = seeds, Iota((queries, 1), int32)(), Iota((keys,), int32)()
    levels = DropoutLevel()(*(broadcast_to(x, (*batch, queries, keys)) for x in operands))
    return where(levels >= dropout.threshold(probability), weights * dropout.boost(probability), 0)


@op
class Attention(Composite):
    """softmax(q kᵀ × scale + mask) v. A bool mask says which keys a query may see.

    With a probability of `dropout`, the last input holds a seed for each matrix of weights, as (*batch, 1, 1).
    """

    scale: float
    causal: bool
    dropout: float = 0.0

    @property
    def drops(self) -> bool:
        return self.dropout > 0

    def define(self, q: Node, k: Node, v: Node, *more: Node) -> Node:
        mask = more[0] if len(more) > self.drops else None
        weights = attention_weights(q, k, mask, self.scale, self.causal)
        return matmul(astype(_dropped(weights, more[-1], self.dropout) if self.drops else weights, v.dtype), v)


@op
class _Fused(Update):
    """Takes q, k and v with the same batch axes, perhaps a mask and dropout's seeds, and then its own inputs.

    With `heads_inside`, results are stored as (batch, length, heads, width), which a linear layer takes as it is.
    """

    definition: Attention
    has_mask: bool
    heads_inside: bool = False
    has_parts = takes_strides = True

    def updated(self) -> Sequence[int]:
        return ()

    def outcomes(self, *inputs: Any) -> Sequence[Result]:
        """The shapes and dtypes of its results, with the length as the last axis but one."""
        raise NotImplementedError

    def created(self, *inputs: Node) -> Sequence[Result]:
        def stored(shape: Shape) -> Shape:
            return (shape[0], shape[-2], *shape[1:-2], shape[-1]) if self.heads_inside else shape

        return [(stored(shape), dtype) for shape, dtype in self.outcomes(*inputs)]

    def restored(self, x: Node) -> Node:
        return move_axis(x, 1, x.ndim - 2) if self.heads_inside else x

    def results(self, *inputs: Node) -> list[Node]:
        return [self.restored(x) for x in created_by(self, *inputs)]

    def sort(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        count = 3 + self.has_mask + self.definition.drops
        return inputs[:count], inputs[count:]

    def launches(self, target: Target, inputs: Sequence[View]) -> list[Launch]:
        (q, k, v, *masks), own = self.sort(inputs)
        if self.heads_inside:
            count, order = len(self.outcomes(*inputs)), (0, *range(2, q.ndim - 1), 1, q.ndim - 1)
            own = [*own[:-count], *(view.permute(order) for view in own[-count:])]
        definition, wide = self.definition, accumulator(q.dtype)
        mask = masks[0].broadcast_to((*q.shape[:-1], k.shape[-2])) if self.has_mask else None
        operands = library.Operands(q, k, v, mask, Scalar(wide, definition.scale), definition.causal)
        if definition.drops:
            seeds = masks[-1].broadcast_to((*q.shape[:-2], 1, 1))
            operands = operands._replace(dropout=dropout.Dropout.of(seeds, definition.dropout, wide))
        return self.kernels(target, operands, *own)

    def kernels(self, target: Target, operands: library.Operands, *own: View) -> list[Launch]:
        raise NotImplementedError

    def macs(self, node: Node) -> int:
        q, k, v = node.inputs[:3]
        queries, keys = q.shape[-2], k.shape[-2]
        rising = min(queries, keys) if self.definition.causal else 0
        seen = rising * (rising + 1) // 2 + (queries - rising) * keys
        return math.prod(q.shape[:-2]) * seen * self.multiply_adds(q.shape[-1], v.shape[-1])

    def multiply_adds(self, depth: int, width: int) -> int:
        """For each score."""
        raise NotImplementedError

    def by_definition(self, operands: Sequence[Node], gradient: Node) -> list[Node]:
        marked = [Alias()(x) for x in operands]
        return gradients(self.definition.define(*marked), gradient, marked)


@op
class FusedAttention(_Fused):
    """Gives the result, and each query's largest score with the logarithm of its softmax's denominator."""

    def outcomes(self, q: Node, k: Node, v: Node, *mask: Node) -> Sequence[Result]:
        return [((*q.shape[:-1], v.shape[-1]), q.dtype), ((*q.shape[:-1], 2), accumulator(q.dtype))]

    def kernels(self, target: Target, operands: library.Operands, *own: View) -> list[Launch]:
        return library.attend(target, operands, *own)

    def label(self) -> str:
        return "attention"

    def multiply_adds(self, depth: int, width: int) -> int:
        return depth + width

    def backward(self, node: Node, gradient: Gathered) -> Gradients:
        count = len(node.inputs)
        out, logs, g = map(self.restored, (Part(count)(node), Part(count + 1)(node), gradient[count]))
        shares = self.shares(node.inputs, out, logs, g)
        # A mask's gradient has the size of the scores. It is computed only if it is wanted.
        return [*shares, *(self.by_definition(node.inputs, g)[3:] if count > 3 else ())]

    def shares(self, operands: Sequence[Node], out: Node, logs: Node, g: Node) -> list[Node]:
        """The gradients of q, k and v, from the op's two results."""
        overlaps = sum_(widened(g) * widened(out), (-1,), True)
        inputs = (*operands, g, stop_gradient(logs), stop_gradient(overlaps))
        options = self.definition, self.has_mask, self.heads_inside
        return AttentionByQueries(*options).results(*inputs) + AttentionByKeys(*options).results(*inputs)


@op
class _Gradient(_Fused):
    """Its own inputs are the result's gradient, the logarithms and the overlaps."""

    positions: ClassVar[tuple[int, ...]]  # Of the operands whose gradients it gives.

    def outcomes(self, *inputs: Node) -> Sequence[Result]:
        return [(inputs[i].shape, inputs[i].dtype) for i in self.positions]

    def kernels(self, target: Target, operands: library.Operands, *own: View) -> list[Launch]:
        return library.gradients(target, operands, *own)

    def backward(self, node: Node, gradient: Gathered) -> Gradients:
        """Through the definition, which needs neither the logarithms nor the overlaps."""
        *operands, g = marked = [Alias()(x) for x in node.inputs[:-2]]
        first = self.by_definition(operands, g)
        seeds = {self.positions[i - len(node.inputs)]: self.restored(seed) for i, seed in gradient.items()}
        found = [gradients(first[position], seed, marked) for position, seed in seeds.items()]
        terms = zip(*found, strict=True)
        totals = [functools.reduce(operator.add, each) if each[0].dtype.is_float else None for each in terms]
        return [*totals, None, None]


@op
class AttentionByQueries(_Gradient):
    positions = (0,)

    def multiply_adds(self, depth: int, width: int) -> int:
        return 2 * depth + width


@op
class AttentionByKeys(_Gradient):
    positions = (1, 2)

    def multiply_adds(self, depth: int, width: int) -> int:
        return 2 * (depth + width)


def fits_kernels(q: Node, k: Node, v: Node) -> bool:
    return 0 not in (q.size, k.size, v.size) and max(q.shape[-1], v.shape[-1]) <= library.LARGEST_HEAD


def _grouped(q: Node, k: Node, v: Node, mask: Node | None, seeds: Node | None, *options: Any) -> Node:
    """Each head of keys and values serves a group of neighbouring heads of queries."""
    if min(q.ndim, k.ndim, v.ndim) < 3 or k.shape[-3] != v.shape[-3] or not k.shape[-3] or q.shape[-3] % k.shape[-3]:
        raise ShapeError(
            f"With enable_gqa, {NAME} needs a number of heads of keys and values that divides that of the queries, "
            f"not {q.shape}, {k.shape} and {v.shape}."
        )
    heads, groups = q.shape[-3], k.shape[-3]

    def regroup(x: Any) -> Any:
        if x is None or x.ndim < 3:
            return x
        pair = (groups, heads // groups) if x.shape[-3] == heads else (x.shape[-3], 1)
        return reshape(x, (*x.shape[:-3], *pair, *x.shape[-2:]))

    if mask is not None and mask.ndim > 2 and mask.shape[-3] not in (1, heads):
        raise ShapeError(f"{NAME} needs a mask for 1 or {heads} heads, not the shape {mask.shape}.")
    result = attention(*map(regroup, (q, k, v, mask, seeds)), *options)
    return reshape(result, (*result.shape[:-4], heads, *result.shape[-2:]))


def attention(
    q: Node,
    k: Node,
    v: Node,
    mask: Node | None,
    seeds: Node | None,
    causal: bool,
    scale: float | None,
    grouped: bool = False,
    probability: float = 0.0,
) -> Node:
    if grouped:
        return _grouped(q, k, v, mask, seeds, causal, scale, False, probability)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            f"{NAME} takes queries of (..., L, E), keys of (..., S, E) and values of (..., S, F), "
            f"not {q.shape}, {k.shape} and {v.shape}."
        )
    if not require_float(NAME, q).dtype is k.dtype is v.dtype:
        raise DTypeError(f"{NAME} takes one dtype, not {q.dtype}, {k.dtype} and {v.dtype}.")
    scores = (*broadcast_shapes(NAME, [x.shape[:-2] for x in (q, k, v)]), q.shape[-2], k.shape[-2])
    if mask is not None and mask.dtype.is_integer:
        raise DTypeError(f"{NAME} takes a mask of bools, or of floats to add, not of {mask.dtype}.")
    if mask is not None and broadcast_shapes(NAME, [mask.shape, scores]) != scores:
        raise ShapeError(f"{NAME} needs a mask that broadcasts to the scores' shape {scores}, not {mask.shape}.")
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    definition, more = Attention(scale, causal, probability), [x for x in (mask, seeds) if x is not None]
    if not fits_kernels(q, k, v):
        return definition(q, k, v, *more)
    operands = (broadcast_to(x, (*scores[:-2], *x.shape[-2:])) for x in (q, k, v))
    return FusedAttention(definition, mask is not None).results(*operands, *more)[0]
