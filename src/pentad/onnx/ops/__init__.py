"""ONNX's ops as functions of tensors, by family. `pentad.onnx.registry` says what such a function gets and gives."""

from pentad.onnx.ops import (  # noqa: F401  (They register their ops.)
    activations,
    arithmetic,
    arranging,
    attention,
    control,
    convolution,
    fused,
    indexing,
    integers,
    microsoft,
    norms,
    padding,
    pooling,
    products,
    quantization,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    searching,
    sequences,
    shapes,
    signal,
)
from pentad.onnx.registry import OPS

__all__ = ["OPS"]
