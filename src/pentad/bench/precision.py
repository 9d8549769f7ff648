"""What refinement costs and gains: the experiment of Markidis et al., 2018 (arXiv 1803.04014).

Square products of numbers that are uniform in [-1, 1), by each method, against float64.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import pentad as pt
from pentad.bench.ops import on_host
from pentad.bench.timing import Contender, device_seconds
from pentad.graph.products import matmul
from pentad.library.precision import METHODS, Method
from pentad.profiler.plot import new_figure, write_figure
from pentad.runtime.device import Device
from pentad.tensor.handle import apply

_CHECKED = 64  # Rows and columns.
_REFINED = METHODS["refined"]
assert _REFINED
_METHODS = {
    "float16: no refinement": METHODS["float16"],
    "tf32: no refinement": METHODS["tf32"],
    "refined_a: one side": METHODS["refined_a"],
    "both sides, 4 products": replace(_REFINED, terms=((1, 1), *_REFINED.terms)),
    "refined: both sides, 3 products": _REFINED,
    "float32: the default": METHODS["float32"],
    "fma: plain cores": None,
    "plain cores, float16 operands": None,
}


@dataclass(frozen=True)
class Row:
    n: int
    method: str
    tflops: float | None  # 2n³ over the time, however many products that takes.
    peak_share: float | None  # Of the units that do the work, counting every product.
    largest_error: float
    error: float  # The Frobenius norm of the difference, relative to that of the exact product.


def default_sizes(device: Device) -> list[int]:
    return [512, 1024, 2048, 4096, 8192, 16384] if device.target.has("ptx") else [128, 256, 512, 1024]


def _share(device: Device, method: Method | None, flops: float, launches: int) -> float:
    plain, tensor = device.peak_flops
    if method is None or launches == 1:  # The default leaves small products to plain cores.
        return flops / plain
    return flops * len(method.terms) / (tensor / 2 if method.dtype is pt.float32 else tensor)


def measure(device: Device, sizes: Sequence[int]) -> Iterator[Row]:
    pt.random.seed(0)
    for n in sizes:
        a, b = (2 * pt.random.uniform((n, n), device=device) - 1 for _ in range(2))
        halves, some = (pt.astype(a, pt.float16), pt.astype(b, pt.float16)), slice(None, None, max(1, n // _CHECKED))
        exact = on_host(a[some]) @ on_host(b[:, some])
        for name, method in _METHODS.items():
            run = partial(apply, matmul, halves if "operands" in name else (a, b), method, pt.float32)
            difference, tflops, share = on_host(run()[some, some]) - exact, None, None
            if device.target.has("ptx"):
                (seconds,) = device_seconds(device, [Contender(name, run, device.synchronize)], 3)
                launches = len(pt.explain(run, layers="graph").kernels)
                tflops, share = 2e-12 * n**3 / seconds, _share(device, method, 2 * n**3 / seconds, launches)
            errors = float(abs(difference).max()), float(np.linalg.norm(difference) / np.linalg.norm(exact))
            yield Row(n, name, tflops, share, *errors)


def plot(rows: Sequence[Row], path: str | os.PathLike[str]) -> None:
    panels = {"largest_error": "Largest error"} | ({"tflops": "TFLOP/s"} if rows[0].tflops else {})
    figure = new_figure(7 * len(panels), 5)
    for place, (field, label) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place)
        for name in _METHODS:
            own = [row for row in rows if row.method == name]
            axes.loglog([row.n for row in own], [getattr(row, field) for row in own], "o-", label=name)
        axes.set_xscale("log", base=2)
        axes.set(xlabel="n", ylabel=label)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2 * len(panels))
    write_figure(figure, path)
