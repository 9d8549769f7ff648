"""Rotary positions (Su et al., 2021).

Element i of a head and element i + width / 2 are a point in a plane, which is turned by the token's position times
the plane's frequency. The product of a query and a key then depends only on how far apart they are.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from pentad.errors import ModelError
from pentad.ir.types import DType, accumulator
from pentad.models.settings import POSITIVE, one_of
from pentad.tensor.creation import asarray, astype
from pentad.tensor.functions import cos, flip, reshape, sin
from pentad.tensor.handle import Tensor

Turns = tuple[Tensor, Tensor]
_PARAMETERS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


def frequencies(width: int, rope: Mapping[str, Any]) -> list[float]:
    """Each plane's, in radians a position. `rope` is the `rope_parameters` of config.json."""
    kind = one_of(*_PARAMETERS).checked("rope_type", rope.get("rope_type", rope.get("type", "default")))
    needed = ("rope_theta", *_PARAMETERS[kind])
    for name, value in rope.items():
        if name not in ("rope_type", "type", *needed) and (name, value) != ("partial_rotary_factor", 1):
            raise ModelError(f"{name} is {value!r}, which Pentad does not implement for the rope_type {kind!r}.")
    theta, *scaling = (POSITIVE.checked(f"the rope's {name}", rope.get(name)) for name in needed)
    plain = [theta ** (-i / width) for i in range(0, width, 2)]
    if kind == "llama3":
        return [_as_llama3(frequency, *scaling) for frequency in plain]
    return [frequency / scaling[0] for frequency in plain] if kind == "linear" else plain


def _as_llama3(frequency: float, factor: float, low: float, high: float, context: float) -> float:
    """Planes that turned under `low` times in the first context are slowed, and those over `high` times are not."""
    turns = context * frequency / math.tau
    kept = 0 if turns <= low else 1 if turns >= high else (turns - low) / (high - low)
    return frequency * (kept + (1 - kept) / factor)


def turns_at(positions: Tensor, rates: Sequence[float], dtype: DType) -> Turns:
    """Cosines and sines, of (length, 2, planes). Angles never have 16 bits, which could not count the positions."""
    signed = asarray([[-rate for rate in rates], list(rates)], dtype=accumulator(dtype), device=positions.device)
    angles = astype(positions, signed.dtype)[:, None, None] * signed
    return cos(angles), sin(angles)


def rotate(x: Tensor, turns: Turns) -> Tensor:
    """(a, b) becomes (a cos - b sin, b cos + a sin), for x of (..., length, width)."""
    pairs = reshape(x, (*x.shape[:-1], 2, x.shape[-1] // 2))
    return reshape(astype(pairs * turns[0] + flip(pairs, axis=-2) * turns[1], x.dtype), x.shape)
