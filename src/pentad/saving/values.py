"""A program's own values in a checkpoint. They become JSON, in which each array is a name.

JSON's own objects are used only as tags, so that tuples, and keys that are not text, come back as they were.
"""

from typing import Any

import numpy as np

from pentad.errors import ArgumentError
from pentad.saving.file import Arrays
from pentad.tensor.creation import asarray
from pentad.tensor.handle import Tensor, type_name


def encode(name: str, value: Any, arrays: Arrays) -> Any:
    """It adds the value's arrays to `arrays`, under names that start with `name`."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Tensor | np.ndarray):
        arrays[name] = asarray(value, device=None if isinstance(value, Tensor) else "cpu").numpy()
        return {"tensor" if isinstance(value, Tensor) else "array": name}
    if type(value) in (list, tuple):
        items = [encode(f"{name}.{i}", item, arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": encode(name, [list(pair) for pair in value.items()], arrays)}
    raise ArgumentError(
        f"`{name.partition('.')[0]}` holds a {type_name(value)}, which a checkpoint cannot. It takes modules, "
        "optimizers, scalers and accumulators, each under a keyword of its own; and numbers, text, None, tensors and "
        "NumPy arrays, in any lists, tuples and dictionaries."
    )


def decode(value: Any, arrays: Arrays) -> Any:
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, inner),) = value.items()
    if tag in ("tensor", "array"):
        return asarray(arrays[inner]) if tag == "tensor" else arrays[inner]
    return {"tuple": tuple, "dict": dict}[tag](decode(inner, arrays))
