"""Rewrites what hardware lacks into plain arithmetic: math functions, 16-bit floats and `print`.

Afterwards float16 and bfloat16 are only moved, selected and, where the target can, converted or given to `dot`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pentad.ir.builder import Value, broadcast_to, const, emit
from pentad.ir.instructions import DEFINITIONS
from pentad.ir.instructions.matrix import mma_depth
from pentad.ir.math import FUNCTIONS, conversions
from pentad.ir.passes import rewrite
from pentad.ir.printing import write_record
from pentad.ir.program import Kernel
from pentad.ir.types import DType, float32, float64


def expand(kernel: Kernel, features: frozenset[str], is_native: Callable[..., bool] | None = None) -> Kernel:
    """Of the target's `features`, those that matter here are the conversions and the Tensor Cores.

    An instruction also stays if `is_native(op, operands)`.
    """

    def substitute(op: str, operands: Sequence[Value], attributes: dict[str, Any]) -> list[Value] | None:
        result = None
        if is_native and is_native(op, operands):
            return None
        if op == "print":
            write_record(operands, attributes)
            return []
        if op == "cast":
            result = _cast(operands[0], attributes["dtype"], features)
        elif op == "dot" and operands[0].dtype is not operands[2].dtype and not mma_depth(operands[0].dtype, features):
            result = emit("dot", *(x.to(operands[2].dtype) for x in operands))
        elif DEFINITIONS[op].elementwise and op not in ("select", "bitcast") and operands[0].dtype.is_half:
            result = emit(op, *(x.to(float32) for x in operands))
            result = result.to(operands[0].dtype) if result.dtype.is_float else result
        elif op == "rough_exp2" and "ptx" not in features:
            result = FUNCTIONS["exp"](operands[0] * math.log(2))
        elif op == "rough_reciprocal" and "ptx" not in features:
            result = 1 / operands[0]
        elif op in FUNCTIONS:
            result = FUNCTIONS[op](*operands)
        return None if result is None else [result]

    return rewrite(kernel, substitute)


def _cast(x: Value, dtype: DType, features: frozenset[str]) -> Value | None:
    if x.dtype is dtype:
        return x
    if x.constant is not None and dtype.is_float:
        return broadcast_to(const(x.constant, dtype), x.shape)
    if x.dtype.is_half:
        if dtype is not float32:
            return x.to(float32).to(dtype)
        return None if f"convert_{x.dtype}" in features else conversions.widen(x)
    if dtype.is_half:
        if x.dtype is not float32:
            exact = x.dtype.itemsize < 4
            return (x.to(float32) if exact else conversions.round_to_odd(x.to(float64))).to(dtype)
        return None if f"convert_{dtype}" in features else conversions.narrow(x, dtype)
    return None
