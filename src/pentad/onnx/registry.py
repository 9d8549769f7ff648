"""The table of ops. An op is a function of its node and then of its inputs, with None for one that was left out.

It gives its output, or a tuple of them. A sequence is a list of tensors, and an empty optional is None.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import numpy as np

import pentad as pt
from pentad import limits
from pentad.errors import ModelError, ShapeError
from pentad.ir.types import tensor_dtype
from pentad.onnx.graph import HostArray, Node

Function = TypeVar("Function", bound=Callable[..., Any])
Option = TypeVar("Option")
Either: TypeAlias = Any  # A tensor, or a NumPy array on the host. One line of the array API serves both.


@dataclass(frozen=True)
class Op:
    """Inputs arrive as tensors, unless their position is listed here."""

    function: Callable[..., Any]
    host: tuple[int, ...] = ()  # These decide a shape, and arrive as NumPy arrays. The model is cut to get them.
    known: tuple[int, ...] = ()  # These arrive as NumPy arrays if they are on the host anyway, such as an exponent.
    like: tuple[int, ...] = ()  # Only their shapes and dtypes count. They arrive as NumPy arrays without elements.
    were_attributes: Mapping[str, int] = field(default_factory=dict)  # In older opsets.
    shapes: bool = False  # Whether it also works on NumPy arrays, and so can do the arithmetic of shapes.
    eager: bool = False  # Whether it looks at its tensors' elements, and so runs between `jit` functions.
    random: bool = False  # Whether it must run again in every call, although its inputs are constant.


OPS: dict[str, Op] = {}


def op(*names: str, **options: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPS.update(dict.fromkeys(names, Op(function, **options)))
        return function

    return register


def namespace(x: Either) -> Any:
    """For an op with `shapes`: NumPy or Pentad, which both follow the array API."""
    return np if isinstance(x, np.ndarray | np.generic) else pt


def on_device(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return x
    # One number reaches kernels as an argument, and the compiler can simplify with it.
    return pt.full(x.shape, x.item(), dtype=tensor_dtype(x.dtype)) if x.size == 1 else pt.asarray(x)


def ints(array: HostArray | None) -> tuple[int, ...]:
    """A host input's elements, with none for one that was left out."""
    if array is None:
        return ()
    limits.require(ShapeError, np.size(array), limits.OPS, "A list of sizes, axes or places has {} numbers.")
    return tuple(map(int, np.ravel(array)))


def require_small(size: int) -> None:
    """Of an array that the host computes."""
    limits.require(ShapeError, size, limits.SIZE, "A shape is worked out from an array of {} elements.")


def wants(node: Node, position: int) -> bool:
    """Whether the model names that optional output, or a later one."""
    return any(node.outputs[position:])


def choice(node: Node, attribute: str, options: Mapping[Any, Option]) -> Option:
    """What the attribute's value stands for."""
    if (value := node[attribute]) not in options:
        raise ModelError(f"The {attribute} {value!r} is not supported. It may be {', '.join(map(repr, options))}.")
    return options[value]
