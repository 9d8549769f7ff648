"""Reads and writes a vector whose lanes each have their own offset in memory.

Gather and scatter instructions are slow, and most CPUs lack them, so lanes that are neighbours in memory take one
masked load or store. Where that is not known at compile time, it is tested.
"""

from collections.abc import Callable
from dataclasses import dataclass

from pentad.ir.types import DType
from pentad.targets.cpu.memory import masked_load, masked_store
from pentad.targets.cpu.vectors import all_of, any_of
from pentad.targets.llvm.writer import Reg, Writer, sequence


@dataclass
class Scattered:
    w: Writer
    dtype: DType
    pointer: Reg
    offsets: Reg  # In 64 bits: one for each lane, or only the first lane's if the rest are known to follow it.
    mask: Reg

    def read(self, fill: Reg) -> Reg:
        w, result = self.w, self.w.variable(fill)
        self._by_case(
            lambda address: w.set(result, w.load(address, self.dtype, fill.lanes)),
            lambda address: w.set(result, masked_load(w, address, self.dtype, self.mask, fill)),
        )
        return w.get(result)

    def write(self, vector: Reg) -> None:
        self._by_case(
            lambda address: self.w.store(address, self.dtype, vector),
            lambda address: masked_store(self.w, address, self.dtype, self.mask, vector),
        )

    def _by_case(self, whole: Callable[[Reg], None], masked: Callable[[Reg], None]) -> None:
        """`whole` gets the address of neighbours that are all active; `masked` that, or one for each lane."""
        w, lanes, first = self.w, self.mask.lanes, self.w.extract(self.offsets, 0)
        start, plain = w.advance(self.pointer, self.dtype, first), all_of(w, self.mask)
        if lanes == 1:
            return w.branch(plain, lambda: whole(start))
        if self.offsets.lanes > 1:
            following = w.binary("add", w.splat(first, lanes), sequence(range(lanes), "i64"))
            plain = w.binary("and", plain, all_of(w, w.binary("icmp eq", self.offsets, following)))

        def otherwise() -> None:
            w.branch(any_of(w, self.mask), lambda: masked(w.advance(self.pointer, self.dtype, self.offsets)))

        return w.branch(plain, lambda: whole(start), otherwise)
