"""Tracing: while `jit` or `grad` runs a function, ops on tensors add nodes to a graph instead of running.

A tensor from outside is never changed by that. The trace keeps, by handle, the node that stands for it and the
node that it has been assigned, and its owner writes assignments back afterwards.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pentad.errors import DeviceError
from pentad.graph.node import Node
from pentad.graph.sources import Input
from pentad.lang import borrowed
from pentad.runtime.device import Device
from pentad.runtime.target import Target
from pentad.runtime.view import Form

if TYPE_CHECKING:
    from pentad.tensor.handle import Tensor


class _Active(threading.local):
    trace: Trace | None = None


active = _Active()


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    """With None, ops run at once even inside a trace: for making state that must outlive it."""
    outer, active.trace = active.trace, trace
    token = borrowed.refused.set(trace is not None and trace.compiling)
    try:
        yield
    finally:
        borrowed.refused.reset(token)
        active.trace = outer


class Traced:
    """What a tensor holds in place of an array when it was made inside a trace."""

    __slots__ = ("device", "form", "node", "trace")

    def __init__(self, trace: Trace, node: Node, device: Device) -> None:
        self.trace, self.node, self.device = trace, node, device
        self.form = Form(node.dtype, node.shape, ())


@dataclass
class Captured:
    handle: Tensor
    first: Node
    latest: Node
    also: Tensor | None = None  # The tensor that `handle` stands in for, if the function reached that too.


def different_devices(a: Device, b: Device) -> DeviceError:
    return DeviceError(f"The tensors are on different devices, {a} and {b}. Move one with to_device.")


class Trace:
    """Under `jit` it is `compiling`, and nodes have no values. Under `grad` alone, they get them on demand."""

    def __init__(self, compiling: bool, target: Target | None = None) -> None:
        self.compiling = compiling
        self.target = target  # What to compile for, if not the tensors' own device.
        self.device: Device | None = None
        self.differentiating = 0  # How many calls of `grad` are running the function now.
        self.rules: list[Any] = []  # The calls of `custom_vjp` functions, which their nodes do not keep alive.
        self.effects: list[Node] = []  # Kernels that print or assert, which run even if nothing uses their results.
        self.captured: dict[int, Captured] = {}
        self.watched: dict[int, Any] = {}  # Snapshots of the modules and optimizers that the function touched.
        self.made: dict[int, Any] = {}  # Those that it made.
        self._stand_ins: dict[int, Tensor] = {}  # By the argument's id.

    def use(self, device: Device) -> Device:
        self.device = self.device or device
        if device is not self.device:
            raise different_devices(self.device, device)
        return device

    def read(self, tensor: Tensor) -> Node:
        data = tensor._data
        if isinstance(data, Traced) and data.trace is self:
            return data.node
        if id(tensor) in self._stand_ins and id(tensor) not in self.captured:
            entry = self.captured[id(tensor)] = self.captured[id(self._stand_ins[id(tensor)])]
            entry.also = tensor
        if id(tensor) not in self.captured:
            array = tensor._settled()
            self.use(array.device)
            node = Input(array.form.shape, array.form.dtype)()
            node.value = None if self.compiling else array
            self.captured[id(tensor)] = Captured(tensor, node, node)
        return self.captured[id(tensor)].latest

    def stand_in(self, argument: Tensor) -> Tensor:
        """A new handle for an argument. It and the argument are one tensor to this trace."""
        handle = self._stand_ins[id(argument)] = argument._twin()
        self.read(handle)
        return handle

    def write(self, tensor: Tensor, node: Node) -> None:
        self.read(tensor)
        if id(tensor) in self.captured:
            self.captured[id(tensor)].latest = node
        else:
            tensor._data = Traced(self, node, tensor.device)

    def assigned(self) -> list[Captured]:
        return [entry for entry in self.captured.values() if entry.latest is not entry.first]
