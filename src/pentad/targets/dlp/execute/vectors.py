"""Instructions of the vector unit."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from pentad.ir.types import DType, accumulator, bool_, float32, int32
from pentad.targets import numerics
from pentad.targets.dlp.core import Core
from pentad.targets.dlp.isa import COMPARISONS, DEFINITIONS, REDUCTIONS, SCANS, Instruction
from pentad.targets.dlp.memory import Fault, Region, dense
from pentad.targets.dlp.registers import number_in, register_of
from pentad.targets.dlp.trace import VECTOR, Pass

_LOOKED_UP = ("exp", "exp2", "expm1", "log", "log1p", "tanh", "sin", "cos", "pow")
_SLOW = (*_LOOKED_UP, "div", "quot", "rem", "sqrt")
_OPS: dict[str, Any] = {"gt": operator.gt, "not": operator.invert}
_OPS |= numerics.FUNCTIONS | {op: getattr(np, op) for op in _LOOKED_UP}
_OPS["quot"] = lambda a, b: numerics.FUNCTIONS["quot"](a, b) * (b != 0)
_COMBINE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
_WHOLE = Pass(is_slow=False, can_join=False)


@functools.cache
def function_of(op: str, types: tuple[DType, ...], arity: int) -> tuple[Callable[..., Any], list[DType], DType, Pass]:
    """An elementwise function on NumPy's arrays or scalars, with the types of its operands and its result."""
    dtype, result = types[0], bool_ if op in COMPARISONS else types[-1]
    function = exact = operator.methodcaller("astype", result.numpy) if op == "cast" else _OPS[op]
    if dtype.is_half and op not in ("cast", "select"):
        function = lambda *operands: exact(*(x.astype(float32.numpy) for x in operands)).astype(result.numpy)  # noqa: E731
    operands = [bool_, dtype, dtype] if op == "select" else [dtype] * arity
    return function, operands, result, Pass(is_slow=op in _SLOW, can_join=True)


def operand(instruction: Instruction, place: int, register: int, count: int, dtype: DType) -> Region | int:
    """A vector, or the register that holds one number for all its elements."""
    return (
        register if instruction.operands[place].kind == "register" else dense("nram", register, count, dtype.itemsize)
    )


def value_of(core: Core, given: Region | int, dtype: DType) -> Any:
    return number_in(given, dtype) if isinstance(given, int) else core.data(given, dtype)


def elementwise(core: Core, position: int, instruction: Instruction, to: int, count: int, *registers: int) -> None:
    op = DEFINITIONS[instruction.mnemonic].op
    function, types, result, detail = function_of(op, instruction.types, len(registers))
    given = [operand(instruction, 2 + i, register, count, types[i]) for i, register in enumerate(registers)]
    out = dense("nram", to, count, result.itemsize)
    reads = [each for each in given if isinstance(each, Region)]
    work = count * max(result.itemsize, types[-1].itemsize)
    core.record(position, VECTOR, instruction.mnemonic, work, reads, [out], detail)
    core.figures.vector_operations[types[-1].name] += count
    if core.values and count:
        core.data(out, result)[:] = function(*[value_of(core, *pair) for pair in zip(given, types, strict=True)])


def _count(*sizes: int) -> int:
    if min(sizes) < 0:
        raise Fault(f"one of its sizes is {min(sizes)}")
    return functools.reduce(operator.mul, sizes)


def _along(ufunc: np.ufunc, scans: bool) -> Callable[..., None]:
    def run(core: Core, position: int, instruction: Instruction, to: int, *operands: int) -> None:
        (dtype,) = instruction.types
        outer, length, inner, of = operands
        source = dense("nram", of, _count(outer, length, inner), dtype.itemsize)
        out = dense("nram", to, outer * inner * (length if scans else 1), dtype.itemsize)
        if not length:
            raise Fault("its middle axis is empty")
        core.record(position, VECTOR, instruction.mnemonic, source.nbytes, [source], [out], _WHOLE)
        core.figures.vector_operations[dtype.name] += outer * length * inner
        if core.values:
            tile = core.data(source, dtype).reshape(outer, length, inner)
            if scans:  # Its running value has more digits, or a long sum would drift.
                result = ufunc.accumulate(tile, axis=1, dtype=np.float64 if dtype.is_float else dtype.numpy)
            else:  # Along its last axis NumPy adds in pairs, as a tree of adders does.
                result = ufunc.reduce(np.ascontiguousarray(tile.swapaxes(1, 2)), axis=2, dtype=dtype.numpy)
            core.data(out, dtype)[:] = result.reshape(-1)

    return run


def iota(core: Core, position: int, instruction: Instruction, to: int, outer: int, length: int, inner: int) -> None:
    (dtype,) = instruction.types
    out = dense("nram", to, _count(outer, length, inner), dtype.itemsize)
    core.record(position, VECTOR, "TIOTA", out.nbytes, (), [out], Pass(is_slow=False, can_join=True))
    if core.values and out.nbytes:
        core.data(out, dtype).reshape(outer, length, inner)[:] = np.arange(length).astype(dtype.numpy)[:, None]


def take(core: Core, position: int, instruction: Instruction, to: int, *operands: int) -> None:
    (dtype,) = instruction.types
    outer, length, inner, of, at, picks = operands
    source = dense("nram", of, _count(outer, length, inner), dtype.itemsize)
    count = _count(outer, picks, inner)
    out = dense("nram", to, count, dtype.itemsize)
    indices = dense("nram", at, count, int32.itemsize)
    if not length:
        raise Fault("its middle axis is empty")
    core.record(position, VECTOR, "TTAKE", out.nbytes, [source, indices], [out], Pass(is_slow=True, can_join=False))
    if core.values and count:
        chosen = core.data(indices, int32).reshape(outer, picks, inner) % length
        tile = core.data(source, dtype).reshape(outer, length, inner)
        core.data(out, dtype)[:] = np.take_along_axis(tile, chosen, axis=1).reshape(-1)


def to_scalar(core: Core, position: int, instruction: Instruction, count: int, *addresses: int) -> int:
    (dtype,), mnemonic = instruction.types, instruction.mnemonic
    reads = [dense("nram", address, count, dtype.itemsize) for address in addresses]
    core.record(position, VECTOR, mnemonic, reads[0].nbytes, reads, (), _WHOLE, blocks=True)
    core.figures.vector_operations[dtype.name] += count
    vectors = [core.data(region, dtype) for region in reads]
    if mnemonic == "IP":
        return register_of(np.dot(*(x.astype(accumulator(dtype).numpy) for x in vectors)))
    if not count:
        raise Fault("its vector is empty")
    return register_of(vectors[0].max() if mnemonic == "VMAX" else vectors[0].min())


def random(core: Core, position: int, instruction: Instruction, to: int, count: int) -> None:
    out = dense("nram", to, count, instruction.types[0].itemsize)
    core.record(position, VECTOR, "RV", out.nbytes, (), [out], _WHOLE)
    if core.values:
        core.data(out, instruction.types[0])[:] = core.random.random(count)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{mnemonic: elementwise for mnemonic, each in DEFINITIONS.items() if each.op and each.group != "scalar"},
    **{mnemonic: _along(_COMBINE[op], scans=False) for op, mnemonic in REDUCTIONS.items()},
    **{mnemonic: _along(_COMBINE[op], scans=True) for op, mnemonic in SCANS.items()},
}
FUNCTIONS |= {"TIOTA": iota, "TTAKE": take, "RV": random, "IP": to_scalar, "VMAX": to_scalar, "VMIN": to_scalar}
