"""The `_foreach_` ops of optimizers, as one op for each tensor. Fusion then joins each parameter's whole update."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from pentad.torch.ops.table import DECOMPOSITIONS

_SAME_NAME = """
    abs add ceil clamp_max clamp_min cos div erf exp expm1 floor lerp log log1p mul neg pow reciprocal round rsqrt
    sigmoid sign sin sqrt sub tanh trunc
"""
_OF_ONE: dict[str, Callable[..., Any]] = {name: getattr(torch, name) for name in _SAME_NAME.split()} | {
    "addcdiv": lambda x, a, b, value=1: x + value * (a / b),
    "addcmul": lambda x, a, b, value=1: x + value * a * b,
    "copy": torch.ops.aten.copy,
    "max": torch.max,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": torch.linalg.vector_norm,
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
    count = next(len(x) for x in arguments if isinstance(x, list | tuple))
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in arguments)
    return [function(*row, **options) for row in zip(*columns, strict=True)]


for _name, _function in _OF_ONE.items():
    _packet = getattr(torch.ops.aten, f"_foreach_{_name}")
    for _overload in _packet.overloads():
        # With `.Tensor`, these two take their factors as the elements of one tensor.
        if not (_overload.endswith("out") or (_name.startswith("addc") and _overload == "Tensor")):
            DECOMPOSITIONS[getattr(_packet, _overload)] = functools.partial(_for_each, _function)
