"""Reductions and scans of a tile: over whole vectors as far as possible, and across a vector's lanes last."""

from collections.abc import Callable
from dataclasses import dataclass

from pentad.ir import Instruction, Value
from pentad.runtime.target import Target
from pentad.targets.cpu.memory import Region
from pentad.targets.cpu.placement import lane_axis
from pentad.targets.cpu.vectors import Index, Spot, chunks, fold_lanes, linear, nest, plus
from pentad.targets.llvm import arithmetic
from pentad.targets.llvm.writer import Reg, Writer, constant

_INDEPENDENT_SUMS = 4  # Hides the latency of an addition.


@dataclass
class Lines:
    """The lines of a tile along the axis of a `reduce` or a `scan`."""

    w: Writer
    target: Target
    instruction: Instruction
    read: Callable[[Value, Spot], Reg]
    unroll: bool

    def __post_init__(self) -> None:
        (self._source,) = self.instruction.operands
        self._axis = self.instruction["axis"]
        self._size = self._source.shape[self._axis]
        # Either a vector lies along a line, or each of its lanes is in a line of its own.
        self._across = lane_axis(self._source.shape) == self._axis
        self._width = min(self.target.lanes, self._size) if self._across else 1  # A line's elements in one read.

    def _combine(self, a: Reg, b: Reg) -> Reg:
        dtype, op = self._source.dtype, self.instruction["combine"]
        return arithmetic.elementwise(self.w, op, [a, b], dtype, dtype, self.target.features)

    def _each(self, line: Callable[[Spot], None]) -> None:
        shape = tuple(1 if axis == self._axis else size for axis, size in enumerate(self._source.shape))
        kept = lane_axis(self._source.shape)
        step = 1 if self._across else self.target.lanes
        nest(self.w, shape, {kept: step}, lambda index, counts: line(Spot(index, kept, counts[kept])), self.unroll)

    def _along(self, start: Spot, position: Index, count: int) -> Spot:
        index = (*start.at[: self._axis], position, *start.at[self._axis + 1 :])
        return Spot(index, self._axis, count) if self._across else start._replace(at=index)

    def reduce(self, out: Region) -> None:
        w, size, width, combine = self.w, self._size, self._width, self._combine
        streams = max(1, min(_INDEPENDENT_SUMS, size // width))

        def line(spot: Spot) -> None:
            def at(position: Index, count: int = width) -> Reg:
                return self.read(self._source, self._along(spot, position, count))

            sums = [w.variable(at(i * width)) for i in range(streams)]

            def accumulate(start: Index, count: int) -> None:
                for i in range(count):
                    vector = at(plus(w, linear(w, [start], [width]), (streams + i) * width))
                    w.set(sums[i], combine(w.get(sums[i]), vector))

            chunks(w, size // width - streams, streams, accumulate, self.unroll)
            partial = [w.get(variable) for variable in sums]
            while len(partial) > 1:
                partial = [*partial[2:], combine(*partial[:2])]
            total = fold_lanes(w, partial[0], combine) if self._across else partial[0]
            if rest := size % width:
                total = combine(total, fold_lanes(w, at(size - rest, rest), combine))
            out.write(spot, total)

        self._each(line)

    def scan(self, out: Region) -> None:
        w, dtype = self.w, self._source.dtype
        neutral = dtype.convert(1 if self.instruction["combine"] == "mul" else -0.0)

        def line(start: Spot) -> None:
            before = w.variable(constant(neutral, dtype, start.lanes))

            def step(position: Index, count: int) -> None:
                spot = self._along(start, position, count)
                vector, distance = self.read(self._source, spot), 1
                while distance < count:  # Each lane takes in the one `distance` before it.
                    lanes = [lane - distance if lane >= distance else count for lane in range(count)]
                    vector = self._combine(w.shuffle(vector, constant(neutral, dtype, count), lanes), vector)
                    distance *= 2
                vector = self._combine(w.splat(w.get(before), vector.lanes), vector)
                out.write(spot, vector)
                w.set(before, w.extract(vector, count - 1) if self._across else vector)

            chunks(w, self._size, self._width, step, self.unroll)

        self._each(line)
