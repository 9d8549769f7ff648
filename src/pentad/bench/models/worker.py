"""One library on one case, in a process of its own. So its start and its peak memory are its own too."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import pentad as pt
from pentad.bench.models.cases import Case
from pentad.bench.models.libraries import NEEDS, prepare
from pentad.bench.ops import on_host
from pentad.bench.timing import installed
from pentad.targets import get_device

_CACHES = ("PENTAD_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
_COMPARED_STEPS = 3  # Of training. The later losses depend on the gradients and on the optimizer.


class _Worker:
    def start(self, library: str, case: Case, folder: Path, device: str) -> tuple[float, Any]:
        """The seconds from the model's files to its first result, after the imports; and the output to compare."""
        os.environ.update({name: str(folder / f"{library} {name}".replace(" ", "-")) for name in _CACHES})
        self._case, self._device = case, get_device(device)
        self._torch = {name: installed(name) for name in NEEDS.get(library, ())}.get("torch")
        began = time.perf_counter()
        self._run = prepare(library, case, folder, self._device, np.load(folder / "input.npy"))
        result = self._run()
        outputs = [next(result) if case.task == "decode" else on_host(result)]
        seconds = time.perf_counter() - began
        if case.task == "train":
            outputs += [on_host(self._run()) for _ in range(_COMPARED_STEPS - 1)]
        return seconds, np.array([*outputs, *(result if case.task == "decode" else ())])

    def turn(self, repeats: int) -> float:
        """The seconds of one result, or of one token after the first."""
        if self._case.task == "decode":
            next(tokens := self._run())
            began, count = time.perf_counter(), sum(1 for _ in tokens)
        else:
            began, count = time.perf_counter(), repeats
            for _ in range(repeats):
                self._run()
        if not self._device.shares_host_memory:
            (self._torch.cuda if self._torch else self._device).synchronize()
        return (time.perf_counter() - began) / count

    def peak_bytes(self) -> int:
        """On a GPU, those that the library's tensors took. On the CPU, those of the whole process."""
        if self._device.shares_host_memory:
            # getrusage's figure would start from that of the process that launched this one.
            return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        return self._torch.cuda.max_memory_allocated() if self._torch else self._device.memory_stats().peak

    def work(self) -> tuple[float, float]:
        """The FLOPs of one result and the bytes that its kernels move, as Pentad's profiler counts them."""
        run = self._run
        if self._case.task == "decode":
            (run := run().__next__)()
        with pt.profile() as profile:
            run()
        kernels = profile.report().kernels
        return sum(row.flops for row in kernels), sum(row.bytes for row in kernels)


_worker = _Worker()


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_worker, method)(*arguments)


@contextmanager
def process() -> Iterator[Any]:
    """Yields a function that calls a method of `_Worker`, by its name, in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda method, *arguments: pool.submit(_call, method, *arguments).result()
