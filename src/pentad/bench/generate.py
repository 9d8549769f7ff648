"""Greedy decoding of one stream, beside `transformers` in PyTorch's eager mode."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pentad.bench.models.libraries import greedy_tokens
from pentad.bench.timing import installed, torch_for
from pentad.ir.types import DType
from pentad.models.generation import generate
from pentad.models.loading import load_decoder
from pentad.runtime.device import Device

_ROUNDS, _PROMPT_TOKENS = 5, 8


@dataclass(frozen=True)
class Row:
    library: str
    tokens_per_second: float  # After the first token.
    same_tokens: bool  # As Pentad's.
    ratio: float  # Pentad's speed over this library's.


def _peer(
    torch: Any, transformers: Any, name: str, device: Device, dtype: DType, prompt: list[int]
) -> Callable[[], Iterator[int]]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=str(dtype)).to(device.name).eval()
    return lambda: greedy_tokens(torch, model, torch.tensor([prompt], device=device.name))


def measure(device: Device, name: str, count: int, dtype: DType, int8: bool) -> list[Row]:
    model = load_decoder(name, device, dtype, int8=False)
    prompt = np.random.default_rng(0).integers(model.lm_head.out_features, size=_PROMPT_TOKENS).tolist()
    streams = {"Pentad": lambda: generate(model, prompt, count)}
    if int8:
        rounded = load_decoder(name, device, dtype, int8=True)
        streams["Pentad, int8 weights"] = lambda: generate(rounded, prompt, count)
    if (torch := torch_for(device)) and (transformers := installed("transformers")):
        streams["transformers (PyTorch eager)"] = _peer(torch, transformers, name, device, dtype, prompt)
    speeds: dict[str, list[float]] = {library: [] for library in streams}
    results = {}
    for _ in range(_ROUNDS):
        for library, start in streams.items():
            stream = start()
            first, began = next(stream), time.perf_counter()
            results[library] = [first, *itertools.islice(stream, count - 1)]
            speeds[library].append((count - 1) / (time.perf_counter() - began))
    medians = {library: statistics.median(values) for library, values in speeds.items()}
    return [
        Row(library, speed, results[library] == results["Pentad"], medians["Pentad"] / speed)
        for library, speed in medians.items()
    ]
