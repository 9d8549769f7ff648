"""Tracing: while `jit` or `grad` runs a function, ops on tensors add nodes to a graph instead of running.

A tensor from outside is never changed by that. The trace keeps, by handle, the node that stands for it and the
node that it has been assigned, and its owner writes assignments back afterwards.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pentad import limits
from pentad.compiler import Graph
from pentad.errors import DeviceError, TraceError
from pentad.graph.function import escaped
from pentad.graph.markers import After, Move
from pentad.graph.node import Node
from pentad.graph.sources import Input
from pentad.graph.views import require_few_axes
from pentad.lang import borrowed
from pentad.runtime import origin
from pentad.runtime.device import Device, chosen_devices
from pentad.runtime.target import Target
from pentad.runtime.view import Form
from pentad.targets import get_device

if TYPE_CHECKING:
    from pentad.tensor.handle import Tensor


class _Active(threading.local):
    trace: Trace | None = None


active = _Active()


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    """With None, ops run at once even inside a trace: for making state that must outlive it."""
    outer, refused = active.trace, borrowed.refused.get()
    try:  # Ctrl-C can strike after any call, and must not leave this thread tracing.
        active.trace = trace
        borrowed.refused.set(trace is not None and trace.compiling)
        yield
    finally:
        active.trace = outer
        borrowed.refused.set(refused)


class Traced:
    """What a tensor holds in place of an array when it was made inside a trace."""

    __slots__ = ("born", "device", "form", "is_number", "node", "stage", "trace")

    def __init__(self, trace: Trace, node: Node, device: Device, is_number: bool = False) -> None:
        self.trace, self.node, self.device = trace, node, device
        self.is_number = is_number  # Whether it promotes as a Python number, as `tensor.numbers` explains.
        self.form = Form(node.dtype, node.shape, ())
        self.born = Node.next_serial()  # When the tensor was made.
        self.stage = trace.stages[-1] if trace.stages else None  # And in which body.

    def reachable(self) -> Node:
        """The node, unless Python has carried it out of a body that may run any number of times."""
        stage = self.stage
        while stage:
            if stage.is_sealed:
                raise escaped(self.node)
            stage = stage.outer
        return self.node


@dataclass
class Captured:
    handle: Tensor
    first: Node
    latest: Node
    also: Tensor | None = None  # The tensor that `handle` stands in for, if the function reached that too.


@dataclass
class Stage:
    """The tracing of a body: a branch, a loop's step, or a function under `vmap` or `checkpoint`."""

    outer: Stage | None
    is_sealed: bool = False  # Whether its own tensors can no longer be used.
    slice_number: Node | None = None  # Under `vmap`.
    first: int = field(default_factory=Node.next_serial)
    before: dict[int, tuple[Tensor, Node]] = field(default_factory=dict)  # Of the older tensors that it assigns.


def different_devices(a: Device, b: Device) -> DeviceError:
    return DeviceError(f"The tensors are on different devices, {a} and {b}. Move one with to_device.")


def unknown_elements(trace: Trace) -> TraceError:
    inside = "a function given to cond, while_loop, scan, vmap or checkpoint" if trace.stages else "`jit`"
    return TraceError(
        f"Python asked for a tensor's elements inside {inside}, where they are not known yet.\n"
        f"  {origin.caller()}\n"
        "In place of `if`, use pentad.cond or pentad.where, and in place of `while`, pentad.while_loop. "
        "To look at the tensor, return it."
    )


class Trace:
    """Under `jit`, nodes have no values. Under `grad` alone the trace is lazy, and they get them on demand.

    It is `compiling` where Python cannot have a value: under `jit`, and in a body.
    """

    def __init__(self, compiling: bool, target: Target | None = None) -> None:
        self.compiling, self.is_lazy = compiling, not compiling
        self.target = target  # What to compile for, if not the tensors' own device.
        self.device: Device | None = None  # The first that it met.
        self.choices: list[Device] = []  # Those that `jit` was given.
        self.stages: list[Stage] = []
        self._ops = 0
        self.log: list[Node] | None = None  # For `explain`: the result of every op, needed or not.
        self._outer_blocks: int | None = None  # Under `jit`, how many `with` blocks on a device were open at its call.
        self._is_free = False  # Whether the cost model may place the ops that are being traced.
        self._mixes = False  # Whether an op may take tensors of different devices.
        self._has_several = False  # Whether it has met a second device.
        self.differentiating = 0  # How many calls of `grad` are running the function now.
        self.derivatives = 0  # How many are under way, with those that are in their backward pass.
        self.rules: list[Any] = []  # The calls of `custom_vjp` functions, which their nodes do not keep alive.
        self.effects: list[Node] = []  # Kernels that print or assert, which run even if nothing uses their results.
        self.label_counts: list[Any] = []  # What its losses take their means over, for `nn.tally`.
        self.captured: dict[int, Captured] = {}
        self.watched: dict[int, Any] = {}  # Snapshots of the modules and optimizers that the function touched.
        self.made: dict[int, Any] = {}  # Those that it made.
        self.at_end: list[Callable[[], None]] = []  # Of a lazy trace: called after its assignments, or its failure.
        self._stand_ins: dict[int, Tensor] = {}  # By the argument's id.

    def note(self, result: Node) -> None:
        """Of an op that the function has applied."""
        require_few_axes(result.shape)
        if self.log is not None and not self.stages:
            self.log.append(result)
        self._ops += self.compiling
        if self._ops > limits.OPS:
            raise TraceError(
                f"The function has over {limits.OPS:,} ops, which is the limit. A Python loop is traced step by step: "
                f"use pentad.scan or pentad.while_loop.\n  {origin.caller()}"
            )

    def use(self, device: Device) -> Device:
        self.device = self.device or device
        self._has_several |= device is not self.device
        return device

    @contextmanager
    def placing(self, choices: Sequence[Device]) -> Iterator[None]:
        """Surrounds a function under `jit`. There a `with` block on a device places ops, and others may be free."""
        outer = self._outer_blocks, self._is_free
        self._outer_blocks = len(chosen_devices.get()) if outer[0] is None else outer[0]
        self.choices += [self.use(device) for device in choices if device not in self.choices]
        self._is_free |= bool(choices)
        self._mixes |= bool(choices)
        try:
            yield
        finally:
            self._outer_blocks, self._is_free = outer

    def locate(self, tensors: Sequence[Tensor], asked: Device | None = None) -> tuple[Device, Device | None]:
        """The device of an op's result, and the one that must compute it, if one must."""
        blocks = () if self._outer_blocks is None else chosen_devices.get()[self._outer_blocks :]
        self._mixes |= bool(blocks)
        device = (asked or get_device()) if not tensors else blocks[-1] if blocks else tensors[0]._data.device
        for x in () if self._mixes else tensors:
            if x._data.device is not device:
                raise different_devices(device, x._data.device)
        return self.use(device), None if self._is_free and not blocks else device

    def read(self, tensor: Tensor) -> Node:
        data = tensor._data
        if isinstance(data, Traced) and data.trace is self:
            return data.reachable()
        if id(tensor) in self._stand_ins and id(tensor) not in self.captured:
            entry = self.captured[id(tensor)] = self.captured[id(self._stand_ins[id(tensor)])]
            entry.also = tensor
        if id(tensor) not in self.captured:
            array = tensor._settled()
            self.use(array.device)
            node = Input(array.form.shape, array.form.dtype)()
            node.value, node.device = array if self.is_lazy else None, array.device
            self.captured[id(tensor)] = Captured(tensor, node, node)
        return self.captured[id(tensor)].latest

    def stand_in(self, argument: Tensor) -> Tensor:
        """A new handle for an argument. It and the argument are one tensor to this trace."""
        handle = self._stand_ins[id(argument)] = argument._twin()
        self.read(handle)
        return handle

    def divert(self, tensor: Tensor) -> Tensor:
        """Reads an outer tensor now, and gives a new handle that is written back in its place."""
        self.read(tensor)
        handle = self.captured[id(tensor)].handle = tensor._twin()
        return handle

    def identity(self, tensor: Tensor) -> int:
        """The same for an argument and its stand-in."""
        return id(self.captured.get(id(tensor), tensor))

    def write(self, tensor: Tensor, node: Node) -> None:
        old, data = self.read(tensor), tensor._data
        entry = self.captured.get(id(tensor))
        if self.stages and (entry or (isinstance(data, Traced) and data.born < self.stages[-1].first)):
            self.stages[-1].before.setdefault(self.identity(tensor), (tensor, old))
        if entry:
            entry.latest = node
        else:
            assert isinstance(data, Traced)
            tensor._data = Traced(self, node, data.device)
            tensor._data.born, tensor._data.stage = data.born, data.stage

    def after_effects(self, node: Node) -> Node:
        """`node`, but not before the kernels that print or assert so far have run."""
        return After()(node, self.effects[-1]) if self.effects else node

    def entries(self) -> list[Captured]:
        return list({id(entry): entry for entry in self.captured.values()}.values())

    def assigned(self) -> list[Captured]:
        return [entry for entry in self.captured.values() if entry.latest is not entry.first]

    def graph(self, results: Sequence[Tensor]) -> Graph:
        """Its inputs are the `entries`. Its outputs are the new values of those that changed, and then `results`."""
        nodes, entries = [(self.read(x), x.device) for x in results], self.entries()
        written = [i for i, entry in enumerate(entries) if entry.latest is not entry.first]
        outputs = []
        for node, device in [*((entries[i].latest, entries[i].handle.device) for i in written), *nodes]:
            with origin.at(node.location, device):
                outputs.append(Move()(node) if self._has_several else node)
        inputs, forms = [entry.first for entry in entries], [entry.handle._settled().form for entry in entries]
        home = self.device or get_device()
        return Graph(home, inputs, forms, [*outputs, *self.effects], list(enumerate(written)), self.choices)
