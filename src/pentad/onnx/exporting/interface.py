"""The names of a model's inputs and outputs, and which of their axes are dynamic."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from pentad.errors import ArgumentError
from pentad.graph.node import Node
from pentad.ir.types import Shape
from pentad.onnx.exporting.builder import value_info
from pentad.onnx.exporting.formulas import MOST_AXES, Formula, Sizes, same


def _names(kind: str, given: Any, count: int) -> list[str]:
    given = [] if given is None else given
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) and name for name in given):
        raise ArgumentError(f"export: {kind}_names is a list of names, not {given!r}.")
    if len(given) > count:
        raise ArgumentError(f"export got {len(given)} {kind}_names, but the model has {count} such tensors.")
    return [*given, *(f"{kind}_{i}" if count > 1 else kind for i in range(len(given), count))]


def _axes(name: str, given: Any, rank: int) -> dict[int, str]:
    if isinstance(given, list | tuple):
        given = {axis: f"{name}_dynamic_axes_{i}" for i, axis in enumerate(given, 1)}
    if not isinstance(given, Mapping) or not all(isinstance(label, str) and label for label in given.values()):
        raise ArgumentError(f"export: the dynamic axes of {name!r} are a list, or names by axis, not {given!r}.")
    for axis in given:
        if not isinstance(axis, int) or not -rank <= axis < rank:
            raise ArgumentError(f"export: {name!r} has {rank} axes, so its axis {axis!r} cannot be dynamic.")
    return {axis % rank: label for axis, label in given.items()}


class Interface:
    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], input_names: Any, output_names: Any, dynamic_axes: Any
    ) -> None:
        self.inputs = _names("input", input_names, len(inputs))
        self.outputs = _names("output", output_names, len(outputs))
        names = self.inputs + self.outputs
        self._shapes = dict(zip(names, (x.shape for x in (*inputs, *outputs)), strict=True))
        if twice := [name for name in names if names.count(name) > 1]:
            raise ArgumentError(f"export: the name {twice[0]!r} is given to two inputs or outputs.")
        if not isinstance(dynamic_axes := {} if dynamic_axes is None else dynamic_axes, Mapping):
            raise ArgumentError(f"export: dynamic_axes is a dictionary by input or output, not {dynamic_axes!r}.")
        if unknown := [name for name in dynamic_axes if name not in names]:
            raise ArgumentError(f"export: dynamic_axes names {unknown[0]!r}, but the model has {', '.join(names)}.")
        self._labels = {name: _axes(name, dynamic_axes.get(name, {}), len(self._shapes[name])) for name in names}
        self._unnamed = [name for name in self.inputs if not isinstance(dynamic_axes.get(name, {}), Mapping)]
        self._find_axes()

    def _find_axes(self) -> None:
        self.example: dict[str, int] = {}  # Each dynamic axis's size in the example.
        self.sources: dict[str, tuple[str, int]] = {}  # And an input and an axis of it that have that size.
        for name in self.inputs:
            for axis, label in self._labels[name].items():
                self.sources.setdefault(label, (name, axis))
                if not 0 < (size := self._shapes[name][axis]) == self.example.setdefault(label, size):
                    raise ArgumentError(
                        f"export: the axes named {label!r} need one size in the example, of at least 1, "
                        f"but axis {axis} of {name!r} has {size}."
                    )
        if len(self.example) > MOST_AXES:
            raise ArgumentError(f"export takes at most {MOST_AXES} dynamic axes, not {len(self.example)}.")

    def tie(self, label: str) -> bool:
        """Gives this name to the same axis of the other inputs, where a list left it open. False if there is none."""
        (source, axis), size = self.sources[label], self.example[label]
        others = [
            name
            for name in self._unnamed
            if source in self._unnamed
            and self._labels[name].get(axis, label) != label
            and self._shapes[name][axis] == size
        ]
        for name in others:
            self._labels[name][axis] = label
        self._find_axes()
        return bool(others)

    def shapes(self, sizes: Sizes) -> list[Shape]:
        """Of the inputs."""
        by_label = dict(zip(self.example, sizes, strict=True))
        return [
            tuple(by_label.get(self._labels[name].get(i, ""), size) for i, size in enumerate(self._shapes[name]))
            for name in self.inputs
        ]

    def declared(self, name: str, node: Node) -> onnx.ValueInfoProto:
        """A runtime takes axes of one name for equal, so an output gets an input's name only where that is true."""
        axes = {label: Formula("axis", i, label) for i, label in enumerate(self.example)}
        labels = self._labels[name].items()
        return value_info(name, node, {i: x for i, x in labels if x not in axes or same([axes[x]], [node.shape[i]])})
