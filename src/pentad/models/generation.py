"""Generates tokens one at a time. Each step is one plan: the model, the cache's update and the choice."""

import math
from collections.abc import Iterator, Sequence

from pentad.errors import ArgumentError
from pentad.ir.types import accumulator, int64
from pentad.models.decoder import Cache, Decoder
from pentad.nn import functional
from pentad.tensor import functions, random
from pentad.tensor.creation import arange, asarray, astype, ones_like
from pentad.tensor.handle import Tensor
from pentad.tensor.jit import jit

_CAPACITY_STEP = 64  # Lengths within one step share their kernels.
_HOPELESS = -40.0  # A token whose score is so far below the best, which is 0, is never drawn.
_BASE, _DIGITS = 8, 8  # Together the 24 bits of a float32.


def _highest(scores: Tensor, weights: Tensor, total: float) -> Tensor:
    """Keeps the fewest of each row's highest scores whose weights reach `total`, and those that tie with the last.

    Sorting a vocabulary would take as long as a small model's step, so this searches for the cutoff, a digit at a time.
    """
    cutoff = functions.maximum(functions.min(scores, axis=-1, keepdims=True), _HOPELESS)
    span, digits = -cutoff, arange(_BASE, dtype=scores.dtype, device=scores.device)
    for _ in range(_DIGITS):
        span = span / _BASE
        trials = cutoff + span * digits
        kept = functions.sum(functions.where(scores[:, None] >= trials[..., None], weights[:, None], 0), axis=-1)
        is_enough = kept >= max(total, 1e-30)  # A total that float32 rounds to 0 must still keep the best.
        cutoff = functions.max(functions.where(is_enough, trials, cutoff), axis=-1, keepdims=True)
    return functions.where(scores >= cutoff, scores, -math.inf)


def choose(logits: Tensor, temperature: float, top_k: int | None, top_p: float) -> Tensor:
    """A token for each row, as a column. It is one of the `top_k` likeliest, and of the fewest that make up `top_p`."""
    if temperature <= 1e-30:  # Below that, float32 cannot tell a draw from the likeliest token.
        return functions.argmax(logits, axis=-1, keepdims=True)
    logits = astype(logits, accumulator(logits.dtype))
    scores = (logits - functions.max(logits, axis=-1, keepdims=True)) / temperature
    if top_k is not None:
        scores = _highest(scores, ones_like(scores), top_k)
    if top_p < 1:
        scores = _highest(scores, functional.softmax(scores, -1), top_p)
    return random.categorical(scores)[:, None]


def generate(
    model: Decoder,
    prompt: Sequence[int],
    count: int,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float = 1.0,
) -> Iterator[int]:
    """Up to `count` tokens that follow `prompt`: the likeliest, or with a temperature, drawn at random."""
    limit, device = model._extent.positions, model._table.weight.device
    if not prompt:
        raise ArgumentError("The prompt must have at least one token.")
    if len(prompt) + count > limit:
        raise ArgumentError(
            f"The prompt has {len(prompt)} tokens, so {count} more would pass the model's limit of {limit}."
        )
    if not 0 <= temperature < math.inf:
        raise ArgumentError(f"A temperature is a number that is not negative, not {temperature}.")
    if top_k is not None and top_k < 1:
        raise ArgumentError(f"top-k is a positive integer, not {top_k}.")
    if not 0 < top_p <= 1:
        raise ArgumentError(f"top-p is above 0 and at most 1, not {top_p}.")
    cache = Cache(model, min(limit, -(-(len(prompt) + count) // _CAPACITY_STEP) * _CAPACITY_STEP))

    @jit
    def step(tokens: Tensor) -> Tensor:
        return choose(model._next_logits(tokens, cache), temperature, top_k, top_p)

    def tokens() -> Iterator[int]:
        if count > 1:  # A trial step compiles the plan for single tokens now, so that the stream never stalls.
            step(asarray([prompt[:1]], dtype=int64, device=device))
            cache.length[...] = 0
        latest = asarray([prompt], dtype=int64, device=device)
        for _ in range(count):
            latest = step(latest)
            yield int(latest)

    return tokens()
