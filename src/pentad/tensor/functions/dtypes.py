"""Questions about dtypes."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes

from pentad.errors import ArgumentError, DTypeError
from pentad.graph.promotion import common_dtype, promote
from pentad.ir.types import DType, tensor_dtype
from pentad.tensor.handle import Tensor

__all__ = ["can_cast", "finfo", "iinfo", "isdtype", "result_type"]

_KINDS = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float",),
    "complex floating": ("complex",),
    "numeric": ("int", "uint", "float", "complex"),
}


@dataclass(frozen=True)
class IntegerInfo:
    bits: int
    max: int
    min: int
    dtype: DType


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float  # The distance from 1 to the next float.
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def _dtype_of(x: Any) -> DType:
    return x.dtype if isinstance(x, Tensor) else tensor_dtype(x)


def finfo(type: DType | Tensor, /) -> FloatInfo:
    """The `bits`, `max`, `min`, `eps`, `smallest_normal` and `dtype` of a tensor's floats, or of a float dtype.

    Those of a complex dtype are its parts'.
    """
    if not (dtype := _dtype_of(type).part).is_float:
        raise DTypeError(f"finfo describes floats, not {dtype}. Use iinfo.")
    info = ml_dtypes.finfo(dtype.numpy)
    return FloatInfo(dtype.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), dtype)


def iinfo(type: DType | Tensor, /) -> IntegerInfo:
    """The `bits`, `max`, `min` and `dtype` of a tensor's integers, or of an integer dtype."""
    if not (dtype := _dtype_of(type)).is_integer:
        raise DTypeError(f"iinfo describes integers, not {dtype}. Use finfo.")
    return IntegerInfo(dtype.bits, int(dtype.limits[1]), int(dtype.limits[0]), dtype)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is a given one, or of a given kind, or any of a tuple of these.

    The kinds are "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating" and
    "numeric".
    """
    if not isinstance(dtype, DType):
        raise DTypeError(f"isdtype takes a dtype, not {type(dtype).__name__}.")
    kinds = kind if isinstance(kind, tuple) else (kind,)
    if wrong := [each for each in kinds if not (isinstance(each, DType) or (isinstance(each, str) and each in _KINDS))]:
        raise ArgumentError(f"isdtype: a kind is a dtype or one of {', '.join(map(repr, _KINDS))}, not {wrong[0]!r}.")
    return any(dtype.kind in _KINDS[each] if isinstance(each, str) else dtype is each for each in kinds)


def result_type(*arrays_and_dtypes: Tensor | DType | complex) -> DType:
    """The dtype in which tensors, dtypes and Python numbers meet."""
    kinds = [type(x) for x in arrays_and_dtypes if type(x) in (bool, int, float, complex)]
    if not (dtypes := [_dtype_of(x) for x in arrays_and_dtypes if type(x) not in kinds]):
        raise ArgumentError("result_type needs at least one tensor or dtype.")
    return common_dtype(dtypes, kinds)


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Whether promotion takes `from_` to `to`."""
    return promote(_dtype_of(from_), tensor_dtype(to)) is tensor_dtype(to)
