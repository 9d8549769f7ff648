"""The matrix unit: how long a product takes, and what it gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pentad.ir.types import DType, accumulator
from pentad.targets.dlp.chip import Matrix
from pentad.targets.dlp.memory import Data

_ROWS_AT_ONCE = 4096  # Of a product by table, so that the looked-up products stay in the host's cache.


def _up(a: Any, b: int) -> Any:
    return -(-a // b)


@dataclass(frozen=True)
class MatrixUnit:
    """Products are (m, k) activations by (k, n) weights, whose elements have `bits` bits."""

    shape: Matrix

    def _width(self, bits: int) -> tuple[int, int]:
        """The pairs of operands that one multiplier takes at once, and the passes that it needs for them."""
        word = self.shape.word_bits
        return max(word // max(bits, self.shape.narrowest_bits), 1), _up(bits, word) ** 2

    @property
    def drains(self) -> bool:
        """Whether every product pays for filling and emptying the array."""
        return self.shape.kind != "dot" and not self.shape.overlaps_folds

    def peak(self, bits: int) -> float:
        """The multiply-accumulates of one cycle."""
        pairs, passes = self._width(bits)
        return self.shape.rows * self.shape.columns * pairs / passes

    def block(self, bits: int) -> tuple[int, int, int]:
        """The m, n and k whose multiples leave no multiplier idle."""
        rows = self.shape.rows
        columns = self.shape.columns
        pairs, _ = self._width(bits)
        return (rows, columns, pairs) if self.shape.kind == "output-stationary" else (1, columns, rows * pairs)

    def cycles(self, m: int, n: int, k: int, bits: int) -> int:
        """An array takes a product in *folds*: blocks of the operand that stays, while the others stream through."""
        if not (m and n and k):
            return 0
        rows = self.shape.rows
        columns = self.shape.columns
        pairs, passes = self._width(bits)
        if self.shape.kind == "output-stationary":
            folds = _up(m, rows) * _up(n, columns)
            stream = _up(k, pairs) * passes
            fill = rows + columns - 2
        else:  # The weights take `rows` cycles to shift in, and the last sum crosses the whole array.
            folds = _up(k, rows * pairs) * _up(n, columns)
            stream = m * passes
            fill = 2 * rows + columns - 2
        if self.shape.kind == "dot":
            return folds * stream
        return folds * max(stream, rows) + fill if self.shape.overlaps_folds else folds * (stream + fill)

    def without_zeros(self, a: Data, b: Data, bits: int) -> tuple[int, int]:
        """The cycles, and the pairs that are multiplied. The dot-product units wait for the busiest of them."""
        (k, n), (pairs, passes) = b.shape, self._width(bits)
        needed = (a != 0).astype(np.float32) @ (b != 0).astype(np.float32)
        busiest = np.maximum.reduceat(needed, np.arange(0, n, self.shape.columns), axis=1).astype(np.int64)
        lanes = self.shape.rows * pairs
        steps = np.maximum(_up(busiest, lanes), _up(k, lanes * self.shape.skip_window))
        return int(steps.sum()) * passes, int(needed.sum(dtype=np.float64))

    def reads(self, m: int, n: int, k: int, bits: int) -> tuple[int, int, int]:
        """How often it reads each activation and each weight, and writes each sum."""
        rows, columns, depth = self.block(bits)
        if self.shape.kind == "output-stationary":
            return _up(n, columns), _up(m, rows), 1
        return _up(n, columns), 1, _up(k, depth)


def product(a: Data, b: Data, dtype: DType, table: Data | None) -> Data:
    """In the accumulator's type. With a `table`, int8 products are looked up there."""
    total = accumulator(dtype).numpy
    if table is not None and dtype.name == "int8":
        return _by_table(a.view(np.uint8), b.view(np.uint8), table)
    if dtype.is_float or dtype.itemsize > 2:
        return a.astype(total, copy=False) @ b.astype(total, copy=False)
    # The host multiplies floats many times faster, and they are exact while no sum outgrows their digits.
    exact = np.float32 if len(b) * max(map(abs, dtype.limits)) ** 2 <= 1 << 24 else np.float64
    return (a.astype(exact) @ b.astype(exact)).astype(np.int64).astype(total)


def _by_table(a: Data, b: Data, table: Data) -> Data:
    sums = np.zeros((len(a), b.shape[1]), np.int32)
    for activations, weights in zip(a.T, b, strict=True):
        products = np.take(table, weights, axis=1)  # Of every activation with this row of weights.
        for i in range(0, len(a), _ROWS_AT_ONCE):
            sums[i : i + _ROWS_AT_ONCE] += np.take(products, activations[i : i + _ROWS_AT_ONCE], axis=0)
    return sums
