"""Square matrix products: speed, and error against float64."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import pentad as pt
from pentad.bench import fragments
from pentad.bench.ops import on_host
from pentad.bench.timing import Contender, installed, median_seconds, torch_for
from pentad.errors import ArgumentError
from pentad.ir.types import DType
from pentad.runtime.device import Device

_CHECKED_ROWS = 64  # The error is taken on these, since a whole float64 product takes the host too long.


@dataclass(frozen=True)
class Row:
    n: int
    dtype: str
    library: str
    gflops: float
    error: float  # The Frobenius norm of the difference, relative to that of the exact product.
    ratio: float  # Pentad's speed over this library's.


def defaults(device: Device) -> tuple[list[int], list[DType]]:
    if device.is_simulated:
        raise ArgumentError(f"The times of {device} say nothing of any hardware. Choose another device.")
    if not device.target.has("mma"):
        return [1024, 2048], [pt.float32]
    return [4096, 8192], [pt.float16, pt.bfloat16]


def numpy_name(workers: int) -> str:
    """With its BLAS and that library's kernel, since OpenBLAS does not always pick its best."""
    control = installed("threadpoolctl")
    pools = [pool for pool in control.threadpool_info() if "numpy" in pool["filepath"]] if control else []
    if not pools:
        return "NumPy"
    control.threadpool_limits(workers, user_api="blas")
    return f"NumPy ({pools[0]['internal_api']}, {pools[0].get('architecture', 'unknown kernel')})"


def _contenders(device: Device, a: Any, b: Any, dtype: DType) -> list[Contender]:
    x, y = pt.asarray(a, device=device), pt.asarray(b, device=device)
    found = [Contender("Pentad", lambda: pt.matmul(x, y), device.queue.synchronize)]
    if device.target.has("mma_ampere" if dtype is pt.bfloat16 else "mma") and dtype.is_half:
        # The other two ways to program Tensor Cores.
        template = pt.blas.Gemm((128, 256, 64) if device.target.has("wgmma") else (128, 128, 32))
        found.append(Contender("Pentad, template", lambda: template(x, y), device.synchronize))
        found.append(Contender("Pentad, fragments", lambda: fragments.multiply(x, y), device.synchronize))
    if device.shares_host_memory and not dtype.is_half:
        found.append(Contender(numpy_name(device.target.units), lambda: a @ b))
    if torch := torch_for(device):
        p, q = (torch.from_numpy(m.astype(np.float64)).to(device.name, getattr(torch, dtype.name)) for m in (a, b))
        on_gpu = not device.shares_host_memory
        wait = (lambda: torch.cuda.synchronize(device.name)) if on_gpu else tuple
        found.append(Contender("PyTorch (cuBLAS)" if on_gpu else "PyTorch", lambda: p @ q, wait))
    return found


def measure(device: Device, sizes: Sequence[int], dtypes: Sequence[DType]) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for n in sizes:
        for dtype in dtypes:
            a, b = (rng.standard_normal((n, n), np.float32).astype(dtype.numpy) for _ in range(2))
            rows = slice(None, None, max(1, n // _CHECKED_ROWS))
            exact = on_host(a[rows]) @ on_host(b)
            contenders = _contenders(device, a, b, dtype)
            errors = [np.linalg.norm(on_host(c.run()[rows]) - exact) / np.linalg.norm(exact) for c in contenders]
            times = median_seconds(contenders)
            for contender, seconds, error in zip(contenders, times, errors, strict=True):
                yield Row(n, dtype.name, contender.name, 2 * n**3 / seconds / 1e9, float(error), seconds / times[0])
