"""What a kernel becomes on its way to a CPU, for `explain`. A thread kernel's tile form is its SIMD form."""

from functools import partial

from pentad.ir import Kernel
from pentad.runtime.stages import Stages, own_level, show
from pentad.runtime.target import Target
from pentad.targets.cpu.codegen import to_llvm, to_tile_level
from pentad.targets.cpu.host import cpu_target
from pentad.targets.llvm import toolchain

_X86, _AVX2, _WORKERS = "x86_64-unknown-linux-gnu", "+sse4.1,+avx2,+fma,+f16c", 8
TARGETS = {
    "AVX2": partial(cpu_target, _X86, "x86-64", _AVX2, _WORKERS),
    "AVX-512": partial(cpu_target, _X86, "x86-64", f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl", _WORKERS),
    "NEON": partial(cpu_target, "aarch64-unknown-linux-gnu", "generic", "+neon", _WORKERS),
}
LAYERS = ("thread", "tile", "assembly")


def stages(kernel: Kernel, target: Target) -> Stages:
    return {
        "tile": lambda: show(to_tile_level(kernel, target)),
        **own_level(kernel),
        "assembly": lambda: toolchain.to_assembly(to_llvm(kernel, target), target),
    }
