"""Chooses the sizes at which to trace a model: some to fit its general graph on, and others to check that graph."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from pentad.errors import TraceError
from pentad.graph.function import Function
from pentad.onnx.exporting.formulas import Fitter, Sizes, period
from pentad.onnx.exporting.general import Misfit, check, merged, outline
from pentad.onnx.exporting.tracing import line_of

_FITTED, _FRESH, _MOST_DRAWS, _LONGEST_SWEEP, _LARGEST = 10, 6, 200, 64, 1 << 17


class RigidAxis(TraceError):
    """The model does not let this axis change alone."""

    label: str


def general_graph(trace: Callable[[Sizes], Function], example: dict[str, int], first: Function) -> Function:
    """`example` has each dynamic axis's size in the trace `first`."""
    prober = _Prober(trace, example, first)
    try:
        return prober.general()
    except Misfit as misfit:
        where = f" It differs at {prober.describe(prober.checking)}." if prober.checking else ""
        raise TraceError(
            f"The model cannot be exported with dynamic axes: its {misfit.node.op.label()} {misfit.reason}.{where}"
            f"{line_of(misfit.node)}\nCompute that with ops on tensors, or leave the axis out of dynamic_axes."
        ) from None


class _Prober:
    def __init__(self, trace: Callable[[Sizes], Function], example: dict[str, int], first: Function) -> None:
        self._trace, self._names, self._example = trace, list(example), tuple(example.values())
        self._traces = {self._example: first}
        self._refused: dict[Sizes, Exception] = {}
        self._alike: dict[object, list[Sizes]] = {}  # The traces that can be merged.
        self._random = random.Random(0)  # The same model always gives the same file.
        self.checking: Sizes | None = None

    def describe(self, sizes: Sizes) -> str:
        return ", ".join(f"{name} = {size}" for name, size in zip(self._names, sizes, strict=True))

    def general(self) -> Function:
        pools = list(map(self._pool, range(len(self._names))))
        for draw in range(_MOST_DRAWS):
            self._takes(tuple(map(self._random.choice, pools)))
            if draw >= _FITTED and self._is_enough():
                break
        general, fitter = self._fitted()
        if (longest := max(map(period, fitter.known))) > 1:  # Only neighbouring sizes show where a number rounds.
            for step in range(1, min(longest, _LONGEST_SWEEP) + 1):
                if not self._takes(tuple(size + step for size in self._example)):
                    self._takes(tuple(max(1, size - step) for size in self._example))
            general, _ = self._fitted()
        for sizes in self._further(pools):
            if self._takes(sizes):
                self.checking = sizes
                check(general, self._traces[sizes], sizes)
        return general

    def _takes(self, sizes: Sizes) -> bool:
        if sizes not in self._traces and sizes not in self._refused:
            try:
                self._traces[sizes] = self._trace(sizes)
                self._alike.setdefault(outline(self._traces[sizes]), []).append(sizes)
            except Exception as error:  # A model may refuse a size in any way that it likes, as by an assertion.
                self._refused[sizes] = error
        return sizes in self._traces

    def _with(self, axis: int, size: int) -> Sizes:
        return (*self._example[:axis], size, *self._example[axis + 1 :])

    def _pool(self, axis: int) -> list[int]:
        """Sizes that the model takes. It may have a limit or want multiples, so they derive from the example's."""
        n = self._example[axis]
        tried = {2, 3, 5, 7, n // 4, n // 2, 3 * n // 4, *range(n - 2, n + 4), 2 * n, 2 * n + 1, 3 * n, 4 * n, 5 * n}
        pool = [size for size in sorted(tried) if size > 1 and self._takes(self._with(axis, size))]
        if len(pool) < 3:
            sizes, error = next(reversed(self._refused.items()))
            rigid = RigidAxis(
                f"The axis {self._names[axis]!r} cannot be dynamic, since the model takes too few other sizes. "
                f"Axes that must be equal need the same name. At {self.describe(sizes)}, the model says: {error}"
            )
            rigid.label = self._names[axis]
            raise rigid from error
        self._refuse_unrolled(axis, pool[-3:])
        return pool

    def _richest(self) -> list[Sizes]:
        """The traces in which graph building took the fewest shortcuts."""

        def richness(group: list[Sizes]) -> tuple[int, int]:
            nodes = self._traces[group[0]].nodes
            return sum(1 + sum(size > 1 for size in node.shape) for node in nodes), len(group)

        return max(self._alike.values(), key=richness)

    def _is_enough(self) -> bool:
        group = self._richest()
        return len(group) >= _FITTED + 2 * len(self._names) and all(len(set(x)) > 2 for x in zip(*group, strict=True))

    def _fitted(self) -> tuple[Function, Fitter]:
        fitter = Fitter(self._names, group := self._richest())
        return merged([self._traces[sizes] for sizes in group], fitter), fitter

    def _refuse_unrolled(self, axis: int, sizes: Sequence[int]) -> None:
        fewest, more, most = (Counter(x.location for x in self._traces[self._with(axis, n)].nodes) for n in sizes)
        if fewest.total() < more.total() < most.total():
            line = next((f"\n  {line}" for line, _ in (most - fewest).most_common() if line), "")
            raise TraceError(
                f"The axis {self._names[axis]!r} cannot be dynamic, since the model has more ops at each larger size, "
                f"as when Python loops over the axis.{line}\n"
                "Write the loop with pentad.scan, or leave the axis out of dynamic_axes."
            )

    def _further(self, pools: Sequence[Sequence[int]]) -> Iterator[Sizes]:
        """Every trace so far, and then the sizes at which a model is likeliest to branch: 1, equal, and large."""
        yield from list(self._traces)
        yield from ((size,) * len(pools) for size in (1, 2, 3, *self._example))
        for _ in range(_FRESH):
            yield tuple(self._random.randint(2, max(pool)) for pool in pools)
        for axis, pool in enumerate(pools):
            yield from (self._with(axis, size) for size in (1, *self._large(axis, pool)))

    def _large(self, axis: int, pool: Sequence[int]) -> Iterator[int]:
        """Ever larger sizes. If the model has a limit, they close in on it by bisection."""
        unit = math.gcd(*pool)
        low, high = max(pool) // unit, math.inf
        while low * unit < _LARGEST and high - low > 1:
            count = low * 4 if high == math.inf else int(low + high) // 2
            low, high = (count, high) if self._takes(self._with(axis, count * unit)) else (low, count)
            yield count * unit
