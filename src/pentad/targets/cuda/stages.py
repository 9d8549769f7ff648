"""What a kernel becomes on its way to an NVIDIA GPU, for `explain`."""

import math
import re
from functools import cache, partial
from typing import NamedTuple

from pentad.ir import Kernel
from pentad.ir.instructions.thread import WARP
from pentad.runtime.stages import Stages
from pentad.runtime.target import Target
from pentad.targets.cuda import codegen, tools
from pentad.targets.cuda.architectures import ARCHITECTURES, cuda_target
from pentad.targets.cuda.occupancy import Usage, assemble_roomily
from pentad.targets.simt.stages import both_levels

TARGETS = {name: partial(cuda_target, name) for name in ARCHITECTURES}
LAYERS = ("tile", "thread", "ptx", "sass", "resources")
_REGISTERS, _STACK = r"Used (\d+) registers", r"(\d+) bytes stack frame"


class _Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_bytes: int
    shared_step: int  # Shared memory is handed out in multiples of this,
    reserved_bytes: int  # and the system takes this much more for each block.


_MULTIPROCESSORS = {
    "sm_75": _Multiprocessor(32, 16, 64 << 10, 256, 0),
    "sm_80": _Multiprocessor(64, 32, 164 << 10, 128, 1024),
    "sm_90a": _Multiprocessor(64, 32, 228 << 10, 128, 1024),
}


def stages(kernel: Kernel, target: Target) -> Stages:
    ptx = cache(lambda: codegen.to_ptx(kernel, target))
    assembled = cache(lambda: assemble_roomily(kernel, target, ptx(), assemble))

    def assemble(text: str) -> tuple[tools.Assembled, Usage]:
        result = tools.assemble(text, target.processor)
        return result, Usage(_number(_REGISTERS, result.log), _number(_STACK, result.log))

    def resources() -> dict[str, float | str]:
        return _resources(assembled().log, math.prod(kernel.threads), codegen.shared_bytes(ptx()), target.processor)

    return {
        **both_levels(kernel, target),
        "ptx": ptx,
        "sass": lambda: _missing("ptxas", "nvdisasm") or tools.disassemble(assembled().cubin),
        "resources": lambda: _missing("ptxas") or resources(),
    }


def _missing(*names: str) -> str:
    absent = [name for name in names if not tools.find(name)]
    packages = " ".join(tools.PACKAGES[name] for name in absent)
    return f"This layer needs NVIDIA's {' and '.join(absent)}: pip install {packages}\n" if absent else ""


def _number(pattern: str, log: str) -> int:
    return sum(map(int, re.findall(pattern, log)))


def _resources(log: str, threads: int, shared_bytes: int, architecture: str) -> dict[str, float | str]:
    registers, limits = _number(_REGISTERS, log), _MULTIPROCESSORS[architecture]
    warps = math.ceil(threads / WARP)
    shared_steps = math.ceil((shared_bytes + limits.reserved_bytes) / limits.shared_step)
    fitting = {
        "warps": limits.warps // warps,
        "blocks": limits.blocks,
        # Each of the four schedulers has 512 registers a lane, and hands them out in eights.
        "registers": 4 * (512 // (8 * math.ceil(registers / 8))) // warps,
        "shared memory": limits.shared_bytes // max(shared_steps * limits.shared_step, 1),
    }
    blocks = min(fitting.values())
    return {
        "registers": registers,
        "spill_store_bytes": _number(r"(\d+) bytes spill stores", log),
        "spill_load_bytes": _number(r"(\d+) bytes spill loads", log),
        "stack_bytes": _number(_STACK, log),
        "shared_bytes": shared_bytes,
        "blocks_per_multiprocessor": blocks,
        "occupancy": blocks * warps / limits.warps,
        "limited_by": min(fitting, key=fitting.__getitem__),
    }
