"""Pentad for onnx's own test runner: `onnx.backend.test.BackendTest(pentad.onnx.backend)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import BackendRep

from pentad.errors import ArgumentError
from pentad.onnx.session import Session
from pentad.targets import get_device, list_devices

__all__ = ["prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, session: Session) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        names = [each.name for each in self._session.get_inputs()]
        if not isinstance(inputs, Mapping):
            if len(given := [inputs] if isinstance(inputs, np.ndarray) else inputs) != len(names):
                raise ArgumentError(f"The model takes {len(names)} inputs, not {len(given)}.")
            inputs = dict(zip(names, given, strict=True))
        return tuple(self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    """Whether this machine has it. onnx writes "CPU" and "CUDA"."""
    return device.lower() in list_devices()


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
    """The model, loaded. Its `run` takes the inputs as a list, or by name."""
    return _Prepared(Session(model, get_device(device.lower())))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Loads a model, and runs it once."""
    return prepare(model, device).run(inputs)


def run_node(node: onnx.NodeProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Runs one node on a list of arrays, at `opset_version` or else the newest."""
    feed = dict(zip(filter(None, node.input), inputs, strict=True))
    given, results = ([helper.make_empty_tensor_value_info(x) for x in names if x] for names in (feed, node.output))
    opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
    return run_model(
        helper.make_model(helper.make_graph([node], "node", given, results), opset_imports=[opset]), feed, device
    )
