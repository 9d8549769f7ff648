"""Small ONNX models, from ONNX's text form or from PyTorch, and what ONNX Runtime makes of them."""

import io
import warnings

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
from onnx import numpy_helper

needs_opset_29 = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="needs onnx 1.24")


def parse(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def exported(module, inputs, opset, open_axes=(0,)):
    """`inputs` are NumPy arrays by name."""
    axes = {name: {i: f"size{i}" for i in open_axes} for name in inputs}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"input_names": list(inputs), "dynamic_axes": axes, "opset_version": opset, "dynamo": False}
        torch.onnx.export(module.eval(), tuple(map(torch.tensor, inputs.values())), file := io.BytesIO(), **options)
    return onnx.load_model_from_string(file.getvalue())


def reference(model, inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or without VNNI its int8 products saturate.
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, inputs)


def assert_matches(found, expected, tolerance=1e-4):
    """To a share of each output's scale."""
    for a, b in zip(found, expected, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(initial=0))
