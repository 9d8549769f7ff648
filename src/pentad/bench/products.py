"""Matrix products: squares, the shapes of real models, ragged ones, and batches of small ones."""

from collections.abc import Iterator
from typing import Any

import pentad as pt
from pentad.bench.gemm import numpy_name
from pentad.bench.ops import Case, for_torch, on_host, random
from pentad.bench.timing import torch_for
from pentad.runtime.device import Device

_CHECKED = 48  # Rows and columns.
_TOKENS = 8192
# The inputs and outputs of each layer's weights.
_LAYERS = {
    "GPT-2": [(768, 2304), (768, 768), (768, 3072), (3072, 768), (768, 50304)],
    "Llama 7B": [(4096, 4096), (4096, 11008), (11008, 4096)],
}
_ON_CPU = [*((n, n, n) for n in (64, 128, 256, 512, 1024, 2048, 4096)), (1000, 1001, 999), (197, 3072, 768)]
_ON_CPU += [(1, 4096, 4096), (8, 3072, 768), (32, 4096, 1024), (4096, 32, 1024), (2048, 2048, 32), (64, 64, 16384)]


def _uniform(a: pt.Tensor, b: pt.Tensor) -> tuple[pt.Tensor, pt.Tensor]:
    return pt.random.uniform(a.shape, device=a.device), pt.random.uniform(b.shape, device=b.device)


def _scaled(a: pt.Tensor, b: pt.Tensor) -> tuple[pt.Tensor, pt.Tensor]:
    """Each column of `a` by up to 2^±30, and each row of `b` back, so that the smallest elements count in full."""
    scales = 2.0 ** (60 * pt.random.uniform(a.shape[1:], device=a.device) - 30)
    return a * scales, b / scales[:, None]


def product(
    device: Device,
    sizes: tuple[int, int, int],
    dtype: Any,
    layouts: str = "nn",
    label: str = "",
    change: Any = None,
    **options: Any,
) -> Case:
    """`layouts` has a letter for each factor, which is "t" if it lies transposed."""
    m, n, k = sizes
    a, b = (
        random(device, shape, dtype) if layout == "n" else random(device, shape[::-1], dtype).T
        for shape, layout in zip(((m, k), (k, n)), layouts, strict=True)
    )
    a, b = change(a, b) if change else (a, b)
    rows, columns = (slice(None, None, max(1, size // _CHECKED)) for size in (m, n))
    libraries = {"Pentad": lambda: pt.matmul(a, b, **options)}
    if device == "cpu" and dtype is pt.float32:
        x, y = (z.numpy() if layout == "n" else z.T.numpy().T for z, layout in zip((a, b), layouts, strict=True))
        libraries[numpy_name(device.units)] = lambda: x @ y
    if torch := torch_for(device):
        p, q, multiply = for_torch(a), for_torch(b), torch._int_mm if dtype is pt.int8 else torch.matmul
        libraries["PyTorch" if device == "cpu" else "cuBLAS"] = lambda: multiply(p, q)
    exact, name = on_host(a[rows]) @ on_host(b[:, columns]), f"{label} {m}×{n}×{k} {layouts}".strip()
    return Case(name, dtype, m * n * k * 2e-9, "GFLOP/s", libraries, exact, lambda out: out[rows, columns])


def products(device: Device) -> Iterator[Case]:
    """16-bit floats."""
    if device == "cpu":
        yield from (product(device, (n, n, n), pt.bfloat16) for n in (1024, 2048))
        return
    for n, dtype in zip((1024, 2048, 4096, 8192), [pt.float16, pt.bfloat16] * 2, strict=True):
        yield from (product(device, (n, n, n), dtype, layouts) for layouts in ("nn", "nt", "tn", "tt"))
    for model, layers in _LAYERS.items():
        for inputs, outputs in layers:  # Forward, and the gradients of the input and of the weights.
            yield product(device, (_TOKENS, outputs, inputs), pt.bfloat16, "nt", model)
            yield product(device, (_TOKENS, inputs, outputs), pt.bfloat16, "nn", model)
            yield product(device, (outputs, inputs, _TOKENS), pt.bfloat16, "tn", model)
    for sizes in ((3000, 5000, 1000), (4097, 4095, 1031), (128, 4096, 4096), (256, 256, 65536)):
        yield product(device, sizes, pt.float16)


def float32(device: Device) -> Iterator[Case]:
    if device == "cpu":
        yield from (product(device, sizes, pt.float32) for sizes in _ON_CPU)
        return
    for precision in ("float32", "refined"):
        for n in (1024, 4096, 8192, 16384):
            yield product(device, (n, n, n), pt.float32, label=precision, precision=precision)
        yield product(device, (4096,) * 3, pt.float32, "nn", f"{precision}, uniform", _uniform, precision=precision)
    yield product(device, (4096,) * 3, pt.float32, "nn", "float32, columns × 2^±30", _scaled)


def int8(device: Device) -> Iterator[Case]:
    for n in (1024, 2048) if device == "cpu" else (4096, 8192):
        yield from (product(device, (n, n, n), pt.int8, layouts, out_dtype=pt.int32) for layouts in ("nt", "nn"))


def small(device: Device) -> Iterator[Case]:
    for side in () if device == "cpu" else (4, 8, 16, 23, 32, 64):
        count = min(1 << 20, (1 << 26) // side**2)
        a, b = (random(device, (count, side, side), pt.float16) for _ in range(2))
        libraries = {"Pentad": lambda: a @ b}
        if torch_for(device):
            p, q = for_torch(a), for_torch(b)
            libraries["cuBLAS"] = lambda: p @ q
        exact, name = on_host(a[::997]) @ on_host(b[::997]), f"{count:,} of {side}×{side}"
        yield Case(name, a.dtype, a.size * 6e-9, "GB/s", libraries, exact, lambda out: out[::997])
