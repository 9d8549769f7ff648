"""The chip has one atomic, compare and exchange on one element. The others become loops around it."""

import math
from collections.abc import Sequence
from typing import Any

from pentad.ir import Kernel, Value
from pentad.ir.builder import as_value, const, emit, emit_all
from pentad.ir.control import Values, branch, loop, repeat
from pentad.ir.passes import rewrite
from pentad.ir.types import unsigned


def only_exchanges(kernel: Kernel) -> Kernel:
    def substitute(op: str, operands: Sequence[Value], attributes: dict[str, Any]) -> Values | None:
        if op == "scatter_atomic":
            return [_one_by_one(operands[0], operands[1:], attributes["combine"])]
        if op == "atomic" and attributes["combine"] != "compare_exchange":
            pointer, mask, value = operands
            return branch(
                mask, lambda: _retried(pointer, value, attributes["combine"]), lambda: [const(0, value.dtype)]
            )
        return None

    return rewrite(kernel, substitute) if any("atomic" in each.op for each in kernel.body.walk()) else kernel


def _read(pointer: Value) -> Value:
    return emit("load", pointer, as_value(True), const(0, pointer.dtype), count=1)


def _retried(pointer: Value, value: Value, combine: str) -> Values:
    def attempt(_: Values) -> Values:
        old, bits = _read(pointer), unsigned(value.dtype.itemsize)
        new = value if combine == "exchange" else emit(combine, old, value)
        seen = emit("atomic", pointer, as_value(True), old, new, combine="compare_exchange")
        return [seen.to(bits, bitcast=True) != old.to(bits, bitcast=True), old]

    return repeat([as_value(True), value], lambda state: state[0], attempt)[1:]


def _one_by_one(pointer: Value, tiles: Values, combine: str) -> Value:
    count = math.prod(tiles[0].shape)
    window = [as_value(number) for number in (0, count, 1)]
    arrays = [emit("allocate", dtype=tile.dtype, size=count, space="local", alignment=8) for tile in tiles]
    for array, tile in zip(arrays, tiles, strict=True):
        emit_all("store_tile", array, tile.reshape([count]), *window, ragged=(False,))

    def element(i: Value, _: Values) -> Values:
        offset, *others = (_read(emit("advance", array, i)) for array in arrays)
        old = emit("atomic", emit("advance", pointer, offset), *others, combine=combine)
        return emit_all("store", emit("advance", arrays[-1], i), as_value(True), old)

    loop(0, count, 1, [], element)
    olds = emit("load_tile", arrays[-1], const(0, pointer.dtype), *window, shape=(count,), ragged=(False,))
    return olds.reshape(tiles[0].shape)
