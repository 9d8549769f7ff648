"""A user's own int8 multiplier, as the table of its products."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pentad.errors import ChipError

# Four times the largest true product. Beyond it, a table is for other operands.
LARGEST_PRODUCT = 1 << 16


def load_table(path: str | os.PathLike[str]) -> NDArray[np.int32]:
    """The product of the activation `a` and the weight `b`, both int8, is `table[a & 255, b & 255]`."""
    try:
        with open(path, "rb") as file:
            table = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise ChipError(f"cannot read the multiplier table {path}: {error.strerror}.") from None
    except (ValueError, EOFError) as error:
        raise ChipError(f"the multiplier table {path} is not an array that numpy.save wrote: {error}") from None
    return checked_table(table, f"the multiplier table {path}")


def checked_table(table: NDArray[Any], name: str = "the multiplier table") -> NDArray[np.int32]:
    if table.shape != (256, 256):
        raise ChipError(f"{name} has the shape {table.shape}, and must have (256, 256).")
    if table.dtype.kind not in "iuf" or not np.array_equal(table, np.round(table)):
        raise ChipError(f"{name} must hold whole numbers. Its dtype is {table.dtype}.")
    if (largest := np.abs(table.astype(np.float64)).max()) > LARGEST_PRODUCT:
        raise ChipError(f"{name} holds a product of {largest:g}, beyond ±{LARGEST_PRODUCT}.")
    # Most published tables are for unsigned operands, and would give nonsense here without a word.
    if table.min() >= 0 and table.max() > 1 << 15:
        raise ChipError(
            f"{name} has no negative product, as if its operands or its products were unsigned. "
            "Entry [a & 255, b & 255] must be the signed product of a and b, which run from -128 to 127."
        )
    return np.ascontiguousarray(table, np.int32)
