"""Brings a public function's arguments into the plain forms that `apply` takes, or says which one is wrong.

An eager op is cached by its options. So they must be values: a tensor would be found again after it had changed,
and 1.0 would pass for 1 only where that had been planned before.
"""

import operator
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from pentad.errors import ArgumentError, DTypeError
from pentad.graph.promotion import Axes
from pentad.ir.types import DType, tensor_dtype
from pentad.targets import get_device
from pentad.tensor.handle import Tensor, from_host, type_name

Function = TypeVar("Function", bound=Callable[..., Any])


def tensors(name: str, *required: Any, optional: Sequence[Any] = ()) -> list[Any]:
    """Arguments that must be arrays, or if `optional` None. Host data goes to the device of the others."""
    given = [*required, *optional]
    for i, x in enumerate(given):
        if isinstance(x, Tensor) or (x is None and i >= len(required)):
            continue
        if not (isinstance(x, int | float | complex | list | tuple | range) or hasattr(x, "__array__")):
            raise DTypeError(f"{name} takes tensors, not {x if x is None else type(x).__name__}.")
        given[i] = from_host(x, None, next((y.device for y in given if isinstance(y, Tensor)), None) or get_device())
    return given


def integer(name: str, what: str, value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__") or getattr(value, "shape", ()) != ():
        raise ArgumentError(f"{name}: {what} needs an integer, not {value!r}.")
    return operator.index(value)


def integers(name: str, what: str, value: Any) -> int | tuple[int, ...]:
    """One integer, or a sequence of them as a tuple."""
    if isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple([integer(name, what, item) for item in value])
    return integer(name, what, value)


def number(name: str, what: str, value: Any) -> float:
    if not isinstance(value, float | int | Real):
        raise ArgumentError(f"{name}: {what} needs a Python number, not {type(value).__name__}.")
    return float(value)


def integer_tuple(name: str, what: str, value: Any) -> tuple[int, ...]:
    found = integers(name, what, value)
    return (found,) if isinstance(found, int) else found


def optional_axes(name: str, axis: Axes) -> Axes:
    return None if axis is None else integers(name, "axis", axis)


def optional_axis(name: str, axis: int | None) -> int | None:
    return None if axis is None else integer(name, "axis", axis)


def optional_dtype(dtype: Any) -> DType | None:
    return None if dtype is None else tensor_dtype(dtype)


def require_functions(name: str, *functions: Any) -> None:
    for function in functions:
        if not callable(function):
            raise ArgumentError(f"{name} takes a function, not {type_name(function)}.")


def named(function: Function, name: str, meaning: str | None = None) -> Function:
    """For a public function that another one makes."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = meaning or function.__doc__
    return function
