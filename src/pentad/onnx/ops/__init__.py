"""ONNX's ops as functions of tensors, by family. `pentad.onnx.registry` says what such a function gets and gives."""

from pentad.onnx.ops import arithmetic, control, shapes  # noqa: F401  (They register their ops.)
from pentad.onnx.registry import OPS

__all__ = ["OPS"]
