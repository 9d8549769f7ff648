"""Runs a graph. A value is a tensor or, if it is a small constant or comes from shapes, a NumPy array."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import pentad as pt
from pentad.errors import DeviceError, ModelError, PentadError
from pentad.ir.types import DType, tensor_dtype
from pentad.onnx.graph import Graph, HostArray, Node
from pentad.onnx.narrowing import narrowed, narrowed_weights
from pentad.onnx.registry import OPS, on_device, require_small
from pentad.onnx.steps import Piece, Steps
from pentad.runtime import origin
from pentad.tensor.handle import mark_constant
from pentad.tensor.trace import tracing

_SMALL = 64  # A constant of at most so many elements stays on the host.


@dataclass(frozen=True)
class _Frozen:
    """A host value as an argument of a `jit` function, which is traced again for a new one."""

    data: bytes
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def _frozen(x: Any) -> Any:
    return _Frozen(x.tobytes(), x.dtype, x.shape) if isinstance(x, np.ndarray) else x


def _thawed(x: Any) -> Any:
    return np.frombuffer(x.data, x.dtype).reshape(x.shape) if isinstance(x, _Frozen) else x


def _on_host(x: Any) -> Any:
    require_small(getattr(x, "size", 0))
    if not isinstance(x, pt.Tensor):
        return x
    with tracing(None):
        return x.numpy()


def _like(x: Any) -> HostArray:
    return np.broadcast_to(np.zeros((), tensor_dtype(x.dtype).numpy), x.shape)


class Runner:
    """Made and called with its device as the default one."""

    def __init__(self, graph: Graph, outer: Mapping[str, Any], dtype: DType | None) -> None:
        """`outer` has the constants of the graphs around this one. Float32 runs as `dtype`."""
        self._dtype: DType | None = None  # What is computed from the weights alone is narrowed afterwards.
        self._inputs, self._outputs = graph.inputs, graph.outputs
        constants = {name: outer[name] for name in graph.captured() if name in outer}
        constants |= {name: x if x.size <= _SMALL else pt.asarray(x) for name, x in graph.constants.items()}
        steps = Steps(graph, constants)
        self._on_host, self._bodies = steps.on_host, dict[Node, dict[str, Runner]]()
        for node in steps.at_loading:
            constants |= self._apply(node, constants, {})
        for node in graph.nodes:
            self._bodies[node] = {name: Runner(body, constants, dtype) for name, body in node.bodies.items()}
        self._constants = {name: constants[name] for name in steps.kept}
        if dtype:
            later = [node for piece in steps.pieces for node in piece.nodes]
            self._dtype, self._constants = dtype, narrowed_weights(graph, self._constants, later, dtype)
        for value in self._constants.values():
            if isinstance(weights := getattr(value, "columns", value), pt.Tensor):
                mark_constant(weights)
        self._pieces, self._functions = steps.pieces, list(map(self._function, steps.pieces))
        last_read = {name: i for i, piece in enumerate(steps.pieces) for name in piece.inputs}
        self._dying = [
            [name for name in piece.inputs if last_read[name] == i and name not in graph.outputs]
            for i, piece in enumerate(steps.pieces)
        ]

    def __call__(self, outer: Mapping[str, Any], *inputs: Any) -> list[Any]:
        """`outer` has the values of the graphs around this one."""
        if len(inputs) != len(self._inputs):
            raise ModelError(f"A graph that takes {len(self._inputs)} inputs was given {len(inputs)}.")
        own = dict(zip(self._inputs, inputs, strict=True))
        values = ChainMap(own, self._constants, outer)  # type: ignore[arg-type]
        for piece, function, dying in zip(self._pieces, self._functions, self._dying, strict=True):
            arguments = [*(values[name] for name in piece.inputs), *(_on_host(values[x]) for x in piece.downloads)]
            own.update(zip(piece.outputs, function(*map(_frozen, arguments)), strict=True))
            for name in dying:
                own.pop(name, None)
        return [on_device(values[name]) for name in self._outputs]

    def _function(self, piece: Piece) -> Callable[..., list[Any]]:
        function = functools.partial(self._piece, piece)
        return function if piece.is_eager else pt.jit(function)

    def _piece(self, piece: Piece, *arguments: Any) -> list[Any]:
        given = list(map(_thawed, arguments))
        values = self._constants | dict(zip(piece.inputs, given, strict=False))
        downloaded = dict(zip(piece.downloads, given[len(piece.inputs) :], strict=True))
        for node in piece.nodes:
            with origin.named(node.label):
                values |= self._apply(node, values, downloaded)
        return [values[name] for name in piece.outputs]

    def _apply(self, node: Node, values: Mapping[str, Any], downloaded: Mapping[str, Any]) -> dict[str, Any]:
        results: Sequence[Any]
        try:
            if node in self._on_host:
                with tracing(None), np.errstate(all="ignore"):
                    results = [_on_host(x) for x in self._call(node, values, downloaded, OPS[node.op].shapes)]
            else:
                results = self._call(node, values, downloaded, False)
            if missing := list(filter(None, node.outputs[len(results) :])):
                raise ModelError(f"Its output {missing[0]!r} is not supported.")
        except (DeviceError, MemoryError):
            raise
        except PentadError as error:
            raise type(error)(f"In the {node}: {error}") from error
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise ModelError(f"The {node} does not fit its inputs or attributes: {error!r}.") from error
        return dict(zip(node.outputs, results, strict=False))

    def _call(self, node: Node, values: Mapping[str, Any], downloaded: Mapping[str, Any], numpy: bool) -> Sequence[Any]:
        op, given = OPS[node.op], {i: values[name] for i, name in enumerate(node.inputs) if name}
        for name, i in op.were_attributes.items():
            if (value := node.get(name)) is not None:
                given[i] = np.asarray(value, np.float32 if isinstance(value, float) else None)
        arguments: list[Any] = [None] * max(len(node.inputs), 1 + max(given, default=-1))
        for i, x in given.items():
            if i in op.like:
                arguments[i] = _like(x)
            elif numpy or i in op.host:
                arguments[i] = _on_host(downloaded.get(node.inputs[i], x) if i < len(node.inputs) else x)
            else:
                arguments[i] = x if i in op.known else on_device(x)
        if self._dtype and node not in self._on_host:
            arguments = narrowed(node, arguments, self._dtype)
        if bodies := self._bodies.get(node):
            callables = {name: functools.partial(body, values) for name, body in bodies.items()}
            node = replace(node, attributes=node.attributes | callables)
        result = op.function(node, *arguments)
        results = result if isinstance(result, tuple) else (result,)
        return [np.asarray(x) if isinstance(x, np.generic) else x for x in results]
