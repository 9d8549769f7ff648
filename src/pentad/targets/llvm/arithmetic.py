"""Elementwise instructions in LLVM IR, on scalars and vectors alike. `ir.expand` has run before."""

import math
from collections.abc import Sequence

from pentad.ir.types import DType, bool_
from pentad.targets.llvm.writer import Reg, Writer, constant, literal, register_type

# LLVM's instruction for floats, for signed integers, and for unsigned ones and bool.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quot": ("", "sdiv", "udiv"),
    "rem": ("", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    "min": ("minimum", "smin", "umin"),
    "max": ("maximum", "smax", "umax"),
    "abs": ("fabs", "", ""),
    "fma": ("fmuladd", "", ""),
    "round": ("roundeven", "", ""),
} | {name: (name, "", "") for name in ("sqrt", "floor", "ceil", "trunc", "copysign")}


def elementwise(
    w: Writer, op: str, operands: Sequence[Reg], source: DType, result: DType, features: frozenset[str]
) -> Reg:
    """`source` is the dtype of the first operand."""
    a = operands[0]
    column = 0 if source.is_float else 1 if source.kind == "int" else 2
    if op in _BINARY:
        return w.binary(_BINARY[op][column], *operands)
    match op:
        case "select":
            return w.select(*operands)
        case "cast":
            return _cast(w, a, source, result)
        case "bitcast":
            return w.convert("bitcast", a, register_type(result))
        case "neg" if source.is_float:
            return w.assign(a.element, f"fneg {a}", a.lanes)
        case "neg":
            return w.binary("sub", constant(0, source, a.lanes), a)
        case "abs" if not source.is_float:
            return w.intrinsic("abs", a, literal(0, "i1")) if source.kind == "int" else a
        case "min" | "max" if source.is_float and "nan_minmax" not in features:
            # LLVM's own version also orders the zeros, which costs x86 several more instructions.
            b = operands[1]
            chosen = w.select(w.binary("fcmp olt" if op == "min" else "fcmp ogt", a, b), a, b)
            # With `a` itself, a running maximum in memory would become a masked store, which is slow before AVX-512.
            nan = constant(math.nan, source, a.lanes) if "vectors" in features and b.name.startswith("%") else a
            return w.select(w.binary("fcmp uno", a, a), nan, chosen)
    return w.intrinsic(_INTRINSICS[op][column], *operands)


def _cast(w: Writer, a: Reg, source: DType, result: DType) -> Reg:
    element = register_type(result)
    if source.is_half:
        return w.convert("fpext", w.convert("bitcast", a, _half_type(source)), element)
    if result.is_half:
        return w.convert("bitcast", w.convert("fptrunc", a, _half_type(result)), element)
    if result is bool_:
        return w.binary("fcmp une" if source.is_float else "icmp ne", a, constant(0, source, a.lanes))
    if source.is_float and result.is_float:
        return w.convert("fpext" if result.bits > source.bits else "fptrunc", a, element)
    if source.is_float:
        # Out of range, LLVM's result is poison. Freezing it keeps that from spreading into control flow.
        converted = w.convert("fptosi" if result.kind == "int" else "fptoui", a, element)
        return w.assign(element, f"freeze {converted}", a.lanes)
    if result.is_float:
        return w.convert("sitofp" if source.kind == "int" else "uitofp", a, element)
    if result.bits < source.bits:
        return w.convert("trunc", a, element)
    return w.convert("sext" if source.kind == "int" else "zext", a, element)


def _half_type(dtype: DType) -> str:
    return "bfloat" if dtype.name == "bfloat16" else "half"
