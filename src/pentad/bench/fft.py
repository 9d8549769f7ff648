"""Batches of complex Fourier transforms: powers of two, smooth lengths and a prime."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import pentad as pt
from pentad.bench.ops import Case, for_torch, on_host, random
from pentad.bench.timing import installed, torch_for
from pentad.library.fft import flops
from pentad.runtime.device import Device


def fft(device: Device) -> Iterator[Case]:
    points = 1 << (21 if device == "cpu" else 26)
    for n in (64, 1000, 1024, 4096, 4099, 65536):
        x = random(device, (points // n, n), pt.float32) + 1j * random(device, (points // n, n), pt.float32)
        libraries: dict[str, Callable[[], Any]] = {"Pentad": partial(pt.fft.fft, x)}
        if device == "cpu" and (scipy := installed("scipy")):
            libraries["SciPy"] = partial(scipy.fft.fft, x.numpy(), workers=device.units)
        elif device != "cpu" and (torch := torch_for(device)):
            libraries["cuFFT"] = partial(torch.fft.fft, for_torch(x))
        exact, work = np.fft.fft(on_host(x[-4:])), 1e-9 * len(x) * flops(n)
        yield Case(f"{len(x):,} of {n:,}", x.dtype, work, "GFLOP/s", libraries, exact, lambda out: out[-4:])
