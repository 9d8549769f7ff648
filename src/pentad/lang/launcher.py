"""`kernel[grid](arguments)`: checks a launch, and hands it to the arrays that it is on.

An array type takes part by implementing `Launchable`, as `Tensor` does. `borrowed` runs those of other libraries.
A warm launch is a few microseconds of Python: whatever can be worked out once is looked up.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Protocol, TypeAlias

from pentad.errors import KernelError
from pentad.ir.instructions.thread import WARP
from pentad.ir.program import Level
from pentad.lang import borrowed
from pentad.lang.call import Call, mark
from pentad.lang.context import current
from pentad.lang.shortcut import Shortcut
from pentad.lang.signature import leaves
from pentad.lang.specialize import DEFAULT_THREADS, Template, Triple
from pentad.lang.syntax import read_source
from pentad.runtime.array import Array
from pentad.runtime.device import Device

const: TypeAlias = Annotated[Any, "const"]
"""Annotates a parameter whose value is known at compile time. Each new value compiles the kernel again."""

OPTIONS = {"num_warps": DEFAULT_THREADS[0] // WARP, "num_stages": 0}  # Of a tile kernel's launch.
_ONES = {1: (1, 1), 2: (1,), 3: ()}
_MOST_PROGRAMS, _MOST_STAGES, _MOST_GRIDS = 1 << 48, 16, 256
_MOST_CALLS = 1024  # Past so many sets of constants, a kernel starts afresh.


class Launchable(Protocol):
    def _run_kernel(self, call: Call, grid: Triple, arrays: Sequence[Any], numbers: Sequence[float]) -> None:
        """Runs or records `call`, of whose arrays this is one."""

    def _trial_device(self) -> Device | None:
        """Where a launch could be tried now, or None while it is only being explained."""

    def _for_trial(self, arrays: Sequence[Any]) -> list[Array]:
        """The elements that a kernel would find in these arrays now, overlapping only where they would for it."""


class Kernel:
    """A function that runs on a device. `kernel[grid](arguments)` launches it."""

    def __init__(self, function: Callable[..., None], level: Level) -> None:
        read_source(function)
        self._is_tile, self._sized = level == "tile", dict[Any, Callable[..., None]]()
        self._start(Template(function, level, is_users=True))
        functools.update_wrapper(self, function)

    def _start(self, template: Template) -> None:
        self._template = template
        self._parameters = list(zip(template.names, template.is_const, strict=True))
        self._sorters: dict[Any, tuple[Callable[[Any], tuple[Any, ...]], tuple[Any, ...]]] = {}
        self._calls: dict[Any, Call] = {}
        self._shortcuts: dict[Any, Shortcut | None] = {}
        self._plans: dict[Any, Any] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        name = self._template.function.__name__
        sizes = "(programs,)" if self._is_tile else "(blocks,), (threads,)"
        raise KernelError(f"A kernel is launched with a grid: {name}[{sizes}](...). Helpers use @pl.function.")

    def __getitem__(self, sizes: Any) -> Callable[..., None]:
        try:
            return self._sized[sizes]
        except (KeyError, TypeError):
            grid, block = self._sizes(sizes)
        launch = functools.partial(self._launch, grid, block)
        if len(self._sized) < _MOST_GRIDS and all(type(size) is int for size in leaves(sizes)):
            with contextlib.suppress(TypeError):  # It may hold a list.
                self._sized[sizes] = launch
        return launch

    def _sizes(self, sizes: Any) -> tuple[Any, Any]:
        """The grid, and the block or None. Either may still be a function of the arguments."""
        if self._is_tile:
            return sizes if callable(sizes) else _triple(sizes, "grid", 0), None
        if not (isinstance(sizes, tuple) and len(sizes) == 2):
            raise KernelError(f"A thread kernel takes a grid and a block, as in [(blocks,), (threads,)], not {sizes}.")
        grid, block = sizes
        return grid if callable(grid) else _triple(grid, "grid", 0), block if callable(block) else _block(block)

    def _launch(self, grid: Any, block: Any, /, *args: Any, **kwargs: Any) -> None:
        given = (*args, *kwargs.values())
        shortcut = self._shortcuts.get(kinds := (*map(type, given), *kwargs))
        call = shortcut and shortcut.suits(given) and shortcut.calls.get((block, shortcut.constants(given)))
        if shortcut and call and not callable(grid) and call.captures.current() and not current.get(None):
            arrays, numbers = shortcut.arrays(given), shortcut.numbers(given)
        else:
            call, grid, arrays, numbers = self._read(grid, block, args, kwargs)  # type: ignore[assignment]
            self._note(kinds, given, (len(args), *kwargs), block, call)
        if call.on_tensors:
            arrays[0]._run_kernel(call, grid, arrays, numbers)
        else:
            borrowed.run(call, grid, arrays, numbers)

    def _note(self, kinds: Any, given: tuple[Any, ...], shape: tuple[Any, ...], block: Any, call: Call) -> None:
        if kinds not in self._shortcuts:
            sort, defaults = self._sorters.get(shape) or self._new_sorter(shape)
            places = sort(range(len(given) + len(defaults)))[: -len(OPTIONS)]
            self._shortcuts[kinds] = (
                Shortcut.of(kinds[: len(given)], places, self._template.is_const)
                if OPTIONS.keys().isdisjoint(self._template.names)
                else None
            )
        if (shortcut := self._shortcuts[kinds]) and shortcut.suits(given) and not callable(block):
            shortcut.calls[block, shortcut.constants(given)] = call

    def _read(
        self, grid: Any, block: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Call, Triple, list[Any], list[Any]]:
        """A launch's call, grid, arrays and run-time numbers."""
        if current.get(None):
            raise KernelError("A kernel cannot launch another. Mark the inner one with @pl.function, and call it.")
        sort, defaults = self._sorters.get(shape := (len(args), *kwargs)) or self._new_sorter(shape)
        values = sort((*args, *kwargs.values(), *defaults))
        if callable(grid) or callable(block):
            meta = dict(zip([*self._template.names, *OPTIONS], values, strict=True))
            grid = _triple(grid(meta), "grid", 0) if callable(grid) else grid
            block = _block(block(meta)) if callable(block) else block
        arrays: list[Any] = []
        numbers: list[Any] = []
        key = (block, values[-2], values[-1], mark(values, self._parameters, arrays, numbers))
        try:
            call = self._calls.get(key)
        except TypeError:  # An option that cannot be hashed is no integer, as `_new_call` will say.
            call = None
        if call is None or not call.captures.current():
            call = self._new_call(*key)
        return call, grid, arrays, numbers

    def _new_sorter(self, shape: tuple[Any, ...]) -> tuple[Callable[[Any], tuple[Any, ...]], tuple[Any, ...]]:
        """What picks a value for each parameter, and then each option, from the arguments followed by the defaults.

        `shape` is the number of positional arguments, and the names of the others.
        """
        (count, *names), template = shape, self._template
        places = {name: count + i for i, name in enumerate(names)}
        options = {name: places[name] for name in OPTIONS if name in places and self._is_tile}
        keywords = {name: place for name, place in places.items() if name not in options or name in template.names}
        given = template.match(range(count), keywords).arguments
        defaults = []
        picks: list[int | slice] = []

        def default(value: Any) -> int:
            defaults.append(value)
            return count + len(names) + len(defaults) - 1

        for name, parameter in template.signature.parameters.items():
            if parameter.kind is inspect.Parameter.VAR_KEYWORD:
                raise KernelError(f"A kernel cannot take **{name}. Name each parameter.")
            if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
                picks.append(slice(len(picks), count))
            else:
                picks.append(given[name] if name in given else default(parameter.default))
        for name, usual in OPTIONS.items():  # A parameter with an option's name is that option too.
            declared = self._is_tile and name in template.names
            picks.append(picks[template.names.index(name)] if declared else options.get(name, -1))
            if picks[-1] == -1:
                picks[-1] = default(usual)
        self._sorters[shape] = operator.itemgetter(*picks), tuple(defaults)
        return self._sorters[shape]

    def _new_call(self, block: Triple | None, warps: Any, stages: Any, marks: tuple[Any, ...]) -> Call:
        if not isinstance(warps, int) or warps not in (1, 2, 4, 8, 16, 32):
            raise KernelError(f"num_warps is a power of two up to 32, not {warps}.")
        if not isinstance(stages, int) or not 0 <= stages <= _MOST_STAGES:
            raise KernelError(f"num_stages is an integer from 0 to {_MOST_STAGES}, not {stages}.")
        # If something that the function reads by name has changed, any of its compiled code may be stale.
        if len(self._calls) >= _MOST_CALLS or not all(call.captures.current() for call in list(self._calls.values())):
            self._start(Template(self._template.function, self._template.level, is_users=True))
        call = Call(self._template, block or (warps * WARP, 1, 1), stages, marks, self._plans)
        self._calls[block, warps, stages, marks] = call
        return call


def kernel(function: Callable[..., None]) -> Kernel:
    """Marks a tile kernel. `kernel[grid](arguments)` runs one program for each point of the grid."""
    return Kernel(function, "tile")


def thread_kernel(function: Callable[..., None]) -> Kernel:
    """Marks a thread kernel. `kernel[grid, block](arguments)` runs a block of threads for each point."""
    return Kernel(function, "thread")


def _triple(sizes: Any, what: str, lowest: int) -> Triple:
    if type(sizes) is tuple and 0 < len(sizes) < 4:  # The usual case, quickly.
        x, y, z = sizes + _ONES[len(sizes)]
        if type(x) is type(y) is type(z) is int and x > 0 and y > 0 and 0 < x * y * z < 1 << 31:
            return x, y, z
    try:
        x, y, z, *more = [*map(operator.index, sizes if isinstance(sizes, tuple | list) else [sizes]), 1, 1]
    except (TypeError, ValueError):
        x, y, z, more = -1, 1, 1, []
    if len(more) > 2 or min(x, y, z) < lowest or max(x, y, z) >= 1 << 31:
        raise KernelError(f"A {what} is one to three integers from {lowest} to 2**31 - 1, not {sizes!r}.")
    if x * y * z > _MOST_PROGRAMS:
        raise KernelError(f"A {what} has at most 2**48 points, not {sizes!r}.")
    return x, y, z


def _block(sizes: Any) -> Triple:
    block = _triple(sizes, "block", 1)
    if math.prod(block) > 1024 or block[2] > 64:
        raise KernelError(f"A block holds at most 1,024 threads, and 64 along z, not {block}.")
    return block
