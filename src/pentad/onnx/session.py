"""A loaded model, with the interface of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

import pentad as pt
from pentad.errors import ArgumentError, DTypeError, ModelError, ShapeError
from pentad.ir.types import tensor_dtype
from pentad.onnx.elements import dtype_of, type_name
from pentad.onnx.patterns import fused
from pentad.onnx.quantized import on_integers
from pentad.onnx.reading import open_model, read
from pentad.onnx.runner import Runner
from pentad.targets import get_device
from pentad.tensor.creation import DeviceLike


@dataclass(frozen=True)
class Argument:
    """An input or an output. A size is a number, a name, or None if it is unknown, as the whole shape may be."""

    name: str
    type: str  # Such as tensor(float).
    shape: list[int | str | None] | None
    proto: onnx.TypeProto = field(repr=False)

    def takes(self, shape: Sequence[int]) -> bool:
        return _fits(self.shape, shape)


def _fits(declared: Sequence[int | str | None] | None, shape: Sequence[int]) -> bool:
    if declared is None:
        return True
    return len(declared) == len(shape) and all(n == m for n, m in zip(declared, shape, strict=True) if type(n) is int)


def _type_text(proto: onnx.TypeProto) -> str:
    kind = proto.WhichOneof("value")
    if kind == "tensor_type":
        if code := proto.tensor_type.elem_type:
            dtype_of(code)
        return f"tensor({type_name(code)})"
    if kind in ("sequence_type", "optional_type"):
        return f"{'seq' if kind == 'sequence_type' else 'optional'}({_type_text(getattr(proto, kind).elem_type)})"
    if kind:
        raise ModelError(f"Values of {kind} are not supported.")
    return "unknown"


def _shape(proto: onnx.TypeProto) -> list[int | str | None] | None:
    if not proto.tensor_type.HasField("shape"):
        return None
    sizes = proto.tensor_type.shape.dim
    return [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in sizes
    ]


def _argument(info: onnx.ValueInfoProto) -> Argument:
    return Argument(info.name, _type_text(info.type), _shape(info.type), info.type)


def _uploaded(name: str, proto: onnx.TypeProto, value: Any) -> Any:
    if proto.HasField("optional_type"):
        return None if value is None else _uploaded(name, proto.optional_type.elem_type, value)
    if proto.HasField("sequence_type"):
        if not isinstance(value, list | tuple):
            raise DTypeError(f"The input {name!r} takes a list of arrays, not {type(value).__name__}.")
        return [_uploaded(name, proto.sequence_type.elem_type, x) for x in value]
    dtype = dtype_of(code) if (code := proto.tensor_type.elem_type) else None
    x = pt.asarray(value, dtype=None if hasattr(value, "dtype") else dtype, device=get_device())
    if dtype and x.dtype is not dtype:
        raise DTypeError(f"The input {name!r} takes {dtype}, not {x.dtype}.")
    if not _fits(shape := _shape(proto), x.shape):
        raise ShapeError(f"The input {name!r} takes the shape {shape}, not {list(x.shape)}.")
    return x


def _downloaded(proto: onnx.TypeProto, x: Any) -> Any:
    if proto.HasField("optional_type"):
        return None if x is None else _downloaded(proto.optional_type.elem_type, x)
    if not isinstance(x, pt.Tensor):
        return x and [_downloaded(proto.sequence_type.elem_type, item) for item in x]
    was_narrowed = x.dtype.is_half and proto.tensor_type.elem_type == onnx.TensorProto.FLOAT
    return (pt.astype(x, pt.float32) if was_narrowed else x).numpy()


class Session:
    """What `load` returns: a model that is ready to run on its `device`."""

    def __init__(self, model: Any, device: DeviceLike, dtype: Any = None) -> None:
        self.dtype = None if dtype is None or tensor_dtype(dtype) is pt.float32 else tensor_dtype(dtype)
        if self.dtype and not self.dtype.is_half:
            raise ArgumentError(f"A model runs as float16, bfloat16 or float32, not as {self.dtype}.")
        self.device, (proto, path) = get_device(device), open_model(model)
        graph = fused(on_integers(read(proto, path)))
        self._inputs = [_argument(info) for info in proto.graph.input if info.name in graph.inputs]
        self._outputs = list(map(_argument, proto.graph.output))
        with self.device:
            self._runner = Runner(graph, {}, self.dtype)

    def get_inputs(self) -> list[Argument]:
        """The inputs, each with a `name`, `type` and `shape`, as in ONNX Runtime."""
        return list(self._inputs)

    def get_outputs(self) -> list[Argument]:
        """The outputs, in the form of `get_inputs`."""
        return list(self._outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[np.ndarray[Any, Any]]:
        """A list of NumPy arrays: the outputs of those names, or with None all, for a dictionary of inputs."""
        places = {each.name: i for i, each in enumerate(self._outputs)}
        if isinstance(output_names, str) or not isinstance(input_feed, Mapping):
            raise ArgumentError("run takes a list of output names or None, and a dictionary of inputs by name.")
        if unknown := [name for name in output_names or () if name not in places]:
            raise ArgumentError(f"The model has no output {unknown[0]!r}. It has {', '.join(places)}.")
        return self.downloaded(self.computed(input_feed), [places[name] for name in output_names or ()])

    def computed(self, input_feed: Mapping[str, Any]) -> list[Any]:
        """Internal: all the outputs, still on the device."""
        names = [each.name for each in self._inputs]
        if unknown := [name for name in input_feed if name not in names]:
            raise ArgumentError(f"The model has no input {unknown[0]!r}. It takes {', '.join(names) or 'none'}.")
        required = (each.name for each in self._inputs if not each.proto.HasField("optional_type"))
        if missing := [name for name in required if name not in input_feed]:
            raise ArgumentError(f"The model needs these inputs too: {', '.join(missing)}.")
        with self.device:
            return self._runner({}, *(_uploaded(x.name, x.proto, input_feed.get(x.name)) for x in self._inputs))

    def downloaded(self, results: Sequence[Any], wanted: Sequence[int] = ()) -> list[Any]:
        """Internal: those of the results of `computed`, or all, as NumPy arrays."""
        with self.device:
            return [_downloaded(self._outputs[i].proto, results[i]) for i in wanted or range(len(results))]


def inputs_of(model: Any) -> list[Argument]:
    """Those that a session would have, without loading the weights onto a device."""
    graph = open_model(model)[0].graph
    stored = {each.name for each in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    return [_argument(info) for info in graph.input if info.name not in stored]


def load(model: Any, /, *, device: DeviceLike = None, dtype: Any = None) -> Session:
    """A session for an ONNX model, which is a path, bytes or a `ModelProto`. Its float32 runs as `dtype`."""
    return Session(model, device, dtype)
