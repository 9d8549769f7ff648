"""ONNX's ops as functions of tensors, by family. `pentad.onnx.registry` says what such a function gets and gives."""

from pentad.onnx.ops import (  # noqa: F401  (They register their ops.)
    activations,
    arithmetic,
    attention,
    control,
    convolution,
    fused,
    norms,
    padding,
    pooling,
    products,
    random,
    reductions,
    shapes,
)
from pentad.onnx.registry import OPS

__all__ = ["OPS"]
