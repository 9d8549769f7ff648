"""Types, numbers and elementwise instructions as expressions of OpenCL C. `ir.expand` has run before.

C leaves signed overflow undefined, so every integer is held in an unsigned type, and is cast where its sign
matters. Float16 and bfloat16 are held as their bits. Each expression here is safe as an operand of any other.
"""

import math
from typing import NamedTuple

from pentad.ir.types import DType, bool_, float32, signed

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^", "eq": "==", "ne": "!="}
_OPERATORS |= {"shl": "<<", "div": "/"}
_SIGNED_OPERATORS = {"lt": "<", "le": "<=", "quot": "/", "rem": "%", "shr": ">>"}
_FUNCTIONS = {"abs": "fabs", "round": "rint"}


def _is_c_float(dtype: DType) -> bool:
    return dtype.is_float and not dtype.is_half


def memory_type(dtype: DType) -> str:
    if _is_c_float(dtype):
        return "float" if dtype is float32 else "double"
    return f"u{_INTEGERS[dtype.itemsize]}"


def variable_type(dtype: DType) -> str:
    return "bool" if dtype is bool_ else memory_type(dtype)


def true_type(dtype: DType) -> str:
    """The type with its sign."""
    return _INTEGERS[dtype.itemsize] if dtype.kind == "int" else variable_type(dtype)


def literal(number: float, dtype: DType) -> str:
    if dtype is bool_:
        return "true" if number else "false"
    if dtype.itemsize < 4:
        return f"({memory_type(dtype)}){dtype.encode(number)}"
    if dtype.is_integer:
        text = f"{number}u{'l' * (dtype.itemsize == 8)}"
    else:
        suffix = "f" * (dtype is float32)
        if math.isfinite(number):
            text = f"{dtype.numpy.type(number)!s}{suffix}"
        else:  # Unlike the macro NAN, a quotient has the right type, and can stand in a table of constants.
            return f"({0.0 if math.isnan(number) else math.copysign(1, number)}{suffix} / 0.0{suffix})"
    return f"({text})" if text.startswith("-") else text


class Operand(NamedTuple):
    text: str
    dtype: DType
    constant: float | None = None

    def __str__(self) -> str:
        return self.text

    @property
    def with_sign(self) -> str:
        if self.dtype.kind != "int":
            return self.text
        if self.dtype is signed(4) and self.constant is not None and self.constant >= 0:
            return str(self.constant)
        return f"({true_type(self.dtype)}){self}"

    @property
    def bits(self) -> str:
        return f"as_u{_INTEGERS[self.dtype.itemsize]}({bare(self.text)})" if _is_c_float(self.dtype) else self.text


def from_bits(text: str, dtype: DType) -> str:
    """The value in the low bits of an unsigned integer."""
    narrowed = f"(u{_INTEGERS[dtype.itemsize]}){text}"
    return f"as_{memory_type(dtype)}({narrowed})" if _is_c_float(dtype) else narrowed


def bare(text: str) -> str:
    """Without the parentheses around the whole."""
    depth = 0
    for character in text[:-1]:
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text
    return text[1:-1] if depth else text


def repeats_operands(op: str, dtype: DType) -> bool:
    return op in ("min", "max") if dtype.is_float else op == "abs"


def elementwise(op: str, operands: list[Operand], result: DType, features: frozenset[str]) -> str:
    a, b = operands[0], operands[-1]
    if op == "cast":
        return _cast(a, result)
    if op == "bitcast":
        return f"as_{memory_type(result)}({bare(a.text)})" if _is_c_float(result) else a.bits
    if op in ("div", "sqrt") and result is float32 and "exact_division" not in features:
        # Float64 has over twice the digits, so rounding twice gives the same as rounding once.
        return f"(float)((double){a} / {b})" if op == "div" else f"(float)sqrt((double){a})"
    text, has_sign = _operation(op, operands)
    # C computes on narrow integers in `int`.
    needs_cast = result is not bool_ and (result.itemsize < 4 or (has_sign and result.kind == "int"))
    return f"({memory_type(result)}){text}" if needs_cast else text


def _operation(op: str, operands: list[Operand]) -> tuple[str, bool]:
    """The expression, and whether it was computed on operands with their signs."""
    a, b, dtype = operands[0], operands[-1], operands[0].dtype
    match op:
        case "select":
            return f"({a} ? {operands[1]} : {b})", False
        case "neg":
            return f"(-{a})", False
        case "xor" if dtype is bool_ and b.constant:
            return f"!{a}", False
        case "mul" if dtype.itemsize == 2:  # The product could overflow `int`.
            return f"((uint){a} * {b})", False
        case "abs" if dtype.is_integer:
            return f"({a.with_sign} < 0 ? -{a} : {a})", False
        case "min" | "max" if dtype is bool_:
            return f"({a} {'&' if op == 'min' else '|'} {b})", False
        case "min" | "max" if dtype.is_float:  # fmin and fmax would drop a NaN.
            return f"({a} {'<' if op == 'min' else '>'} {b} || {a} != {a} ? {a} : {b})", False
    if op in _OPERATORS:
        return f"({a} {_OPERATORS[op]} {b})", False
    if op in _SIGNED_OPERATORS:
        return f"({a.with_sign} {_SIGNED_OPERATORS[op]} {b.with_sign})", True
    return f"{_FUNCTIONS.get(op, op)}({', '.join(bare(x.with_sign) for x in operands)})", True


def _cast(a: Operand, result: DType) -> str:
    if result is bool_:
        return f"({a} != 0)"
    if a.dtype.is_float and result.is_integer:  # Out of range, a plain cast is undefined.
        return f"({memory_type(result)})convert_{true_type(result)}_sat({bare(a.text)})"
    if a.dtype.is_integer and result.is_integer and result.itemsize <= a.dtype.itemsize:
        return a.text if result.itemsize == a.dtype.itemsize else f"({memory_type(result)}){a}"
    return f"({memory_type(result)}){a.with_sign}"
