"""Turns a kernel into OpenCL C.

A kernel's parameters are its own, with a buffer and an offset in elements for each pointer, and then the report.
"""

import re

from pentad.ir import Kernel, Pointer
from pentad.ir.expand import expand
from pentad.ir.instructions.thread import MEETINGS
from pentad.ir.types import float64
from pentad.runtime.target import Target
from pentad.targets.opencl.arithmetic import memory_type
from pentad.targets.opencl.emitter import Emitter, Place
from pentad.targets.opencl.stepping import StepEmitter
from pentad.targets.opencl.turns import TurnEmitter, needs_turns
from pentad.targets.opencl.warps import WarpEmitter
from pentad.targets.refusals import require_features
from pentad.targets.simt import place_shared, to_threads
from pentad.targets.waits import limit_waits

_LONGEST_WAIT = 1 << 24  # Rounds of a loop that polls. Each may take a turn of the whole block.
EXTENSIONS = {"float64": ["cl_khr_fp64"], "atomics64": ["cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"]}


def entry_name(kernel: Kernel) -> str:
    return f"pentad_{kernel.name[:64]}"  # PoCL makes it the name of a file.


def to_source(kernel: Kernel, target: Target) -> str:
    kernel = expand(limit_waits(kernel, _LONGEST_WAIT), target.features)
    by_tiles = kernel.level == "tile"
    kernel = to_threads(kernel, target) if by_tiles else kernel
    require_features(kernel, target)
    if not by_tiles and needs_turns(kernel):  # A tile kernel's threads all take the same path.
        emitter: Emitter = TurnEmitter(kernel, target)
    elif target.has("one_barrier") and any(each.op in MEETINGS for each in kernel.body.walk()):
        emitter = StepEmitter(kernel, target)
    else:
        emitter = WarpEmitter(kernel, target)
    emitter.offsets = place_shared(kernel) if by_tiles else {}
    parameters = [_parameter(emitter, position) for position in range(len(kernel.parameters))]
    statements = emitter.body()
    extensions = [name for feature, names in EXTENSIONS.items() if target.has(feature) for name in names]
    return "\n".join(
        [
            "// Integers are held without their sign, so that they wrap. 16-bit floats are held as bits.",
            "#pragma OPENCL FP_CONTRACT OFF",
            *(f"#pragma OPENCL EXTENSION {name} : enable" for name in extensions),
            *(f"\n{text}" for text in emitter.globals.values()),
            f"\n__kernel __attribute__((reqd_work_group_size{kernel.threads}))",
            f"void {entry_name(kernel)}(",
            *(f"    {parameter}," for parameter in parameters),
            "    __global ulong *report\n) {",
            *(f"    {line}" for line in (*emitter.declarations, *statements)),
            "}\n",
        ]
    )


def _parameter(emitter: Emitter, position: int) -> str:
    kernel, parameter = emitter.kernel, emitter.kernel.parameters[position]
    given = kernel.names[position] if kernel.names else "argument"
    name = f"{re.sub('[^a-z0-9]+', '_', given.lower()).strip('_0123456789') or 'argument'}_{position}"
    # Without float64, a parameter of that type can only be one that is never used.
    unusable = parameter.dtype is float64 and not emitter.target.has("float64")
    element = "ulong" if unusable else memory_type(parameter.dtype)
    if not isinstance(parameter.type, Pointer):
        emitter.texts[parameter] = name
        return f"{element} {name}"
    emitter.places[parameter] = Place(name)
    emitter.declarations.append(f"{name} += {name}_offset;")
    # Only for memory that nobody writes: `restrict` would let the compiler move a load across a barrier.
    if position not in kernel.written and len(kernel.overlapping(parameter)) == 1:
        return f"const __global {element} *restrict {name}, long {name}_offset"
    return f"{emitter.volatile}__global {element} *{name}, long {name}_offset"
