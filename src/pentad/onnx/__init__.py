"""Runs ONNX models, and exports modules as such.

docs/onnx.md is the guide.

reading   a file or a ModelProto as a plain `graph`, with its functions spelled out
patterns  finds the ops that an exporter spelled out, and `quantized` those for int8 kernels, both by `matching`
ops       each op of ONNX as a function of tensors, listed in `registry`
steps     sorts the nodes into constants, shape arithmetic for the host, and pieces for the device
runner    runs those, each piece as one `jit` function
session   the interface of ONNX Runtime, and `backend` that of onnx's test runner
exporting the other way: a module or a function as an ONNX file
"""

from pentad.onnx import backend
from pentad.onnx.exporting import export
from pentad.onnx.session import load

__all__ = ["backend", "export", "load"]
