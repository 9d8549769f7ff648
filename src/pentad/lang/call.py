"""A launch apart from its grid, arrays and run-time numbers, and the plans that have been made of it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType, NoneType
from typing import Any, NamedTuple

import numpy as np

from pentad.errors import KernelError
from pentad.ir.lazy import lazy
from pentad.ir.types import DTYPES, DType, as_dtype, bfloat16, float64, int32, int64
from pentad.lang import signature
from pentad.lang.captures import Captures
from pentad.lang.specialize import Template, Triple
from pentad.runtime.device import Device, Plan
from pentad.runtime.launch import Launch, Schedule
from pentad.runtime.target import Target
from pentad.runtime.view import Form, Scalar, View

_MOST_PLANS = 4096


# A mark stands for an argument. Every launch makes and hashes its marks, so they are the cheapest things that will
# do: an array's is its type, a constant's a plain pair that starts with its value, and the others' are these.
@dataclass(frozen=True, eq=False)
class _Number:
    dtype: DType
    kind: type[Scalar] = Scalar


class _Nest(NamedTuple):
    kind: type
    items: tuple[Any, ...]


_SMALL, _LARGE, _FLOAT = _Number(int32), _Number(int64), _Number(float64, signature.PythonFloat)
_TYPED = {dtype: _Number(dtype) for dtype in DTYPES.values()}
PLAIN = {int, bool, str, NoneType, DType, FunctionType}  # Two equal values of one of these compile alike.
_NUMBERS = int | float | np.number | bfloat16.numpy.type
_array_types: set[type] = {np.ndarray}


def mark(
    arguments: Iterable[Any], parameters: Iterable[tuple[str, bool]], arrays: list[Any], numbers: list[Any]
) -> tuple[Any, ...]:
    """The arguments' marks. A parameter is a name and whether it is `const`. It appends to `arrays` and `numbers`."""
    marks: list[Any] = []
    for x, (name, is_const) in zip(arguments, parameters):  # noqa: B905
        kind = type(x)
        if is_const:
            marks.append((x, kind) if kind in PLAIN else _constant(x, name))
        elif kind in _array_types or (kind not in PLAIN and kind is not float and is_array(kind)):
            arrays.append(x)
            marks.append(kind)
        elif kind is int and -signature.NARROW < x < signature.NARROW:
            numbers.append(x)
            marks.append(_SMALL)
        elif kind is float or (kind is not bool and isinstance(x, _NUMBERS)):
            numbers.append(x)
            marks.append(_FLOAT if kind is float else _number(x, name))
        elif isinstance(x, tuple | list):
            marks.append(_Nest(kind, mark(x, itertools.repeat((name, False)), arrays, numbers)))
        else:
            marks.append((x, kind) if kind in PLAIN else _constant(x, name))
    return tuple(marks)


def is_array(kind: type) -> bool:
    if found := hasattr(kind, "__dlpack__"):
        _array_types.add(kind)
    return found


def _constant(x: Any, name: str) -> tuple[Any, str]:
    if is_array(type(x)):
        raise KernelError(f"`{name}` is marked pl.const, so it cannot be an array.")
    return tuple(signature.constant(x, name))  # type: ignore[return-value]


def _number(x: Any, name: str) -> _Number:
    if isinstance(x, np.generic):
        return _TYPED[as_dtype(x.dtype)]
    if isinstance(x, float):
        return _FLOAT
    if not -(1 << 63) <= x < 1 << 63:
        raise KernelError(f"`{name}` is {x}, which does not fit in int64.")
    return _SMALL if abs(x) < signature.NARROW else _LARGE


def _leaves(marks: Iterable[Any]) -> Iterator[Any]:
    for item in marks:
        yield from _leaves(item.items) if isinstance(item, _Nest) else (item,)


class Call:
    """Launches with the same options and marks share one of these, and compile alike for arrays of one kind."""

    def __init__(
        self, template: Template, threads: Triple, stages: int, marks: tuple[Any, ...], plans: dict[Any, Any]
    ) -> None:
        self.template = template
        self.threads = threads
        self.stages = stages
        self.marks = marks
        self.plans = plans
        self.name = template.function.__name__
        ours = {hasattr(item, "_run_kernel") for item in _leaves(marks) if isinstance(item, type)}
        if len(ours) > 1:
            raise KernelError("A launch takes tensors or another library's arrays, not both. Use pentad.asarray.")
        self.on_tensors = any(ours)
        self.captures = Captures([template.function, *(item[0] for item in _leaves(marks) if type(item) is tuple)])

    def bind(
        self, target: Target, grid: Triple, views: Sequence[View], numbers: Iterable[float | None], may_overlap: bool
    ) -> tuple[Launch, list[Scalar]]:
        """The launch, and the scalars that it made of `numbers`. A number that is None is given at each run."""
        arrays, values, scalars = iter(views), iter(numbers), []

        def rebuild(item: Any) -> Any:
            if isinstance(item, _Number):
                scalars.append(item.kind(item.dtype, next(values)))
                return scalars[-1]
            if isinstance(item, _Nest):
                return signature.like(item.kind, list(map(rebuild, item.items)))
            return next(arrays) if isinstance(item, type) else item[0]

        arguments = list(map(rebuild, self.marks))
        return self.template.launch(target, grid, self.threads, arguments, 1, may_overlap, self.stages), scalars

    def prepare(self, device: Device, grid: Triple, forms: tuple[Form, ...], may_overlap: bool) -> Prepared:
        key = (self, device.key, grid, forms, may_overlap)
        return self.plans.get(key) or self.remember(key, Prepared(self, device, grid, forms, may_overlap))

    def remember(self, key: Any, plan: Any) -> Any:
        """Puts something among the `plans`, which all calls of a kernel share. Its key starts with the call."""
        if len(self.plans) >= _MOST_PLANS:
            self.plans.clear()
        self.plans[key] = plan
        return plan


class Prepared:
    """A call on a known grid and arrays of known forms. It is compiled when its plan is first wanted."""

    def __init__(self, call: Call, device: Device, grid: Triple, forms: Sequence[Form], may_overlap: bool) -> None:
        views = [form.view() for form in forms]
        self.launch, scalars = call.bind(device.target, grid, views, itertools.repeat(None), may_overlap)
        self._device = device
        self._sources = [*(view.source for view in views), *scalars]
        self._encoders = [scalar.dtype.encode for scalar in scalars]
        self._views, self.written = views, written_views(self.launch, views)

    @lazy
    def is_dense(self) -> dict[int, bool]:
        """Of each written array."""
        return {i: self._views[i].is_dense for i in self.written}

    @lazy
    def plan(self) -> Plan:
        return self._device.plan(Schedule([self.launch], self._sources))  # type: ignore[arg-type]

    def bindings(self, addresses: list[int], numbers: Sequence[float]) -> list[int]:
        return [*addresses, *map(operator.call, self._encoders, numbers)]


def written_views(launch: Launch, views: Sequence[View]) -> list[int]:
    """The positions of the views that `launch` may change."""
    written = {id(launch.arguments[i]) for i in launch.kernel.written}
    return [i for i, view in enumerate(views) if id(view) in written]
