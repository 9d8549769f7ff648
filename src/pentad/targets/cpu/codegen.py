"""Turns a kernel into an LLVM module whose function `run` executes a range of its programs."""

from pentad.ir import Kernel, Pointer, Value
from pentad.ir.expand import expand
from pentad.ir.types import int32
from pentad.runtime.target import Target
from pentad.targets.cpu import amx
from pentad.targets.cpu.helpers import ATTRIBUTES
from pentad.targets.cpu.interrupts import leave_if_asked
from pentad.targets.cpu.tiles import TileEmitter
from pentad.targets.llvm.writer import Reg, Writer, register_type
from pentad.targets.lockstep import to_tiles
from pentad.targets.waits import limit_waits

_LONGEST_WAIT = 1 << 32  # Rounds of a loop that polls, which take about ten seconds.


def to_tile_level(kernel: Kernel, target: Target) -> Kernel:
    kernel = expand(limit_waits(kernel, _LONGEST_WAIT), target.features)
    return kernel if kernel.level == "tile" else to_tiles(kernel, target)


def to_llvm(kernel: Kernel, target: Target) -> str:
    """`run(words, begin, end, scratch)`: `words` holds the grid, the report's address and the arguments."""
    kernel = to_tile_level(kernel, target)
    emitter = TileEmitter(kernel, target)
    parameters = [f"i32 %{name}{axis}" for name in ("id", "grid") for axis in range(3)]
    parameters += ["ptr %report", "ptr noalias %scratch"]
    for i, parameter in enumerate(kernel.parameters):
        reg = emitter.scalars[parameter] = Reg(_type_of(parameter), f"%argument{i}")
        alone = reg.element == "ptr" and len(kernel.overlapping(parameter)) == 1
        parameters.append(f"ptr noalias {reg.name}" if alone else str(reg))
    if has_tiles := amx.is_used(target, kernel):
        amx.configure(emitter.w)
    emitter.block(kernel.body)
    if has_tiles:
        amx.release(emitter.w)
    header = f"define internal void @program({', '.join(parameters)}) alwaysinline {ATTRIBUTES}"
    # LLVM inlines in this order. The helpers must be inside `program` by then, to gain from its `noalias`.
    return "\n".join([*emitter.w.declarations.values(), emitter.w.function(header), _runner(kernel)])


def _type_of(parameter: Value) -> str:
    return "ptr" if isinstance(parameter.type, Pointer) else register_type(parameter.dtype)


def _runner(kernel: Kernel) -> str:
    w = Writer()

    def word(position: int, element: str) -> Reg:
        address = w.assign("ptr", f"getelementptr i64, ptr %words, i64 {position}")
        return w.assign(element, f"load {element}, {address}")

    grid = [word(axis, "i64") for axis in range(3)]
    fixed = [w.convert("trunc", size, "i32") for size in grid]
    report = word(3, "ptr")
    fixed += [report, Reg("ptr", "%scratch")]
    fixed += [word(4 + i, _type_of(parameter)) for i, parameter in enumerate(kernel.parameters)]
    with w.count(Reg("i64", "%begin"), Reg("i64", "%end")) as program:
        leave_if_asked(w, report)
        rest = w.binary("udiv", program, grid[0])
        place = [
            w.binary("urem", program, grid[0]),
            w.binary("urem", rest, grid[1]),
            w.binary("udiv", rest, grid[1]),
        ]
        ids = [w.convert("trunc", index, register_type(int32)) for index in place]
        w.line(f"call void @program({', '.join(map(str, [*ids, *fixed]))})")
    return w.function(f"define void @run(ptr %words, i64 %begin, i64 %end, ptr %scratch) {ATTRIBUTES}")
