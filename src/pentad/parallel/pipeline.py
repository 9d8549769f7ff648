"""Pipeline parallelism, on the one-forward-one-backward schedule of PipeDream-Flush (Narayanan et al., 2021).

    stage 0   F0 F1 F2 .  .  B0 F3 B1 .  B2 .  B3
    stage 1      F0 F1 .  B0 F2 B1 F3 B2 .  B3
    stage 2         F0 B0 F1 B1 F2 B2 F3 B3

A stage first runs ahead by the number of stages after it, and then alternates. So it keeps the activations of at most
that many micro-batches and one, however many there are.
"""

import json
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.ir.types import DType, Shape, as_dtype
from pentad.nn.containers import Sequential
from pentad.nn.module import Module
from pentad.nn.shards import place, placement
from pentad.nn.tally import counted
from pentad.optim import GradScaler
from pentad.optim.gradients import widened
from pentad.optim.scaling import unscaled
from pentad.optim.state import checked_model
from pentad.parallel.batches import batch_size, rows
from pentad.parallel.guards import require_equal_counts
from pentad.parallel.mesh import Mesh, checked_mesh
from pentad.tensor import streams
from pentad.tensor.arguments import integer
from pentad.tensor.creation import astype, full, zeros
from pentad.tensor.functions import concat
from pentad.tensor.grad import vjp
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.mixed import autocast_dtype
from pentad.tensor.tree import leaves_of

Kind = tuple[Shape, DType]


class Pipeline:
    """Runs batches through the stages of a model, of which `stage` is this rank's.

    A stage passes one float tensor to the next. Its parameters keep the names that they have in the whole model. Those
    in `tied` are held by both the first and the last stage.
    """

    def __init__(self, stage: Module, mesh: Mesh, micro_batches: int, *, tied: Iterable[str] = ()) -> None:
        self._stage, self._group = checked_model("Pipeline", stage), checked_mesh("Pipeline", mesh).pipeline
        if (count := integer("Pipeline", "micro_batches", micro_batches)) < 1:
            raise ArgumentError(f"Pipeline: micro_batches is at least 1, not {count}.")
        self._count, self._device = count, mesh.device
        self._is_first, self._is_last = self._group.rank == 0, self._group.rank == self._group.size - 1
        self._kinds: dict[Any, Kind | None] = {}  # What the stage before sends, for each kind of batch.
        self._tied: list[str] = []
        if self._group.size > 1:
            self._join(mesh, [tied] if isinstance(tied, str) else list(tied))

    def _join(self, mesh: Mesh, given: list[str]) -> None:
        _adopt_first_names(self._stage)
        group, parameters = self._group, dict(self._stage.named_parameters())
        marked = [name for name, x in parameters.items() if placement(x).is_tied]
        stages = group._values(f"Pipeline of {self._count} micro-batches", [list(parameters), given + marked])
        tied, holders = sorted({name for _, names in stages for name in names}), dict[str, list[int]]()
        for number, (names, _) in enumerate(stages):
            for name in names:
                holders.setdefault(name, []).append(number)
        if wrong := [name for name in tied if holders.get(name) != [0, group.size - 1]]:
            raise ArgumentError(f"`{wrong[0]}` is tied, so the first and the last stage must have it, and no other.")
        if wrong := [name for name in holders if len(holders[name]) > 1 and name not in tied]:
            raise ArgumentError(
                f"The stages {holders[wrong[0]]} each have a `{wrong[0]}`. Give layers the names that they have in the "
                "whole model, as a slice of nn.Sequential does, or list a shared parameter in `tied`."
            )
        for name, parameter in parameters.items():
            place(parameter, mesh=mesh, is_tied=name in tied)
        self._tied = [name for name in tied if name in parameters]
        for name in self._tied:  # The two copies start out the same.
            if self._is_first:
                group.send(parameters[name], group.size - 1)
            else:
                parameters[name][...] = group.recv(parameters[name].shape, 0, dtype=parameters[name].dtype)

    def __call__(self, inputs: Any) -> Tensor | None:
        """The model's output on the last stage, and None on the others. Every stage is given the same inputs."""
        parts = self._micro_batches(inputs)
        links, outputs = _Links(self, parts[0]), []
        for part in parts:
            x = links.with_previous(None, True)
            with streams.alone(self._group.size > 1):
                outputs.append(y := self._stage(part if x is None else x))
            links.with_next(links.announced(y), False)
        return concat(outputs) if self._is_last else None

    def value_and_grad(
        self, loss: Callable[[Any, Any], Tensor], inputs: Any, targets: Any, *, scaler: GradScaler | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The mean of `loss(output, targets)` over the micro-batches, and this stage's gradients of it.

        Every stage is given the same inputs and targets, and gets the loss. A `scaler` acts as in its own method.
        """
        if not callable(loss) or not isinstance(scaler, GradScaler | None):
            raise ArgumentError("value_and_grad takes a loss function, inputs, targets, and perhaps a GradScaler.")
        parts = self._micro_batches((inputs, targets))
        links, pullbacks = _Links(self, parts[0][0]), deque[Any]()
        losses, totals = list[Tensor](), dict[str, Tensor]()
        counts = list[Any]()  # Of each micro-batch's labels.
        scale = scaler.scale_on(self._device) if scaler else None

        def forward(number: int, x: Tensor | None) -> Tensor | None:
            def run(stage: Module, x: Tensor | None) -> Tensor:
                y = stage(parts[number][0] if x is None else x)
                return _checked_loss(loss(y, parts[number][1])) if self._is_last else y

            with streams.alone(self._group.size > 1), counted(self._count > 1) as own:
                y, pullback = vjp(run, self._stage, x)
            counts.extend([sum(own)] if own else [])
            pullbacks.append(pullback)
            losses.extend([y] * self._is_last)
            return links.announced(y)

        def backward(gradient: Tensor | None) -> Tensor | None:
            if gradient is None:
                gradient = full((), 1 / self._count, dtype=losses[0].dtype, device=self._device)
                gradient = gradient if scale is None else gradient * scale
            own, earlier = pullbacks.popleft()(gradient)
            totals.update({name: totals[name] + x if name in totals else widened(x) for name, x in own.items()})
            return earlier

        ahead = min(self._group.size - 1 - self._group.rank, self._count)
        for number in range(ahead):
            links.with_next(forward(number, links.with_previous(None, True)), False)
        x = links.with_previous(None, ahead < self._count)
        for number in range(ahead, self._count):
            gradient = links.with_next(forward(number, x), True)
            x = links.with_previous(backward(gradient), number + 1 < self._count)
        for _ in range(ahead):
            links.with_previous(backward(links.with_next(None, True)), False)

        other = self._group.size - 1 - self._group.rank
        for name in (name for name in self._tied if name in totals):
            totals[name] = totals[name] + self._group.send_recv(totals[name], other, other)
        if counts:
            require_equal_counts(counts, "micro-batches")
        dtypes = {name: x.dtype for name, x in self._stage.named_parameters()}
        if scale is not None:
            return self._mean(losses), {name: unscaled(x, scale) for name, x in totals.items()}
        return self._mean(losses), {name: astype(x, dtypes[name]) for name, x in totals.items()}

    def _mean(self, losses: list[Tensor]) -> Tensor:
        dtype = widened(next(self._stage.parameters())).dtype
        total = sum((astype(x, dtype) for x in losses), zeros((), dtype=dtype, device=self._device))
        return self._group.broadcast(total / self._count, self._group.size - 1)

    def _micro_batches(self, batch: Any) -> list[Any]:
        if (size := batch_size("Pipeline", batch)) % self._count or not size:
            raise ShapeError(f"Pipeline cannot cut a batch of {size} into {self._count} equal micro-batches.")
        return [rows(batch, slice(start, start + size // self._count)) for start in range(0, size, size // self._count)]


def _adopt_first_names(stage: Module) -> None:
    """A parameter that a slice shares with an earlier one gets its name there. Otherwise each would train a copy."""
    for part in (x for x in stage.modules() if isinstance(x, Sequential)):
        own = dict(part.named_parameters())
        for name in (name for name in own if name in part._first_names):
            # A dictionary's parameters come before the layers', and it is no layer for the slice to apply.
            layer, _, rest = part._first_names[name].partition(".")
            setattr(part, layer, getattr(part, layer, {}) | {rest: own[name]})


def _checked_loss(value: Any) -> Tensor:
    if not (isinstance(value, Tensor) and value.dtype.is_float and not value.shape):
        what = f"{value.dtype}{list(value.shape)}" if isinstance(value, Tensor) else type_name(value)
        raise ShapeError(f"A pipeline's loss is one float, not {what}.")
    return widened(value)


class _Links:
    """A stage's traffic with its neighbours during one batch. Where there is no neighbour, None comes.

    A send and a receive go as one op, since the neighbour is doing the same, and each would wait for the other.
    """

    def __init__(self, pipeline: Pipeline, inputs: Any) -> None:
        self._group, self._is_first, self._is_last = pipeline._group, pipeline._is_first, pipeline._is_last
        # A graph has fixed shapes, so a stage is told them while it traces. It may trace again when its neighbours
        # do not, so they speak only for a batch that is new to them all.
        key = autocast_dtype.get(), *((x.shape, str(x.dtype)) for x in leaves_of(inputs) if x is not None)
        self._must_announce, self._outgoing = key not in pipeline._kinds, list[Any]()
        if self._must_announce:
            pipeline._kinds[key] = None if self._is_first else self._heard()
        self._incoming = pipeline._kinds[key]

    def _heard(self) -> Kind:
        assert self._group._channel
        shape, dtype = json.loads(self._group._channel.receive_text("a pipeline's first batch", self._group.rank - 1))
        return tuple(shape), as_dtype(dtype)

    def announced(self, y: Any) -> Tensor | None:
        """A stage's output, once the next stage knows its shape."""
        if self._is_last:
            return None
        if not (isinstance(y, Tensor) and y.dtype.is_float):
            what = y.dtype if isinstance(y, Tensor) else type_name(y)
            raise DTypeError(f"A stage passes one float tensor to the next, not {what}.")
        if self._must_announce and self._group._channel:
            text = json.dumps([y.shape, str(y.dtype)])
            self._group._channel.send_text("a pipeline's first batch", text, self._group.rank + 1)
        self._must_announce, self._outgoing = False, [y.shape, y.dtype]
        return y

    def with_next(self, output: Tensor | None, receives: bool) -> Tensor | None:
        return None if self._is_last else self._exchange(self._group.rank + 1, output, self._outgoing * receives)

    def with_previous(self, gradient: Tensor | None, receives: bool) -> Tensor | None:
        if self._incoming is None:
            return None
        return self._exchange(self._group.rank - 1, gradient, list(self._incoming) * receives)

    def _exchange(self, peer: int, x: Tensor | None, expected: list[Any]) -> Tensor | None:
        if x is None and not expected:
            return None
        result = self._group._shift("Pipeline", x, None if x is None else peer, peer if expected else None, *expected)
        return result if expected else None
