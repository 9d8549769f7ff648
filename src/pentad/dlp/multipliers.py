"""One cell of a matrix unit, in two designs: a Wallace tree of gates, and a table of every product."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pentad.dlp.gates import ONE, ZERO, Circuit, Wire, Word, carry_save_add, prefix_add
from pentad.errors import ArgumentError, DTypeError
from pentad.targets.dlp.multiplier_table import checked_table, load_table

_BYTES = np.arange(256, dtype=np.uint8).view(np.int8)  # In the order of a table's rows and columns.


def _signed(name: str, value: ArrayLike, bits: int) -> NDArray[np.int64]:
    array, limit = np.asarray(value), 1 << bits - 1
    if array.dtype.kind not in "iu":
        raise DTypeError(f"`{name}` must hold integers of {bits} bits, not {array.dtype}.")
    if array.size and not -limit <= int(array.min()) <= int(array.max()) < limit:
        raise ArgumentError(f"`{name}` must lie from {-limit} to {limit - 1}, to fit in {bits} bits.")
    return array.astype(np.int64)


def _partial_products(a: Word, b: Word, width: int, dropped_columns: int) -> list[Word]:
    """Baugh and Wooley's rows, one for each bit of b.

    A sign bit weighs -2ⁿ⁻¹, so its products with the other bits count negatively. Each is inverted instead, as
    -x = (1 - x) - 1, and all the -1 together are one constant, which fits in places that the rows leave free.
    """
    sign, rows = len(a) - 1, []
    for j, multiplier in enumerate(b):
        row = [ZERO] * width
        for i, multiplicand in enumerate(a):
            if i + j >= dropped_columns:
                product = multiplicand & multiplier
                row[i + j] = ~product if (i == sign) != (j == sign) else product
        rows.append(row)
    rows[0][sign + 1] = ONE
    rows[-1][2 * sign + 1 :] = [ONE] * (width - 2 * sign - 1)
    return rows


class WallaceMultiplier:
    """Computes a × b + accumulator in two's complement, gate by gate, and wraps as the hardware would.

    The partial products and the accumulator are rows. Each level of the tree turns every three rows into two, and one
    adder joins the last two. Leaving out the partial products of the lowest columns saves gates, and is approximate. It
    has the count of its `gates`, their `depth`, and the tree's `levels`.
    """

    def __init__(self, bits: int = 8, accumulator_bits: int = 32, dropped_columns: int = 0) -> None:
        if not all(isinstance(number, int) for number in (bits, accumulator_bits, dropped_columns)):
            raise DTypeError("a multiplier's widths and its dropped columns are whole numbers.")
        if not 4 <= 2 * bits <= accumulator_bits <= 64:
            raise ArgumentError(
                f"a multiplier has 2 to 32 bits, and its accumulator from twice as many to 64, not {bits} and "
                f"{accumulator_bits}."
            )
        if not 0 <= dropped_columns < 2 * bits:
            raise ArgumentError(f"`dropped_columns` must be from 0 to {2 * bits - 1}, not {dropped_columns}.")
        self._inputs = a, b, accumulator = [[Wire() for _ in range(n)] for n in (bits, bits, accumulator_bits)]
        rows, self.levels = [accumulator, *_partial_products(a, b, accumulator_bits, dropped_columns)], 0
        while len(rows) > 2:
            grouped = len(rows) // 3 * 3
            rows = [row for i in range(0, grouped, 3) for row in carry_save_add(*rows[i : i + 3])] + rows[grouped:]
            self.levels += 1
        self._circuit = Circuit(prefix_add(*rows))
        self.gates, self.depth = self._circuit.gates.total(), self._circuit.depth

    def __repr__(self) -> str:
        kinds = ", ".join(f"{count} {gate.upper()}" for gate, count in self._circuit.gates.most_common())
        return f"{self.gates} gates ({kinds}), {self.depth} deep, with {self.levels} levels of carry-save adders"

    def __call__(self, a: ArrayLike, b: ArrayLike, accumulator: ArrayLike = 0) -> NDArray[np.int64]:
        """a × b + accumulator, for integers or arrays of them."""
        given = zip(("a", "b", "accumulator"), (a, b, accumulator), self._inputs, strict=True)
        operands = np.broadcast_arrays(*(_signed(name, x, len(word)) for name, x, word in given))
        inputs = {
            wire: np.packbits(x >> place & 1)
            for x, word in zip(operands, self._inputs, strict=True)
            for place, wire in enumerate(word)
        }
        bits = [np.unpackbits(x, count=operands[0].size).astype(np.int64) for x in self._circuit(inputs)]
        bits[-1] = -bits[-1]
        return np.reshape(sum(bit << place for place, bit in enumerate(bits)), operands[0].shape)

    def table(self) -> NDArray[np.int32]:
        """Its products of all int8 pairs, as a chip's `matrix.multiplier_table` wants them."""
        if len(self._inputs[0]) < 8:
            raise ArgumentError(f"a table is for int8, and this multiplier has {len(self._inputs[0])} bits.")
        return self(_BYTES[:, None], _BYTES).astype(np.int32)


class TableMultiplier:
    """Looks up the product of two int8 at `table[a & 255, b & 255]`, and adds it to an accumulator of 32 bits.

    The table is an array of 256 × 256, or an .npy file. Its errors are summed up in `bias`, `mean_error` and
    `largest_error`.
    """

    def __init__(self, table: ArrayLike | str | os.PathLike[str]) -> None:
        is_path = isinstance(table, str | os.PathLike)
        self._table = load_table(table) if is_path else checked_table(np.asarray(table))  # type: ignore[arg-type]
        errors: Any = self._table - np.outer(_BYTES.astype(np.int32), _BYTES)
        self.bias, self.mean_error = float(errors.mean()), float(np.abs(errors).mean())
        self.largest_error = int(np.abs(errors).max())

    def __repr__(self) -> str:
        return f"A table whose error is {self.mean_error:.4g} on average and {self.largest_error} at most"

    def __call__(self, a: ArrayLike, b: ArrayLike, accumulator: ArrayLike = 0) -> NDArray[np.int64]:
        """a × b + accumulator, for integers or arrays of them."""
        products = self._table[_signed("a", a, 8) & 255, _signed("b", b, 8) & 255]
        return np.asarray(products + _signed("accumulator", accumulator, 32)).astype(np.int32).astype(np.int64)
