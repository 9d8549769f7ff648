"""Compiles a kernel's function to IR for a signature, and binds that IR to a grid and arguments."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from pentad import ir
from pentad.errors import KernelError
from pentad.ir.builder import new_program
from pentad.ir.passes import finish
from pentad.ir.program import Level
from pentad.lang import frontend, signature
from pentad.lang.context import Context, current
from pentad.runtime.launch import Argument, Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

Triple = tuple[int, int, int]
DEFAULT_THREADS = (128, 1, 1)
_MOST_KERNELS = 1024


def _is_const(annotation: Any) -> bool:
    """Annotations may be objects or, under `from __future__ import annotations`, their text."""
    if isinstance(annotation, str):
        return re.fullmatch(r"(\w+\.)*const", annotation) is not None
    return "const" in getattr(annotation, "__metadata__", ())


class Template:
    """A kernel's function, with the IR made from it so far. The library calls `bind`, which launches nothing."""

    def __init__(self, function: Callable[..., None], level: Level, is_users: bool = False) -> None:
        self.function, self.level, self.is_users = function, level, is_users
        self.signature = inspect.signature(function)
        self.names = list(self.signature.parameters)
        self.is_const = [_is_const(parameter.annotation) for parameter in self.signature.parameters.values()]
        self.compiled: dict[Any, ir.Kernel] = {}

    def match(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            return self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise KernelError(f"{self.function.__name__}({', '.join(self.names)}): {error}.") from None

    def order(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """One argument for each parameter."""
        bound = self.match(args, kwargs)
        bound.apply_defaults()
        return list(bound.arguments.values())

    def bind(
        self,
        target: Target,
        programs: int,
        /,
        *args: Any,
        threads: int = DEFAULT_THREADS[0],
        cluster: int = 1,
        num_stages: int = 0,
        **kwargs: Any,
    ) -> Launch:
        """A launch on a one-dimensional grid, whose size no device limits. Arrays are given as views."""
        arguments = self.order(args, kwargs)
        return self.launch(target, (programs, 1, 1), (threads, 1, 1), arguments, cluster=cluster, stages=num_stages)

    def launch(
        self,
        target: Target,
        grid: Triple,
        threads: Triple,
        arguments: list[Any],
        cluster: int = 1,
        may_overlap: bool = False,
        stages: int = 0,
    ) -> Launch:
        """With `may_overlap`, views of different memories may lie at the same addresses."""
        has_threads = target.has("threads")
        index = signature.index_type([a for a, fixed in zip(arguments, self.is_const, strict=True) if not fixed])
        # Tiles deal with ragged ends themselves. A thread's wide access is inside its array, or outside, as a whole.
        aligns: signature.Aligns = ("starts" if self.level == "tile" else "rows") if has_threads else "nothing"
        passed: list[Argument] = []
        described = tuple(
            signature.constant(argument, name) if fixed else signature.describe(argument, name, index, aligns, passed)
            for name, argument, fixed in zip(self.names, arguments, self.is_const, strict=True)
        )
        threads = threads if has_threads or self.level == "thread" else (1, 1, 1)
        context = Context(self.level, threads, index, target.features, self.is_users)
        stages = stages if has_threads else 0
        key = (described, context, cluster, stages)
        if (kernel := self.compiled.get(key)) is None:
            if len(self.compiled) >= _MOST_KERNELS:  # The older half goes. Plans keep their own kernels.
                self.compiled = dict(list(self.compiled.items())[_MOST_KERNELS // 2 :])
            kernel = self.compiled[key] = self._trace(described, context, cluster, stages)
        if overlaps := _overlaps(kernel, passed, may_overlap):
            kernel = self.compiled.setdefault((key, overlaps), dataclasses.replace(kernel, overlaps=overlaps))
        return Launch(kernel, grid, tuple(passed))

    def _trace(self, described: tuple[Any, ...], context: Context, cluster: int, stages: int) -> ir.Kernel:
        token = current.set(context)
        try:
            with new_program() as body:
                arguments, names = {}, list[str]()
                for name, item in zip(self.names, described, strict=True):
                    arguments[name] = item.declare()
                    names += [name] * (len(body.arguments) - len(names))
                if frontend.run(self.function, arguments) is not None:
                    raise KernelError(f"{self.function.__name__} returns a value. A kernel stores its results.")
        finally:
            current.reset(token)
        name = re.sub(r"\W", "_", self.function.__name__, flags=re.ASCII)
        return finish(ir.Kernel(name, self.level, body, context.threads, cluster, names=tuple(names), stages=stages))


def _overlaps(kernel: ir.Kernel, passed: list[Argument], always: bool) -> tuple[tuple[int, int], ...]:
    sources = {i: argument.source for i, argument in enumerate(passed) if isinstance(argument, View)}
    return tuple(
        (i, j) for i in sorted(kernel.written) for j in sources if i != j and (always or sources[i] is sources[j])
    )


def tile_template(function: Callable[..., None]) -> Template:
    """Marks a tile kernel of the library. It is `pl.kernel` without the launcher."""
    return Template(function, "tile")


def thread_template(function: Callable[..., None]) -> Template:
    return Template(function, "thread")
