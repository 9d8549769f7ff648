"""Ops that wait for memory, beside a copy of as many bytes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import pentad as pt
from pentad.bench.ops import Case, for_torch, on_host, random
from pentad.bench.timing import torch_for
from pentad.nn import functional
from pentad.runtime.device import Device


def _normalized(x: Any) -> Any:
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)


# Ours, the same in NumPy, and how often it moves its input's bytes.
_OPS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any], int]] = {
    "elementwise chain": (lambda x: pt.tanh(2 * x + 1) * x, lambda x: np.tanh(2 * x + 1) * x, 2),
    "softmax": (lambda x: functional.softmax(x, 1), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True), 2),
    "layer norm": (lambda x: functional.layer_norm(x, x.shape[1]), _normalized, 2),
    "sum of rows": (lambda x: pt.sum(x, axis=1), lambda x: x.sum(1), 1),
    "sum of columns": (lambda x: pt.sum(x.T, axis=1), lambda x: x.sum(1), 1),
}


def _copy(target: Any, source: Any) -> None:
    target.copy_(source)


def bandwidth(device: Device) -> Iterator[Case]:
    torch, nbytes = torch_for(device), 1 << (26 if device == "cpu" else 29)
    for dtype, width in ((pt.float32, 768), (pt.bfloat16, 4096), (pt.float32, 50257)):
        x = random(device, (nbytes // dtype.itemsize // width, width), dtype)
        for name, (function, exact, passes) in _OPS.items():
            libraries: dict[str, Callable[[], Any]] = {"Pentad": partial(pt.jit(function), x)}
            if torch:
                source = for_torch(x)[: len(x) * passes // 2]
                target = torch.empty_like(source)
                libraries["A copy"] = partial(_copy, target, source)
            lines, work = on_host((x.T if "columns" in name else x)[:8]), 1e-9 * passes * x.size * dtype.itemsize
            yield Case(f"{name}, {len(x)}×{width}", dtype, work, "GB/s", libraries, exact(lines), lambda out: out[:8])
