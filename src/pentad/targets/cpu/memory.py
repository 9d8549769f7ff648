"""Reads and writes vectors of an array in memory, whatever its strides and wherever its edges fall."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pentad.ir.types import DType
from pentad.targets.cpu.vectors import Index, Spot, as_reg, linear, plus
from pentad.targets.llvm.writer import Reg, Writer, literal, memory_type, sequence


@dataclass
class Region:
    """A tile's elements in memory: a buffer of the program, or a window of an array."""

    w: Writer
    dtype: DType
    origin: Reg
    strides: Sequence[Index]
    # For each ragged axis, the window's start in the array and the array's extent.
    edges: dict[int, tuple[Reg, Reg]]

    def address(self, index: Sequence[Index]) -> Reg:
        return self.w.advance(self.origin, self.dtype, linear(self.w, index, self.strides))

    def limits(self) -> list[Reg | None]:
        """For each axis, the index from which on the window lies outside the array."""
        ends = {axis: self.w.binary("sub", extent, start) for axis, (start, extent) in self.edges.items()}
        return [ends.get(axis) for axis in range(len(self.strides))]

    def read(self, spot: Spot, fill: Reg | None = None) -> Reg:
        w, dtype, address, stride = self.w, self.dtype, self.address(spot.at), self._stride(spot)

        def whole() -> Reg:
            if stride in (0, 1):
                return w.splat(w.load(address, dtype, spot.lanes if stride else 1), spot.lanes)
            return w.pack([w.load(self._lane(address, stride, lane), dtype) for lane in range(spot.lanes)])

        if not self.edges:
            return whole()
        assert fill is not None
        filled = w.splat(fill, spot.lanes)
        result = w.variable(filled)

        def part(first: Reg, last: Reg) -> None:
            if stride == 1 and dtype.itemsize >= 4:
                return w.set(result, masked_load(w, address, dtype, self._mask(first, last, spot), filled))
            staged = self._staged(filled)
            with w.count(first, last) as lane:
                w.store(w.advance(staged, dtype, lane), dtype, w.load(self._lane(address, stride, lane), dtype))
            return w.set(result, w.load(staged, dtype, spot.lanes))

        self._by_edges(spot, lambda: w.set(result, whole()), part)
        return w.get(result)

    def write(self, spot: Spot, vector: Reg) -> None:
        w, dtype, address, stride = self.w, self.dtype, self.address(spot.at), self._stride(spot)

        def whole() -> None:
            if stride == 1:
                return w.store(address, dtype, vector)
            for lane in range(spot.lanes):
                w.store(self._lane(address, stride, lane), dtype, w.extract(vector, lane))

        def part(first: Reg, last: Reg) -> None:
            if stride == 1 and dtype.itemsize >= 4:
                return masked_store(w, address, dtype, self._mask(first, last, spot), vector)
            staged = self._staged(vector)
            with w.count(first, last) as lane:
                w.store(self._lane(address, stride, lane), dtype, w.load(w.advance(staged, dtype, lane), dtype))

        if self.edges:
            self._by_edges(spot, whole, part)
        else:
            whole()

    def _stride(self, spot: Spot) -> Index:
        return 1 if spot.axis is None or spot.lanes == 1 else self.strides[spot.axis]

    def _lane(self, address: Reg, stride: Index, lane: Index) -> Reg:
        return self.w.advance(address, self.dtype, linear(self.w, [lane], [stride]))

    def _staged(self, vector: Reg) -> Reg:
        staged = self.w.stack(f"[{vector.lanes} x {memory_type(self.dtype)}]", 64)
        self.w.store(staged, self.dtype, vector)
        return staged

    def _mask(self, first: Reg, last: Reg, spot: Spot) -> Reg:
        w, lanes = self.w, sequence(range(spot.lanes))
        low, high = (w.splat(w.convert("trunc", bound, "i32"), spot.lanes) for bound in (first, last))
        return w.binary("and", w.binary("icmp sge", lanes, low), w.binary("icmp slt", lanes, high))

    def _by_edges(self, spot: Spot, whole: Callable[[], None], part: Callable[[Reg, Reg], None]) -> None:
        """Runs `whole` if every lane is inside the array, else `part` on the range of lanes that is.

        A predicted branch costs less than a mask: masked stores are slow on many x86 cores, and Arm has none.
        """
        w, zero = self.w, literal(0, "i64")
        row_inside = literal(1, "i1")
        for axis, (start, extent) in self.edges.items():
            if axis != spot.axis or spot.lanes == 1:
                # Compared without sign, a negative index is too large.
                inside = w.binary("icmp ult", as_reg(plus(w, start, spot.at[axis])), extent)
                row_inside = w.binary("and", row_inside, inside)
        if spot.axis is None or spot.axis not in self.edges or spot.lanes == 1:
            return w.branch(row_inside, whole, likely=True)
        start, extent = self.edges[spot.axis]
        at, extent = as_reg(plus(w, start, spot.at[spot.axis])), w.select(row_inside, extent, zero)

        def at_edge() -> None:
            first = w.intrinsic("smax", w.binary("sub", zero, at), zero)
            last = w.intrinsic("smin", w.binary("sub", extent, at), literal(spot.lanes, "i64"))
            w.branch(w.binary("icmp slt", first, last), lambda: part(first, last))

        room = w.intrinsic("smax", w.binary("sub", extent, spot.lanes - 1), zero)
        return w.branch(w.binary("icmp ult", at, room), whole, at_edge, likely=True)


def masked_load(w: Writer, address: Reg, dtype: DType, mask: Reg, fill: Reg) -> Reg:
    """From one address, or from a vector of them."""
    fill = w.to_memory(fill)
    name = f"llvm.masked.{'load' if address.lanes == 1 else 'gather'}.{fill.suffix}.{address.suffix}"
    loaded = w.call(name, fill.element, [address, literal(dtype.itemsize, "i32"), mask, fill], fill.lanes)
    return w.from_memory(loaded, dtype)


def masked_store(w: Writer, address: Reg, dtype: DType, mask: Reg, vector: Reg) -> None:
    vector = w.to_memory(vector)
    name = f"llvm.masked.{'store' if address.lanes == 1 else 'scatter'}.{vector.suffix}.{address.suffix}"
    w.call(name, "void", [vector, address, literal(dtype.itemsize, "i32"), mask])
