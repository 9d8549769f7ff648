"""Collectives as ops of the graph.

Each is linear, so its derivative is its transpose, which is another collective. What is differentiated is then the sum
of all ranks' results. The layers of tensor parallelism count a value that all ranks hold only once, and name another
transpose for that.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pentad.errors import TraceError
from pentad.graph.batching.walk import Lanes, rule
from pentad.graph.complex import Complex, parts
from pentad.graph.elementwise import astype
from pentad.graph.node import Effect, Gradients, Node, Result, op
from pentad.graph.parts import Part
from pentad.graph.views import along, full, move_axis, reshape, stop_gradient, zeros_like
from pentad.ir.types import DType, Shape, accumulator, float32, int32
from pentad.parallel.channel import Channel, Transfer
from pentad.runtime.array import Array
from pentad.runtime.view import Form


class _Communication(Effect):
    def on(self, x: Node, token: Node) -> tuple[Node, Node]:
        """The result, and the next token."""
        node = self(x, token)
        return Part(0)(node), Part(1)(node)

    def _seeds(self, node: Node, gathered: Any) -> tuple[Node, Node]:
        shape, dtype = self.result(node.inputs[0])
        return gathered.get(0) or full(shape, 0, dtype), gathered.get(1) or zeros_like(node)


@op
class Collective(_Communication):
    """For n ranks, and an operand x of each:

    sum          the sum of all x
    gather       all x, along a new first axis
    scatter_sum  the sum of all x[rank]
    all_to_all   all x[rank], along the first axis
    broadcast    the root's x
    keep, pick   x and x[rank], without any traffic
    """

    channel: Channel
    kind: str
    transpose: str | None  # None if no gradient passes.
    text: str  # For errors. Ranks agree if theirs do.
    root: int | None = None

    def label(self) -> str:
        return {"sum": "all_reduce", "gather": "all_gather", "scatter_sum": "reduce_scatter"}.get(self.kind, self.kind)

    def result(self, x: Node) -> Result:
        if self.kind == "gather":
            return (self.channel.size, *x.shape), x.dtype
        return x.shape[self.kind in ("scatter_sum", "pick") :], x.dtype

    def on(self, x: Node, token: Node) -> tuple[Node, Node]:
        if x.dtype.is_complex:
            real, token = self.on(parts(x)[0], token)
            imaginary, token = self.on(parts(x)[1], token)
            return Complex()(real, imaginary), token
        wide = x.dtype
        if self.kind in ("sum", "scatter_sum") and x.dtype.itemsize < 4:
            wide = accumulator(x.dtype) if x.dtype.is_float else int32
        result, token = super().on(astype(x, wide), token)
        return astype(result if self.transpose else stop_gradient(result), x.dtype), token

    def in_private(self, x: Node) -> Node | None:
        if self.kind == "pick":
            return reshape(along(x, 0, slice(self.channel.rank, self.channel.rank + 1)), x.shape[1:])
        return x if self.kind == "keep" else None

    def start(self, x: Array, is_donated: bool) -> Callable[[], Array]:
        result = Form.dense(*self.result(x.form))  # type: ignore[arg-type]
        return self.channel.start(Transfer(self.kind, self.text, result, self.root), x, is_donated)

    def backward(self, node: Node, gathered: Any) -> Gradients:
        gradient, token = self._seeds(node, gathered)
        if self.transpose is None or not gradient.dtype.is_float:
            return [None, token]
        transpose = "sum" if self.kind == "broadcast" else self.kind
        share, token = Collective(self.channel, self.transpose, transpose, f"the gradient of {self.text}").on(
            gradient, token
        )
        return [None if self.root not in (None, self.channel.rank) else share, token]


@op
class Shift(_Communication):
    """Sends its operand `to` one rank, and receives its result from `source`. Either may be None."""

    channel: Channel
    to: int | None
    source: int | None
    shape: Shape = (0,)
    dtype: DType = float32

    def label(self) -> str:
        ends = (("a send to", self.to), ("a receive from", self.source))
        return " and ".join(f"{what} rank {self.channel.ranks[i]}" for what, i in ends if i is not None)

    def result(self, x: Node) -> Result:
        return self.shape, self.dtype

    def on(self, x: Node, token: Node) -> tuple[Node, Node]:
        if x.dtype.is_complex or self.dtype.is_complex:
            half = replace(self, dtype=self.dtype.part)
            real, token = half.on(parts(x)[0] if x.dtype.is_complex else x, token)
            imaginary, token = half.on(parts(x)[1] if x.dtype.is_complex else x, token)
            return Complex()(real, imaginary), token
        return super().on(x, token)

    def start(self, x: Array, is_donated: bool) -> Callable[[], Array]:
        result = Form.dense(self.shape, self.dtype)
        return self.channel.start(Transfer("shift", self.label(), result, self.source, self.to), x, is_donated)

    def backward(self, node: Node, gathered: Any) -> Gradients:
        x, (gradient, token) = node.inputs[0], self._seeds(node, gathered)
        to, source = self.source if self.dtype.is_float else None, self.to if x.dtype.is_float else None
        if to is None and source is None:
            return [None, token]
        back = Shift(self.channel, to, source, *(() if source is None else (x.shape, x.dtype)))
        share, token = back.on(gradient, token)
        return [None if source is None else share, token]


@rule.register
def _(self: Collective, lanes: Lanes) -> dict[int, Node]:
    x, token = lanes.inputs
    if lanes.flags[1]:
        raise TraceError("Under vmap, a collective is in a branch or a loop that only some slices run.")
    result, token = _Communication.on(self, move_axis(x, 0, x.ndim - 1), token)
    return {0: move_axis(result, result.ndim - 1, 0), 1: token}


@rule.register
def _(self: Shift, lanes: Lanes) -> dict[int, Node]:
    raise TraceError("vmap cannot map over what is sent. Send the whole batch outside it.")
