"""Element types, which the whole stack shares, and the types of IR values."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from pentad.errors import DTypeError
from pentad.ir.lazy import lazy

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """The type of an element. There is one object for each, such as `pentad.float32`."""

    name: str
    kind: Literal["bool", "int", "uint", "float", "complex"]
    itemsize: int

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor_dtype, (self.name,)  # Dtypes compare by identity, so a copy must be the same object.

    @lazy
    def bits(self) -> int:
        return 8 * self.itemsize

    @lazy
    def is_float(self) -> bool:
        return self.kind == "float"

    @lazy
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @lazy
    def is_half(self) -> bool:
        return self.is_float and self.itemsize == 2

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def part(self) -> DType:
        """Of a complex number's real part. A real dtype is its own."""
        return DTYPES[f"float{self.bits // 2}"] if self.is_complex else self

    @lazy
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(ml_dtypes.bfloat16 if self.name == "bfloat16" else self.name)

    @lazy
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        if self.is_integer:
            return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)
        return (-math.inf, math.inf) if self.is_float else (False, True)

    def convert(self, number: float) -> float:
        """The Python number that `number` becomes in this type. Integers wrap, and an infinity is the type's end."""
        if self.kind == "bool":
            return bool(number)
        if self.is_integer:
            lowest, highest = self.limits
            if isinstance(number, float) and not math.isfinite(number):
                return highest if number > 0 else lowest if number < 0 else 0
            return (int(number) - int(lowest)) % (1 << self.bits) + int(lowest)
        with np.errstate(over="ignore"):
            return float(self.numpy.type(float(number)))

    def encode(self, number: float) -> int:
        """The bits of `number` in this type."""
        if type(number) is int and self.kind == "int":  # Launches encode these two all the time.
            return number % (1 << 8 * self.itemsize)
        if type(number) is float and self is float64:
            return int.from_bytes(struct.pack("<d", number), "little")
        return int.from_bytes(self.numpy.type(self.convert(number)).tobytes(), "little")


bool_ = DType("bool", "bool", 1)
int8, int16, int32, int64 = (DType(f"int{8 * size}", "int", size) for size in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (DType(f"uint{8 * size}", "uint", size) for size in (1, 2, 4, 8))
float16, float32, float64 = (DType(f"float{8 * size}", "float", size) for size in (2, 4, 8))
bfloat16 = DType("bfloat16", "float", 2)
complex64, complex128 = (DType(f"complex{8 * size}", "complex", size) for size in (8, 16))

_INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
DTYPES = {dtype.name: dtype for dtype in (bool_, *_INTEGERS, float16, bfloat16, float32, float64)}
TENSOR_DTYPES = DTYPES | {dtype.name: dtype for dtype in (complex64, complex128)}  # The IR has only the real ones.
_BY_NUMPY = {dtype.numpy: dtype for dtype in TENSOR_DTYPES.values()}


def tensor_dtype(like: Any) -> DType:
    """The dtype for a dtype, its name, or NumPy's type of the same name."""
    if isinstance(like, DType):
        return like
    if like is float or like is complex:
        return float32 if like is float else complex64
    try:
        return _BY_NUMPY[np.dtype(object if like is None else like).newbyteorder("=")]  # NumPy's None is float64.
    except (KeyError, TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{like!s} is not a supported dtype. These are: {', '.join(TENSOR_DTYPES)}.") from None


def as_dtype(like: Any) -> DType:
    """The same, where only a real one will do."""
    if (dtype := tensor_dtype(like)).kind == "complex":
        raise DTypeError(f"{dtype} is not a supported dtype here. Take the real and the imaginary part one by one.")
    return dtype


def complex_of(part: DType) -> DType:
    return complex128 if part is float64 else complex64


def signed(itemsize: int) -> DType:
    return DTYPES[f"int{8 * itemsize}"]


def unsigned(itemsize: int) -> DType:
    return DTYPES[f"uint{8 * itemsize}"]


def accumulator(dtype: DType) -> DType:
    """The type in which sums and products of `dtype` are added up."""
    if dtype.itemsize >= 4:
        return dtype
    return float32 if dtype.is_float else uint32 if dtype.kind == "uint" else int32


@dataclass(frozen=True, slots=True)
class Tile:
    """An array of fixed shape that a program holds. With an empty shape it is a scalar."""

    dtype: DType
    shape: Shape = ()

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]" if self.shape else self.dtype.name


@dataclass(frozen=True, slots=True)
class Pointer:
    """An address of elements: in device memory, a block's shared memory, a program's own, or the kernel's constants."""

    dtype: DType
    space: str = "global"

    def __str__(self) -> str:
        return f"{self.space}<{self.dtype}>"


@dataclass(frozen=True, slots=True)
class TensorMap:
    """Describes an array to Hopper's copy engine, which moves it in boxes of one shape."""

    dtype: DType
    box: Shape
    swizzle: int  # The period in bytes of the pattern that spreads a box's rows over the banks; 0 for none.
    # For `tma_load_pixels`, along each axis of an image: the first position, the last less the axis's, and the step.
    sweep: tuple[tuple[int, int, int], ...] = ()

    def __str__(self) -> str:
        sweep = "".join(f",{lowest}:{highest}:{step}" for lowest, highest, step in self.sweep)
        return f"tensormap<{Tile(self.dtype, self.box)},{self.swizzle}{sweep}>"


Type: TypeAlias = Tile | Pointer | TensorMap
SPACES = ("global", "shared", "local", "weights", "constant")
