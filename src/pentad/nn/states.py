"""Checks the names and converts the entries of a `state_dict`, for modules and optimizers alike."""

from typing import Any

import numpy as np

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.ir.types import DType
from pentad.nn.shards import placement
from pentad.tensor.creation import asarray, from_dlpack
from pentad.tensor.functions import reshape
from pentad.tensor.handle import Tensor


def require_names(owner: str, missing: list[str], unknown: list[str]) -> None:
    faults = [f"{what}: {_some(names)}" for what, names in (("Missing", missing), ("Unknown", unknown)) if names]
    if faults:
        raise ArgumentError(f"The state does not fit {owner}. {'. '.join(faults)}.")


def converted(name: str, value: Any, like: Tensor, dtype: DType | None = None) -> Tensor:
    """An entry of a state, with the shape and device of `like`, and by default its dtype.

    A shard takes its part of an entry that is whole.
    """
    try:
        if hasattr(value, "detach") and hasattr(value, "__dlpack__"):
            # PyTorch's NumPy view refuses bfloat16, parameters and a GPU's memory.
            value = from_dlpack(value.detach().cpu(), copy=True)
        if (shard := placement(like).shard) and getattr(value, "shape", None) == shard.whole:
            value = shard.of(value, reshape if isinstance(value, Tensor) else np.reshape)
        new = asarray(value, dtype=dtype or like.dtype, device=like.device)
    except (ArgumentError, DTypeError) as error:
        raise type(error)(f"`{name}` cannot be loaded. {error}") from None
    if new.shape != like.shape:
        raise ShapeError(f"`{name}` has the shape {like.shape}, but the state's has {new.shape}.")
    return new


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
