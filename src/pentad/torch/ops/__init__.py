"""ATen ops as nodes of our graph, in one table that the files here fill, a family each."""

from pentad.torch.ops import (
    attention,
    fourier,
    indexing,
    layers,
    lists,
    norms,
    pointwise,
    pooling,
    products,
    random,
    reductions,
    views,
)
from pentad.torch.ops.table import device_for, lower

__all__ = [
    "attention",
    "device_for",
    "fourier",
    "indexing",
    "layers",
    "lists",
    "lower",
    "norms",
    "pointwise",
    "pooling",
    "products",
    "random",
    "reductions",
    "views",
]
