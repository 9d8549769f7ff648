"""Circuits of logic gates, and adders made of them. `&`, `|`, `^` and `~` on wires build gates.

A gate with a constant input is never built. So one description of an adder serves for every place in a tree: a full
adder that meets a 0 becomes a half adder, and one that meets two becomes a wire.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

_GATES: dict[str, Any] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert}


class Wire:
    """An input of the circuit, or the output of a gate."""

    def __init__(self, gate: str = "", *inputs: Wire) -> None:
        self.gate, self.inputs = gate, inputs
        self.depth: int = 1 + max((wire.depth for wire in inputs), default=-1)

    def __and__(self, other: Wire) -> Wire:
        if ZERO in (self, other):
            return ZERO
        return other if self is ONE else self if other is ONE else Wire("and", self, other)

    def __or__(self, other: Wire) -> Wire:
        if ONE in (self, other):
            return ONE
        return other if self is ZERO else self if other is ZERO else Wire("or", self, other)

    def __xor__(self, other: Wire) -> Wire:
        for constant, wire in ((self, other), (other, self)):
            if constant in (ZERO, ONE):
                return wire if constant is ZERO else ~wire
        return Wire("xor", self, other)

    def __invert__(self) -> Wire:
        return ONE if self is ZERO else ZERO if self is ONE else Wire("not", self)


ZERO, ONE = Wire(), Wire()
Word = list[Wire]  # The least significant bit first.


def carry_save_add(x: Word, y: Word, z: Word) -> tuple[Word, Word]:
    """Two words with the same sum as these three. No carry travels, so the delay is one full adder's at any width."""
    sums, carries = [], [ZERO]
    for bits in zip(x, y, z, strict=True):
        a, b, c = sorted(bits, key=lambda wire: wire.depth)  # The latest bit passes the fewest gates.
        differ = a ^ b
        sums.append(differ ^ c)
        carries.append((a & b) | (differ & c))
    return sums, carries[:-1]


def prefix_add(x: Word, y: Word) -> Word:
    """Sklansky's adder. Each round doubles the blocks of which it knows whether they make a carry or pass one on."""
    differ = [a ^ b for a, b in zip(x, y, strict=True)]
    makes, passes = [a & b for a, b in zip(x, y, strict=True)], list(differ)
    for half in (1 << level for level in range((len(x) - 1).bit_length())):
        for i in range(len(x)):
            if i & half:
                below = i // half * half - 1
                makes[i], passes[i] = makes[i] | (passes[i] & makes[below]), passes[i] & passes[below]
    return [bit ^ carry for bit, carry in zip(differ, [ZERO, *makes], strict=False)]


class Circuit:
    """The gates on which some outputs depend."""

    def __init__(self, outputs: Word) -> None:
        inputs_of: dict[Wire, Sequence[Wire]] = {}
        waiting = list(outputs)
        while waiting:
            if (wire := waiting.pop()) not in inputs_of:
                inputs_of[wire] = wire.inputs
                waiting += wire.inputs
        self._outputs = outputs
        self._in_order = [wire for wire in TopologicalSorter(inputs_of).static_order() if wire.gate]
        self.gates = Counter(wire.gate for wire in self._in_order)
        self.depth = max(wire.depth for wire in outputs)

    def __call__(self, inputs: Mapping[Wire, Any]) -> list[Any]:
        """Each input is an array of bytes, whose every bit is a case of its own."""
        values = {ZERO: np.uint8(0), ONE: np.uint8(255), **inputs}
        for wire in self._in_order:
            values[wire] = _GATES[wire.gate](*(values[each] for each in wire.inputs))
        return [values[wire] for wire in self._outputs]
