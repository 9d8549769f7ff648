"""A user's own int8 multiplier, as the table of its products."""

import os

import numpy as np
from numpy.typing import NDArray

from pentad.errors import ChipError

# With these, the 32-bit accumulator can hold a sum of 32,768 products of any table.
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
    if table.shape != (256, 256):
        raise ChipError(f"the multiplier table {path} has the shape {table.shape}, and must have (256, 256).")
    if table.dtype.kind not in "iuf" or not np.array_equal(table, np.round(table)):
        raise ChipError(f"the multiplier table {path} must hold whole numbers. Its dtype is {table.dtype}.")
    if (largest := np.abs(table.astype(np.float64)).max()) > LARGEST_PRODUCT:
        raise ChipError(f"the multiplier table {path} holds a product of {largest:g}, beyond ±{LARGEST_PRODUCT}.")
    # Most published tables are for unsigned operands, and would give nonsense here without a word.
    if table.min() >= 0 and table.max() > 1 << 15:
        raise ChipError(
            f"the multiplier table {path} has no negative product, as if its operands or its products were unsigned. "
            "Entry [a & 255, b & 255] must be the signed product of a and b, which run from -128 to 127."
        )
    return np.ascontiguousarray(table, np.int32)
