"""Generates tokens one at a time. Each step is one plan: the model, the cache's update and the choice."""

import math
from collections.abc import Iterator, Sequence

from pentad.errors import ArgumentError
from pentad.ir.types import int64
from pentad.models.gpt2 import GPT2, Cache
from pentad.tensor import random
from pentad.tensor.creation import asarray
from pentad.tensor.functions import argmax, max
from pentad.tensor.handle import Tensor
from pentad.tensor.jit import jit

_CAPACITY_STEP = 64  # Lengths within one step share their kernels.


def generate(model: GPT2, prompt: Sequence[int], count: int, temperature: float = 0.0) -> Iterator[int]:
    """Up to `count` tokens that follow `prompt`: the likeliest, or with a temperature, drawn at random."""
    limit, device = model._config.n_positions, model.lm_head.weight.device
    if not prompt:
        raise ArgumentError("The prompt must have at least one token.")
    if len(prompt) + count > limit:
        raise ArgumentError(
            f"The prompt has {len(prompt)} tokens, so {count} more would pass the model's limit of {limit}."
        )
    if not 0 <= temperature < math.inf:
        raise ArgumentError(f"A temperature is a number that is not negative, not {temperature}.")
    cache = Cache(model, min(limit, -(-(len(prompt) + count) // _CAPACITY_STEP) * _CAPACITY_STEP))

    @jit
    def step(tokens: Tensor) -> Tensor:
        logits = model._next_logits(tokens, cache)
        if temperature > 1e-30:  # Below that, float32 cannot tell a draw from the likeliest token.
            return random.categorical((logits - max(logits)) / temperature)[:, None]
        return argmax(logits, axis=-1, keepdims=True)

    def tokens() -> Iterator[int]:
        if count > 1:  # A trial step compiles the plan for single tokens now, so that the stream never stalls.
            step(asarray([prompt[:1]], dtype=int64, device=device))
            cache.length[...] = 0
        latest = asarray([prompt], dtype=int64, device=device)
        for _ in range(count):
            latest = step(latest)
            yield int(latest)

    return tokens()
