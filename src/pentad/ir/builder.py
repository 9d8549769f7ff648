"""Writes programs. A `Value` stands for a run-time number or tile, and its operators emit instructions.

The language hands these values to users' kernels, and lowering passes use the same operators. Promotion
follows C and Triton: an integer meets a float as that float, and a Python number takes the other side's type.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn, TypeAlias

import numpy as np

from pentad.errors import IRError, KernelError
from pentad.ir.instructions import DEFINITIONS
from pentad.ir.program import Block, Instruction, Location
from pentad.ir.types import (
    DType,
    Pointer,
    Shape,
    TensorMap,
    Tile,
    Type,
    as_dtype,
    bool_,
    float32,
    int32,
    int64,
    uint64,
    unsigned,
)

Number: TypeAlias = "Value | float"
# Offered each instruction before it is emitted; returns the values that replace its results, or None.
Substitute: TypeAlias = Callable[[str, Sequence["Value"], dict[str, Any]], "Sequence[Value] | None"]


class _Cursor(threading.local):
    """Where this thread is writing."""

    def __init__(self) -> None:
        # The open blocks, outermost first, each with the pure instructions that it has computed so far.
        self.open: dict[Block, dict[Any, Instruction]] = {}
        self.location: Location | None = None
        self.substitute: Substitute | None = None
        self.shown: list[tuple[Value, str]] = []  # Those put into text, with their formats, for `print` to find.


cursor = _Cursor()


@contextmanager
def new_program(substitute: Substitute | None = None) -> Iterator[Block]:
    """Opens the body of a new kernel."""
    outer = cursor.open, cursor.location, cursor.substitute, cursor.shown
    cursor.open, cursor.location, cursor.substitute, cursor.shown = {}, None, substitute, []
    try:
        with open_block() as body:
            yield body
    finally:
        cursor.open, cursor.location, cursor.substitute, cursor.shown = outer


@contextmanager
def open_block(argument_types: Sequence[Type] = (), resume: Block | None = None) -> Iterator[Block]:
    """Sends instructions to a new block, or to the end of the block to `resume`."""
    block = resume or Block()
    cursor.open[block] = {}
    try:
        for type_ in argument_types:
            add_argument(type_)
        yield block
    finally:
        del cursor.open[block]


def add_argument(type_: Type) -> Value:
    block = next(reversed(cursor.open))
    block.arguments.append(Value(type_, block))
    return block.arguments[-1]


def result_types(
    op: str, operands: Sequence[Value], attributes: dict[str, Any], blocks: Sequence[Block]
) -> Sequence[Type]:
    try:
        types = DEFINITIONS[op].rule(*[operand.type for operand in operands], **attributes)
    except (IRError, TypeError) as error:
        given = ", ".join(str(operand.type) for operand in operands)
        raise IRError(f"{op} cannot take ({given}): {error}.") from None
    if op == "if":
        return [value.type for value in blocks[0].yielded]
    return () if types is None else (types,) if isinstance(types, (Tile, Pointer, TensorMap)) else types


def emit_all(op: str, *operands: Value, blocks: Sequence[Block] = (), **attributes: Any) -> tuple[Value, ...]:
    """Appends an instruction, unless an open block already computes the same, and returns its results."""
    scopes = cursor.open
    if not scopes:
        raise KernelError("Operations of pentad.lang work only inside a kernel that is being launched.")
    for operand in operands:
        if operand.block not in scopes:
            raise KernelError(
                "A value is used outside the run-time loop or branch that computed it. "
                "Assign it to a variable that exists before the loop or branch."
            )
    if cursor.substitute and (replaced := cursor.substitute(op, operands, attributes)) is not None:
        return tuple(replaced)
    block, key = next(reversed(scopes)), None
    if DEFINITIONS[op].effect == "pure":
        key = (op, *map(id, operands), repr(attributes))  # repr tells 0.0 from -0.0, and equates NaNs.
        for known in scopes.values():
            if key in known:
                return known[key].results
    instruction = Instruction(op, operands, attributes, tuple(blocks), cursor.location)
    types = result_types(op, operands, attributes, blocks)
    instruction.results = tuple([Value(type_, block, instruction) for type_ in types])
    block.instructions.append(instruction)
    if key:
        scopes[block][key] = instruction
    return instruction.results


def emit(op: str, *operands: Value, **attributes: Any) -> Value:
    (result,) = emit_all(op, *operands, **attributes)
    return result


def const(number: float, dtype: DType) -> Value:
    if dtype.is_float or cursor.substitute or not cursor.open:
        return emit("const", value=dtype.convert(number), dtype=dtype)
    # Most of what a kernel asks for is an integer that it has already. This finds those sooner than `emit` would.
    for known in cursor.open.values():
        if (number, dtype) in known:
            return known[number, dtype].results[0]
    value = emit("const", value=dtype.convert(number), dtype=dtype)
    assert value.producer
    cursor.open[value.block][number, dtype] = value.producer
    return value


def _python_number(x: Any) -> float:
    if isinstance(x, np.generic):
        x = x.item()
    if not isinstance(x, int | float):
        raise KernelError(f"Expected a number or a tile, but got {type(x).__name__}.")
    return x


@cache
def _wider(a: DType, b: DType) -> DType:
    if a.is_half and b.is_half and a is not b:
        return float32
    return max(a, b, key=lambda d: (d.is_float, d is not bool_, d.itemsize, d.kind == "uint"))


def common_dtype(*operands: Number) -> DType:
    """The type in which `operands` meet."""
    dtype, numbers = bool_, []
    for x in operands:
        if isinstance(x, Value) and not x.weak:
            dtype = _wider(dtype, x.dtype)
        else:
            numbers.append(0.0 if isinstance(x, Value) else _python_number(x))
    for number in numbers:
        if isinstance(number, float) and not dtype.is_float:
            dtype = float32
        elif not isinstance(number, bool) and not dtype.is_float:
            dtype = _holding(dtype, number)
    return dtype


def _holding(dtype: DType, integer: float) -> DType:
    """An integer that does not fit the other side's type widens it, as a literal does in C."""
    for wider in (dtype, int32, int64, uint64):
        lowest, highest = wider.limits
        if wider is not bool_ and lowest <= integer <= highest and dtype.limits[1] <= highest:
            return wider
    raise KernelError(f"No integer type holds both {integer} and every {dtype}.")


def as_value(x: Number, dtype: DType | None = None) -> Value:
    """`x` as a run-time value of `dtype`, or of its own default type."""
    dtype = dtype or common_dtype(x)
    if not isinstance(x, Value):
        return const(_python_number(x), dtype)
    if x.dtype is dtype and not x.weak:
        return x
    return emit("cast", x, dtype=dtype) if x.constant is None or x.shape else const(x.constant, dtype)


def broadcast_to(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    if x.shape and len(x.shape) < len(shape):
        x = emit("reshape", x, shape=(1,) * (len(shape) - len(x.shape)) + x.shape)
    return x if x.shape == shape else emit("broadcast", x, shape=shape)


def broadcast_all(*values: Value) -> Sequence[Value]:
    shapes = [value.shape for value in values]
    if shapes.count(shapes[0]) == len(shapes):
        return values
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise KernelError(f"Tiles of shapes {' and '.join(map(str, shapes))} do not broadcast.") from None
    return [broadcast_to(value, shape) for value in values]


_FOLDS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "min": min, "max": max}
_FOLDS |= {"and": operator.and_, "or": operator.or_, "lt": operator.lt, "le": operator.le}
_FOLDS |= {"eq": operator.eq, "ne": operator.ne}


def _fold(op: str, a: Value, b: Value) -> Value | None:
    """Simplifies integer arithmetic, so that back ends can see constant strides and masks."""
    if a.constant is not None and b.constant is not None and op in _FOLDS:
        result = _FOLDS[op](a.constant, b.constant)  # type: ignore[operator]
        return broadcast_to(const(result, bool_ if op in ("lt", "le", "eq", "ne") else a.dtype), a.shape)
    neutral = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "mul": 1, "quot": 1}.get(op)
    if op == "and" and a.dtype is bool_:
        neutral = True
    for x, y in [(a, b)] if op in ("sub", "shl", "shr", "quot") else [(a, b), (b, a)]:
        if neutral is not None and y.constant == neutral:
            return x
        if op in ("mul", "and") and y.constant == 0:
            return y
    return None


def elementwise(op: str, *operands: Number, floating: bool = False) -> Value:
    """Emits `op` on operands that are first promoted, to a float if `floating`, and broadcast."""
    values = [x for x in operands if isinstance(x, Value)]
    weak = bool(values) and all(value.weak for value in values)
    dtype = values[0].dtype if weak else common_dtype(*operands)
    if floating and not dtype.is_float:
        dtype = float32
    elif dtype is bool_ and op in ("add", "sub", "mul", "neg", "abs"):
        dtype = int32
    ready = broadcast_all(*[x if weak and isinstance(x, Value) else as_value(x, dtype) for x in operands])
    if len(ready) == 2 and not dtype.is_float and (folded := _fold(op, *ready)) is not None:
        return folded
    result = emit(op, *ready)
    result.weak = weak and result.dtype is dtype
    return result


def where(condition: Number, a: Number, b: Number) -> Value:
    """`a` where `condition` holds, and `b` elsewhere."""
    dtype = common_dtype(a, b)
    condition, a, b = broadcast_all(as_value(condition, bool_), as_value(a, dtype), as_value(b, dtype))
    if condition.constant is not None:
        return a if condition.constant else b
    return emit("select", condition, a, b)


def _divmod(x: Number, y: Number) -> tuple[Value, Value]:
    """Python's // and % on integers. Dividing by zero gives 0 for both, as in NumPy."""
    dtype = common_dtype(x, y)
    if not dtype.is_integer:
        raise KernelError(f"// and % take integers, not {dtype}. For floats, use pl.floor(a / b).")
    a, b = broadcast_all(as_value(x, dtype), as_value(y, dtype))
    divisor = int(b.constant or 0)
    if divisor > 0 and divisor & (divisor - 1) == 0:
        return a >> (divisor.bit_length() - 1), a & (divisor - 1)
    # The hardware traps on a zero divisor, and on the lowest integer divided by -1.
    special = (b == 0) | (b == -1) if dtype.kind == "int" else b == 0
    safe = where(special, 1, b)
    quotient, remainder = where(special, a * b, emit("quot", a, safe)), emit("rem", a, safe)
    if dtype.kind == "uint":
        return quotient, remainder
    rounded_up = (remainder != 0) & ((remainder ^ b) < 0)
    return where(rounded_up, quotient - 1, quotient), where(rounded_up, remainder + b, remainder)


def _shift(op: str, x: Number, y: Number) -> Value:
    """A shift by the whole width or more moves every bit out."""
    dtype = common_dtype(x, y)
    a, count = as_value(x, dtype), as_value(y, dtype)
    if not dtype.is_integer:
        raise KernelError(f"<< and >> take integers, not {dtype}.")
    if dtype.itemsize == 8 and count.constant is None:
        # In two steps, because LLVM turns the select below into a PTX shift that reads only 32 bits of the count.
        places = elementwise("min", count.to(uint64), 64).to(dtype)
        return elementwise(op, elementwise(op, a, places >> 1), places - (places >> 1))
    inside = count.to(unsigned(dtype.itemsize)) < dtype.bits
    shifted = elementwise(op, a, where(inside, count, dtype.bits - 1))
    return shifted if op == "shr" and dtype.kind == "int" else where(inside, shifted, 0)


def power(base: Number, exponent: Number) -> Value:
    exponent = exponent if isinstance(exponent, Value) else _python_number(exponent)
    if isinstance(exponent, Value) and not common_dtype(base, exponent).is_float:
        raise KernelError("** on integers needs an exponent known at compile time. Use <<, or convert to a float.")
    if isinstance(base, Value) and isinstance(exponent, int) and exponent >= 0:
        if exponent == 0:
            return broadcast_to(as_value(1, common_dtype(base, 1)), base.shape)
        if exponent == 1:
            return base
        if exponent <= 3 or not base.dtype.is_float:  # Longer chains of products would lose accuracy.
            root = power(base, exponent // 2)
            return root * root * base if exponent % 2 else root * root
    return elementwise("pow", base, exponent, floating=True)


def _operators(function: Callable[[Number, Number], Value]) -> tuple[Callable[[Value, Number], Value], ...]:
    return (lambda self, other: function(self, other)), (lambda self, other: function(other, self))


def _binary(op: str) -> tuple[Callable[[Value, Number], Value], ...]:
    return _operators(lambda a, b: elementwise(op, a, b, floating=op == "div"))


class Value:
    """A scalar or a tile that is known only when the kernel runs. Python's operators work on it.

    It has a `shape` and a `dtype`, and `v[:, None]` adds an axis.
    """

    __slots__ = ("block", "dtype", "producer", "shape", "type", "weak")
    __array_ufunc__ = None  # Makes NumPy scalars defer to the reflected operators.

    def __init__(self, type_: Type, block: Block, producer: Instruction | None = None) -> None:
        self.type, self.block, self.producer = type_, block, producer
        self.dtype: DType = type_.dtype
        self.shape: Shape = type_.shape if isinstance(type_, Tile) else ()
        self.weak = False  # A Python float passed at launch: it takes the type of the value that it meets.

    @property
    def constant(self) -> float | None:
        """Internal: the number in every element, if that is known at compile time."""
        if self.producer is None:
            return None
        if self.producer.op == "broadcast":
            return self.producer.operands[0].constant
        return self.producer["value"] if self.producer.op == "const" else None

    def to(self, dtype: DType, bitcast: bool = False) -> Value:
        """Converts to `dtype`; with `bitcast`, reads the same bits as that type."""
        dtype = as_dtype(dtype)
        return emit("bitcast", as_value(self), dtype=dtype) if bitcast else as_value(self, dtype)

    def reshape(self, shape: Sequence[int]) -> Value:
        """The same elements, in row-major order, under another shape."""
        return self if tuple(shape) == self.shape else emit("reshape", self, shape=tuple(shape))

    @property
    def T(self) -> Value:
        """The axes in reverse order."""
        return emit("permute", self, order=tuple(reversed(range(len(self.shape))))) if self.shape else self

    def __getitem__(self, key: Any) -> Value:
        """Adds axes, as in `rows[:, None]`."""
        keys = key if isinstance(key, tuple) else (key,)
        kept = [k for k in keys if k is not None]
        if len(kept) > len(self.shape) or not all(isinstance(k, slice) and k == slice(None) for k in kept):
            raise KernelError(f"A tile of shape {self.shape} takes only `:` and None as indices.")
        sizes = iter(self.shape)
        return self.reshape([*(1 if k is None else next(sizes) for k in keys), *sizes])

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __and__, __rand__ = _binary("and")
    __or__, __ror__ = _binary("or")
    __xor__, __rxor__ = _binary("xor")
    __lt__, __gt__ = _binary("lt")
    __le__, __ge__ = _binary("le")
    __floordiv__, __rfloordiv__ = _operators(lambda a, b: _divmod(a, b)[0])
    __mod__, __rmod__ = _operators(lambda a, b: _divmod(a, b)[1])
    __lshift__, __rlshift__ = _operators(lambda a, b: _shift("shl", a, b))
    __rshift__, __rrshift__ = _operators(lambda a, b: _shift("shr", a, b))
    __pow__, __rpow__ = _operators(power)

    def __eq__(self, other: Number) -> Value:  # type: ignore[override]
        return elementwise("eq", self, other)

    def __ne__(self, other: Number) -> Value:  # type: ignore[override]
        return elementwise("ne", self, other)

    def __neg__(self) -> Value:
        return elementwise("neg", self)

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return elementwise("abs", self)

    def __invert__(self) -> Value:
        return self ^ const(-1, self.dtype)

    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise KernelError(
            "Python needs True or False here, but this value is known only at run time. "
            "Mark the helper that branches on it with @pl.function, or use pl.where."
        )

    def __index__(self) -> NoReturn:
        raise KernelError(
            "Python needs a number here, but this value is known only at run time. Mark the parameter that "
            "it comes from with pl.const, loop with pl.static_range, or call a function of pentad.lang."
        )

    def __iter__(self) -> NoReturn:
        raise KernelError("A run-time value cannot be iterated or unpacked.")

    def __format__(self, specification: str) -> str:
        if not cursor.open:
            return f"<run-time {self.type}>"
        cursor.shown.append((self, specification))
        return f"<run-time {self.type} #{len(cursor.shown) - 1}>"

    def __repr__(self) -> str:
        return format(self)
