"""Turns the results of a compiled program into tensors that PyTorch allocates, with copies where it must."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from pentad.ir.types import Shape
from pentad.library import fused
from pentad.runtime.launch import Launch
from pentad.runtime.origin import Origin
from pentad.runtime.target import Target
from pentad.runtime.view import Form, Memory, View, dense_strides
from pentad.torch.values import TORCH_DTYPES


class Place(NamedTuple):
    """A result, as one of a run's tensors or a view of it."""

    tensor: int
    view: Callable[[Any], Any] | None


def strided(shape: Shape, strides: Shape, offset: int) -> Callable[[Any], Any]:
    return lambda tensor: tensor.as_strided(shape, strides, tensor.storage_offset() + offset)


class Memories:
    """Decides which of a program's memories become PyTorch's tensors. The others stay in the arena."""

    def __init__(self, target: Target, inputs: Sequence[Memory]) -> None:
        self._target, self._inputs = target, len(inputs)
        self.bound: dict[Any, int] = {memory: i for i, memory in enumerate(inputs)}
        self.new: list[tuple[Shape, Shape, Any]] = []
        self.copies: list[Launch] = []
        self._shared: dict[Any, View] = {}

    def _copy(self, view: View, order: Sequence[int] | None = None) -> View:
        self._move(view, new := View.empty(view.shape, view.dtype, order))
        return new

    def _move(self, source: View, destination: View) -> None:
        launches = fused.copy(self._target, source, destination)
        self.copies += [replace(launch, origin=Origin(-1, ("copy",), None, 0, None)) for launch in launches]

    def _bind(self, view: View, strides: Shape) -> int:
        self.new.append((view.shape, strides, TORCH_DTYPES[view.dtype]))
        return self.bound.setdefault(view.source, len(self.bound))

    def own(self, view: View, order: Sequence[int]) -> tuple[int, Any]:
        """A tensor with its axes in this order, in memory of its own; and a stand-in for it."""
        if view.source in self.bound or not _fills_memory(view) or view.strides != dense_strides(view.shape, order):
            view = self._copy(view, order)
        stand_in = torch.empty_permuted(view.shape, order, dtype=TORCH_DTYPES[view.dtype], device="meta")
        return self._bind(view, stand_in.stride()), stand_in

    def share(self, view: View) -> Place:
        """A tensor of any layout, which may share memory with others that PyTorch never sees or writes."""
        earlier = self._shared.get(view.source)
        is_taken = earlier.dtype is not view.dtype if earlier else view.source in self.bound
        if is_taken or min(view.strides, default=0) < 0:
            view = self._copy(view)
        if view.source not in self._shared:
            assert isinstance(view.source, Memory)
            flat = View(view.source, view.dtype, (view.source.nbytes // view.dtype.itemsize,), (1,))
            whole = self._shared[view.source] = view if _fills_memory(view) else flat
            self._bind(whole, whole.strides)
        is_whole = view == self._shared[view.source]
        return Place(self.bound[view.source], None if is_whole else strided(view.shape, view.strides, view.offset))

    def write_back(self, assigned: dict[int, tuple[View, Form]]) -> None:
        """Gives inputs their new values. One that is read from an input is set aside first, as in a swap."""
        memories, pending = list(self.bound), []
        for position, (view, form) in assigned.items():
            if view != (old := View(memories[position], *form[:3])):
                is_input = view.source in memories[: self._inputs]
                pending.append((self._copy(view) if is_input else view, old))
        for view, old in pending:
            self._move(view, old)


def _fills_memory(view: View) -> bool:
    assert isinstance(view.source, Memory)
    return view.is_dense and view.offset == 0 and view.size * view.dtype.itemsize == view.source.nbytes
