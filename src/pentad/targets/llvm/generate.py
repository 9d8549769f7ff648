"""Optimises LLVM's text and makes machine code of it. `toolchain` calls this, or runs it as a program.

It imports nothing of Pentad, so that as a program it starts at once.
"""

import json
import sys
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager


class Options(NamedTuple):
    triple: str
    processor: str
    flags: str
    level: int
    unroll: bool
    as_assembly: bool


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Unoptimised code would get a selector of its own, which aborts on AVX-512 where a function takes a mask.
    llvm.set_option("pentad", "-fast-isel=false")


@cache
def _machine(triple: str, processor: str, flags: str, level: int) -> Any:
    _initialize()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=processor, features=flags, opt=level, reloc="pic", codemodel="small"
    )


def generate(source: str, options: Options) -> bytes:
    machine = _machine(*options[:4])
    # A context of its own keeps a module's types and constants from piling up in the global one.
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = options.triple, str(machine.target_data)
        module.verify()
        if options.level:
            _optimize(module, machine, options)
        return machine.emit_assembly(module).encode() if options.as_assembly else machine.emit_object(module)


def _optimize(module: Any, machine: Any, options: Options) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=options.level)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False  # Vectors are explicit.
    tuning.loop_unrolling = options.unroll
    builder = llvm.create_pass_builder(machine, tuning)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own clean-up of a module pass manager does nothing, and leaks it.
    NewPassManager._dispose(passes)
    passes.detach()
    builder.close()


if __name__ == "__main__":
    text, *given = json.load(sys.stdin)
    sys.stdout.buffer.write(generate(text, Options(*given)))
