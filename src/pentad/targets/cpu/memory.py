"""Reads and writes vectors of an array in memory, whatever its strides and wherever its edges fall."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pentad.ir.types import DType
from pentad.targets.cpu.helpers import helper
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
        place = self.w, self.dtype, spot.lanes, self.address(spot.at), self._stride(spot)
        if not self.edges:
            return _load(*place)
        assert fill is not None
        return _load_inside(*place, fill, *self._bounds(spot))

    def write(self, spot: Spot, vector: Reg) -> None:
        place = self.w, self.dtype, vector, self.address(spot.at), self._stride(spot)
        if self.edges:
            _store_inside(*place, *self._bounds(spot))
        else:
            _store(*place)

    def _stride(self, spot: Spot) -> Index:
        return 1 if spot.axis is None or spot.lanes == 1 else self.strides[spot.axis]

    def _bounds(self, spot: Spot) -> list[Reg]:
        """Whether the vector's row is inside the array. If its own axis is ragged, also its start and the extent."""
        w, row_inside, along = self.w, literal(1, "i1"), []
        for axis, (start, extent) in self.edges.items():
            at = as_reg(plus(w, start, spot.at[axis]))
            if axis == spot.axis and spot.lanes > 1:
                along = [at, extent]
            else:  # Compared without sign, a negative index is too large.
                row_inside = w.binary("and", row_inside, w.binary("icmp ult", at, extent))
        return [row_inside, *along]


def _load(w: Writer, dtype: DType, lanes: int, address: Reg, stride: Index) -> Reg:
    if stride in (0, 1):
        return w.splat(w.load(address, dtype, lanes if stride else 1), lanes)
    return _load_lanes(w, dtype, lanes, address, as_reg(stride))


def _store(w: Writer, dtype: DType, vector: Reg, address: Reg, stride: Index) -> None:
    if stride == 1:
        w.store(address, dtype, vector)
    else:
        _store_lanes(w, dtype, vector, address, as_reg(stride))


@helper
def _load_lanes(w: Writer, dtype: DType, lanes: int, address: Reg, stride: Reg) -> Reg:
    return w.pack([w.load(_lane(w, dtype, address, stride, lane), dtype) for lane in range(lanes)])


@helper
def _store_lanes(w: Writer, dtype: DType, vector: Reg, address: Reg, stride: Reg) -> None:
    for lane in range(vector.lanes):
        w.store(_lane(w, dtype, address, stride, lane), dtype, w.extract(vector, lane))


@helper
def _load_inside(w: Writer, dtype: DType, lanes: int, address: Reg, stride: Index, fill: Reg, *bounds: Reg) -> Reg:
    filled = w.splat(fill, lanes)
    result = w.variable(filled)

    def part(first: Reg, last: Reg) -> None:
        if stride == 1 and dtype.itemsize >= 4:
            return w.set(result, masked_load(w, address, dtype, _mask(w, first, last, lanes), filled))
        staged = _staged(w, dtype, filled)
        with w.count(first, last) as lane:
            w.store(w.advance(staged, dtype, lane), dtype, w.load(_lane(w, dtype, address, stride, lane), dtype))
        return w.set(result, w.load(staged, dtype, lanes))

    _by_edges(w, lanes, bounds, lambda: w.set(result, _load(w, dtype, lanes, address, stride)), part)
    return w.get(result)


@helper
def _store_inside(w: Writer, dtype: DType, vector: Reg, address: Reg, stride: Index, *bounds: Reg) -> None:
    def part(first: Reg, last: Reg) -> None:
        if stride == 1 and dtype.itemsize >= 4:
            return masked_store(w, address, dtype, _mask(w, first, last, vector.lanes), vector)
        staged = _staged(w, dtype, vector)
        with w.count(first, last) as lane:
            w.store(_lane(w, dtype, address, stride, lane), dtype, w.load(w.advance(staged, dtype, lane), dtype))

    _by_edges(w, vector.lanes, bounds, lambda: _store(w, dtype, vector, address, stride), part)


def _lane(w: Writer, dtype: DType, address: Reg, stride: Index, lane: Index) -> Reg:
    return w.advance(address, dtype, linear(w, [lane], [stride]))


def _staged(w: Writer, dtype: DType, vector: Reg) -> Reg:
    staged = w.stack(f"[{vector.lanes} x {memory_type(dtype)}]", 64)
    w.store(staged, dtype, vector)
    return staged


def _mask(w: Writer, first: Reg, last: Reg, lanes: int) -> Reg:
    numbers = sequence(range(lanes))
    low, high = (w.splat(w.convert("trunc", bound, "i32"), lanes) for bound in (first, last))
    return w.binary("and", w.binary("icmp sge", numbers, low), w.binary("icmp slt", numbers, high))


def _by_edges(
    w: Writer, lanes: int, bounds: Sequence[Reg], whole: Callable[[], None], part: Callable[[Reg, Reg], None]
) -> None:
    """Runs `whole` if every lane is inside the array, else `part` on the range of lanes that is.

    A predicted branch costs less than a mask: masked stores are slow on many x86 cores, and Arm has none.
    """
    (row_inside, *along), zero = bounds, literal(0, "i64")
    if not along:
        return w.branch(row_inside, whole, likely=True)
    at, extent = along[0], w.select(row_inside, along[1], zero)

    def at_edge() -> None:
        first = w.intrinsic("smax", w.binary("sub", zero, at), zero)
        last = w.intrinsic("smin", w.binary("sub", extent, at), literal(lanes, "i64"))
        w.branch(w.binary("icmp slt", first, last), lambda: part(first, last))

    room = w.intrinsic("smax", w.binary("sub", extent, lanes - 1), zero)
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
