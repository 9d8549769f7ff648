"""`Group`: some ranks, and the collectives among them as functions of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import ArgumentError, DeviceError, DTypeError, ShapeError, TraceError
from pentad.graph.promotion import resolve_axis
from pentad.graph.views import checked_shape
from pentad.ir.types import DType, bool_, float32, tensor_dtype
from pentad.parallel.channel import Channel
from pentad.parallel.ops import Collective, Shift
from pentad.runtime import origin
from pentad.runtime.device import Device
from pentad.tensor import functions
from pentad.tensor.arguments import integer, integers, tensors
from pentad.tensor.creation import astype, zeros
from pentad.tensor.functions import moveaxis, reshape
from pentad.tensor.handle import Tensor
from pentad.tensor.staging import in_trace
from pentad.tensor.tokens import token_of
from pentad.tensor.trace import Trace, Traced, active

_TRANSPOSES = {"sum": "sum", "gather": "scatter_sum", "scatter_sum": "gather", "all_to_all": "all_to_all"}


class Group:
    """The ranks along one axis of a mesh, or all of them. Every member must make the same calls, in the same order.

    The collectives return new tensors. They work under `jit`, and have derivatives: those of the sum of all ranks'
    losses. `rank` is this one's place among its `size` members.
    """

    def __init__(self, device: Device, channel: Channel | None, token: Tensor | None = None) -> None:
        self._device, self._channel, self._token = device, channel, token
        self.rank: int = channel.rank if channel else 0
        self.size: int = channel.size if channel else 1

    def __repr__(self) -> str:
        return f"Group(rank={self.rank}, size={self.size})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Group:
        return self

    # Collectives

    def all_reduce(self, x: Tensor, /, op: str = "sum") -> Tensor:
        """The "sum", "mean", "max" or "min" of the ranks' tensors, element by element."""
        x = self._summable("all_reduce", x, op, ("sum", "mean", "max", "min"))
        text = f"all_reduce ({op})"
        if op in ("max", "min"):  # Neither MPI nor NCCL says what becomes of NaN.
            return getattr(functions, op)(self._collective(text, "gather", x), axis=0)
        return self._reduced(text, "sum", x, op)

    def all_gather(self, x: Tensor, /, axis: int = 0) -> Tensor:
        """The ranks' tensors, joined along `axis`."""
        x = self._operand("all_gather", x)
        axis = _axis("all_gather", axis, x)
        return joined(self._collective(f"all_gather (axis {axis})", "gather", x), axis)

    def reduce_scatter(self, x: Tensor, /, op: str = "sum", axis: int = 0) -> Tensor:
        """This rank's part, along `axis`, of the "sum" or "mean" of the ranks' tensors."""
        x = self._summable("reduce_scatter", x, op, ("sum", "mean"))
        axis = _axis("reduce_scatter", axis, x)
        parts = self._parts("reduce_scatter", x, axis)
        return self._reduced(f"reduce_scatter ({op}, axis {axis})", "scatter_sum", parts, op)

    def all_to_all(self, x: Tensor, /, split_axis: int = 0, concat_axis: int = 0) -> Tensor:
        """Each rank cuts its tensor along `split_axis`, and gets its part of them all, joined along `concat_axis`."""
        x = self._operand("all_to_all", x)
        split, concat = (_axis("all_to_all", axis, x) for axis in (split_axis, concat_axis))
        parts = self._parts("all_to_all", x, split)
        return joined(self._collective(f"all_to_all (axis {split} to {concat})", "all_to_all", parts), concat)

    def broadcast(self, x: Tensor, /, root: int = 0) -> Tensor:
        """The tensor of `root`. Those of the others give only the shape and the dtype."""
        root, x = self._member("broadcast", "root", root), self._operand("broadcast", x)
        return self._collective(f"broadcast (root {root})", "broadcast", x, "sum", root)

    def barrier(self) -> None:
        """Waits until every member is here, and its device has finished."""
        if active.trace:
            raise TraceError("A barrier cannot be under `jit` or `grad`. Put it between calls.")
        self._device.synchronize()
        if self._channel:
            self._channel.agree("barrier")

    # Between two ranks

    def send(self, x: Tensor, /, to: int) -> None:
        """Gives a tensor to the `recv` of another rank, and may wait for that. Under `grad`, it gets one back."""
        self._shift("send", self._operand("send", x), self._other("send", "to", to), None)

    def recv(self, shape: int | Sequence[int], source: int, *, dtype: DType | None = None) -> Tensor:
        """The tensor that another rank sends. It is float32 by default."""
        sizes = checked_shape("recv", integers("recv", "shape", shape))
        return self._shift(
            "recv", None, None, self._other("recv", "source", source), sizes, tensor_dtype(dtype or float32)
        )

    def send_recv(self, x: Tensor, /, to: int, source: int) -> Tensor:
        """`send` and `recv` at once, for one shape. In a ring, every rank's `send` alone would wait for the next."""
        x = self._operand("send_recv", x)
        ends = self._member("send_recv", "to", to), self._member("send_recv", "source", source)
        return self._shift("send_recv", x, *ends, x.shape, x.dtype) if self._channel else x.__copy__()

    # What they share

    def _operand(self, name: str, x: Any) -> Tensor:
        (x,) = tensors(name, x)
        if x.device is not self._device:
            raise DeviceError(f"{name} takes a tensor on the mesh's device, {self._device}, not on {x.device}.")
        return x

    def _summable(self, name: str, x: Any, op: str, allowed: Sequence[str]) -> Tensor:
        x = self._operand(name, x)
        if op not in allowed:
            raise ArgumentError(f"{name}: op is one of {', '.join(map(repr, allowed))}, not {op!r}.")
        if (op == "mean" and not x.dtype.part.is_float) or (op == "sum" and x.dtype is bool_):
            raise DTypeError(f"{name} takes no {op} of {x.dtype}. Convert with astype first.")
        return x

    def _member(self, name: str, what: str, rank: int) -> int:
        if not 0 <= (rank := integer(name, what, rank)) < self.size:
            raise ArgumentError(f"{name}: {what} is {rank}, but the group's ranks are 0 to {self.size - 1}.")
        return rank

    def _other(self, name: str, what: str, rank: int) -> int:
        if (rank := self._member(name, what, rank)) == self.rank:
            raise ArgumentError(f"{name}: {what} is {rank}, which is this rank itself.")
        return rank

    def _parts(self, name: str, x: Tensor, axis: int) -> Tensor:
        """One for each rank, along a new first axis."""
        if x.shape[axis] % self.size:
            raise ShapeError(f"{name} cannot share axis {axis} of the shape {x.shape} evenly among {self.size} ranks.")
        shape = (*x.shape[:axis], self.size, x.shape[axis] // self.size, *x.shape[axis + 1 :])
        return moveaxis(reshape(x, shape), axis, 0)

    def _reduced(self, text: str, kind: str, x: Tensor, op: str) -> Tensor:
        if op == "sum":
            return self._collective(text, kind, x)
        wide = astype(x, float32) if x.dtype.is_half else x  # The sum may overflow where the mean does not.
        total = self._collective(text if wide is x else f"{text} from {x.dtype}", kind, wide)
        return astype(total / self.size, x.dtype)

    def _collective(
        self, name: str, kind: str, x: Tensor, transpose: str | None = "", root: int | None = None
    ) -> Tensor:
        """By default, with the kind's own transpose."""
        if self._channel is None:
            return x[None] if kind == "gather" else x[0] if kind in ("scatter_sum", "pick") else x.__copy__()
        transpose = _TRANSPOSES[kind] if transpose == "" else transpose
        text = f"{name} of {x.dtype}{list(x.shape)}"
        return self._record(Collective(self._channel, kind, transpose, text, root).on, x)

    def _shift(self, name: str, x: Tensor | None, to: int | None, source: int | None, *received: Any) -> Tensor:
        assert self._channel
        if (trace := active.trace) and trace.stages and trace.differentiating:
            # Their gradients compute the body again, and would repeat a receive without the send that it waits for.
            raise TraceError(f"Under grad, {name} cannot be inside cond, while_loop, scan, vmap or checkpoint.")
        nothing = zeros((0,), device=self._device) if x is None else x
        return self._record(Shift(self._channel, to, source, *received).on, nothing)

    def _record(self, on: Callable[..., Any], x: Tensor) -> Tensor:
        token = token_of(self._device) if self._token is None else self._token

        def build(trace: Trace) -> Tensor:
            with origin.at(origin.caller(), trace.use(self._device)):
                result, following = on(trace.read(x), trace.read(token))
            trace.write(token, following)
            return Tensor(Traced(trace, result, self._device))

        return in_trace(build)

    def _values(self, text: str, value: Any) -> list[Any]:
        """Every member's value, now, even under `jit`. It must fit in JSON."""
        return self._channel.gather_values(text, value) if self._channel else [value]


def _axis(name: str, axis: int, x: Tensor) -> int:
    return resolve_axis(name, integer(name, "axis", axis), x.shape)


def joined(parts: Tensor, axis: int) -> Tensor:
    """The slices along the first axis, end to end along their own `axis`."""
    count, *shape = parts.shape
    shape[axis] *= count
    return reshape(moveaxis(parts, 0, axis), tuple(shape))
