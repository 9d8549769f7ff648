"""`kernel[grid](arguments)`: checks a launch, and hands it to the arrays that it is on.

An array type takes part by implementing `Launchable`, as `Tensor` does. Arrays of other libraries are run
here, in place.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Protocol, TypeAlias

import numpy as np

from pentad.errors import KernelError
from pentad.ir.instructions.thread import WARP
from pentad.ir.program import Level
from pentad.ir.types import DType, as_dtype, bfloat16, float64, int32, int64
from pentad.lang import signature
from pentad.lang.borrowed import borrow_all
from pentad.lang.captures import Captures
from pentad.lang.context import current
from pentad.lang.specialize import DEFAULT_THREADS, Template, Triple
from pentad.lang.syntax import read_source
from pentad.runtime.device import Device, Plan
from pentad.runtime.launch import Launch, Schedule
from pentad.runtime.target import Target
from pentad.runtime.view import Form, Scalar, View

const: TypeAlias = Annotated[Any, "const"]
"""Annotates a parameter whose value is known at compile time. Each new value compiles the kernel again."""

_MAX_PLANS = 1024
_MAX_PROGRAMS = 1 << 48


class Launchable(Protocol):
    def _run_kernel(self, call: Call, arrays: Sequence[Any], numbers: Sequence[float]) -> None:
        """Runs or records `call`, of whose arrays this is one."""


class _ArrayMark:
    """Holds an array's place among the arguments of a `Call`."""


@dataclass(frozen=True)
class _NumberMark:
    dtype: DType
    python: bool


@dataclass(frozen=True)
class _Nest:
    kind: type
    items: tuple[Any, ...]


@dataclass(frozen=True)
class Call:
    """A launch apart from its arrays and run-time numbers. Equal calls on equal forms share a plan."""

    template: Template
    grid: Triple
    threads: Triple
    stages: int
    arguments: tuple[Any, ...]
    plans: dict[Any, Any] = field(compare=False)

    def bind(
        self, target: Target, views: Sequence[View], numbers: Iterable[float | None], may_overlap: bool
    ) -> tuple[Launch, list[Scalar]]:
        """The launch, and the scalars that it made of `numbers`. A number that is None is given at each run."""
        arrays, values, scalars = iter(views), iter(numbers), []

        def rebuild(mark: Any) -> Any:
            if isinstance(mark, _NumberMark):
                kind = signature.PythonFloat if mark.python and mark.dtype.is_float else Scalar
                scalars.append(kind(mark.dtype, next(values)))
                return scalars[-1]
            if isinstance(mark, _Nest):
                items = list(map(rebuild, mark.items))
                return mark.kind(*items) if hasattr(mark.kind, "_fields") else mark.kind(items)
            return next(arrays) if mark is _ArrayMark else mark.declare()

        arguments = list(map(rebuild, self.arguments))
        launch = self.template.launch(target, self.grid, self.threads, arguments, 1, may_overlap, self.stages)
        return launch, scalars

    def prepare(self, device: Device, forms: tuple[Form, ...], may_overlap: bool) -> Prepared:
        key = (self, device, forms, may_overlap)
        if (prepared := self.plans.get(key)) is None:
            if len(self.plans) >= _MAX_PLANS:
                self.plans.clear()
            views = [form.view() for form in forms]
            launch, scalars = self.bind(device.target, views, itertools.repeat(None), may_overlap)
            prepared = self.plans[key] = Prepared(device, launch, views, scalars)
        return prepared


class Prepared:
    """A call on arrays of known forms."""

    def __init__(self, device: Device, launch: Launch, views: list[View], scalars: list[Scalar]) -> None:
        self._device, self._scalars = device, scalars
        self._schedule = Schedule([launch], [*(view.source for view in views), *scalars])  # type: ignore[list-item]
        self.written = written_views(launch, views)

    @functools.cached_property
    def _plan(self) -> Plan:
        return self._device.plan(self._schedule)

    def run(self, addresses: Sequence[int], numbers: Sequence[float]) -> None:
        self._plan.run([*addresses, *(s.dtype.encode(n) for s, n in zip(self._scalars, numbers, strict=True))])


def written_views(launch: Launch, views: Sequence[View]) -> list[int]:
    """The positions of the views that `launch` may change."""
    written = [launch.arguments[i] for i in launch.kernel.written]
    return [i for i, view in enumerate(views) if any(view is argument for argument in written)]


class Kernel:
    """A function that runs on a device. `kernel[grid](arguments)` launches it."""

    def __init__(self, function: Callable[..., None], level: Level) -> None:
        read_source(function)
        self._template = Template(function, level)
        self._captures: dict[Any, Captures] = {}
        self._plans: dict[Any, Prepared] = {}
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        name = self._template.function.__name__
        sizes = "(programs,)" if self._template.level == "tile" else "(blocks,), (threads,)"
        raise KernelError(f"A kernel is launched with a grid: {name}[{sizes}](...). Helpers use @pl.function.")

    def __getitem__(self, sizes: Any) -> Callable[..., None]:
        if self._template.level == "tile":
            return functools.partial(self._launch_tiles, _triple(sizes, "grid", 0))
        if not (isinstance(sizes, tuple) and len(sizes) == 2):
            raise KernelError(f"A thread kernel takes a grid and a block, as in [(blocks,), (threads,)], not {sizes}.")
        grid, block = _triple(sizes[0], "grid", 0), _triple(sizes[1], "block", 1)
        if math.prod(block) > 1024 or block[2] > 64:
            raise KernelError(f"A block holds at most 1,024 threads, and 64 along z, not {block}.")
        return lambda *args, **kwargs: self._launch(grid, block, 0, args, kwargs)

    def _launch_tiles(
        self,
        grid: Triple,
        /,
        *args: Any,
        num_warps: int = DEFAULT_THREADS[0] // WARP,
        num_stages: int = 0,
        **kwargs: Any,
    ) -> None:
        if not isinstance(num_warps, int) or num_warps not in (1, 2, 4, 8, 16, 32):
            raise KernelError(f"num_warps is a power of two up to 32, not {num_warps}.")
        if not isinstance(num_stages, int) or not 0 <= num_stages <= 16:
            raise KernelError(f"num_stages is an integer from 0 to 16, not {num_stages}.")
        self._launch(grid, (num_warps * WARP, 1, 1), num_stages, args, kwargs)

    def _launch(self, grid: Triple, threads: Triple, stages: int, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if current.get(None):
            raise KernelError("A kernel cannot launch another. Mark the inner one with @pl.function, and call it.")
        template, arrays, numbers, fixed = self._template, list[Any](), list[Any](), list[Any]()

        def mark(argument: Any, name: str, is_const: bool) -> Any:
            if hasattr(type(argument), "__dlpack__") or _is_launchable(argument):
                if is_const:
                    raise KernelError(f"`{name}` is marked pl.const, so it cannot be an array.")
                arrays.append(argument)
                return _ArrayMark
            if not is_const and isinstance(argument, tuple | list):
                return _Nest(type(argument), tuple(mark(item, name, False) for item in argument))
            if not is_const and _is_number(argument):
                numbers.append(argument)
                return _number_mark(argument, name)
            fixed.append(argument)
            return signature.constant(argument, name)

        marks = tuple(map(mark, template.order(args, kwargs), template.names, template.is_const))
        self._forget_if_stale(marks, fixed)
        call = Call(self._template, grid, threads, stages, marks, self._plans)
        if not any(map(_is_launchable, arrays)):
            _run_in_place(call, arrays, numbers)
        elif all(map(_is_launchable, arrays)):
            arrays[0]._run_kernel(call, arrays, numbers)
        else:
            raise KernelError("A launch takes tensors or another library's arrays, not both. Use pentad.asarray.")

    def _forget_if_stale(self, marks: tuple[Any, ...], fixed: list[Any]) -> None:
        """Starts afresh if something that the function reads by name has changed since it was compiled."""
        relevant = [self._captures[marks]] if marks in self._captures else self._captures.values()
        if not all(captures.current() for captures in relevant):
            self._template = Template(self._template.function, self._template.level)
            self._captures, self._plans = {}, {}
        if marks not in self._captures:
            self._captures[marks] = Captures([self._template.function, *fixed])


def kernel(function: Callable[..., None]) -> Kernel:
    """Marks a tile kernel. `kernel[grid](arguments)` runs one program for each point of the grid."""
    return Kernel(function, "tile")


def thread_kernel(function: Callable[..., None]) -> Kernel:
    """Marks a thread kernel. `kernel[grid, block](arguments)` runs a block of threads for each point."""
    return Kernel(function, "thread")


def _triple(sizes: Any, what: str, lowest: int) -> Triple:
    try:
        x, y, z, *more = [*map(operator.index, sizes if isinstance(sizes, tuple | list) else [sizes]), 1, 1]
    except (TypeError, ValueError):
        x, y, z, more = -1, 1, 1, []
    if len(more) > 2 or min(x, y, z) < lowest or max(x, y, z) >= 1 << 31:
        raise KernelError(f"A {what} is one to three integers from {lowest} to 2**31 - 1, not {sizes!r}.")
    if x * y * z > _MAX_PROGRAMS:
        raise KernelError(f"A {what} has at most 2**48 points, not {sizes!r}.")
    return x, y, z


def _is_launchable(argument: Any) -> bool:
    return hasattr(type(argument), "_run_kernel")


def _is_number(argument: Any) -> bool:
    """Booleans are not: they are known at compile time."""
    return isinstance(argument, int | float | np.number | bfloat16.numpy.type) and not isinstance(argument, bool)


def _number_mark(number: Any, name: str) -> _NumberMark:
    if isinstance(number, np.generic):
        return _NumberMark(as_dtype(number.dtype), False)
    if isinstance(number, float):
        return _NumberMark(float64, True)
    if not -(1 << 63) <= number < 1 << 63:
        raise KernelError(f"`{name}` is {number}, which does not fit in int64.")
    return _NumberMark(int32 if abs(number) < signature.NARROW else int64, True)


def _run_in_place(call: Call, arrays: list[Any], numbers: list[float]) -> None:
    device, loans, may_overlap = borrow_all(arrays)
    prepared = call.prepare(device, tuple(loan.form for loan in loans), may_overlap)
    if any(loans[i].read_only for i in prepared.written):
        raise KernelError(f"{call.template.function.__name__} writes to an array that is read-only.")
    prepared.run([loan.address for loan in loans], numbers)
