"""Every call into LLVM. It is not safe across threads, so one lock covers them all."""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from pentad.runtime.target import Target

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_library_numbers = itertools.count()


def host() -> tuple[str, str, dict[str, bool]]:
    """This machine's triple, processor and features."""
    with _lock:
        return llvm.get_process_triple(), llvm.get_host_cpu_name(), dict(llvm.get_host_cpu_features())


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


def _compile(source: str, target: Target, level: int, write: Callable[[Any, Any], Any]) -> Any:
    with _lock:
        machine = _machine(target.triple, target.processor, target.flags, level)
        # A context of its own keeps a module's types and constants from piling up in the global one.
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = target.triple, str(machine.target_data)
            module.verify()
            if level:
                _optimize(module, machine, target, level)
            return write(machine, module)


def _optimize(module: Any, machine: Any, target: Target, level: int) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    # Vectors are explicit, and on a CPU so is unrolling.
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = target.has("threads")
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own clean-up of a module pass manager does nothing, and leaks it.
    NewPassManager._dispose(passes)
    passes.detach()
    builder.close()


def to_assembly(source: str, target: Target) -> str:
    return _compile(source, target, 2, lambda machine, module: machine.emit_assembly(module))


def to_object(source: str, target: Target, optimize: bool = True) -> bytes:
    return _compile(source, target, 2 if optimize else 0, lambda machine, module: machine.emit_object(module))


class Library:
    """An object file loaded into this process, for as long as this object lives."""

    def __init__(self, code: bytes, exports: Sequence[str], imports: dict[str, int]) -> None:
        """LLVM would also link a call to libm without a word, so the tests check that no kernel has one."""
        with _lock:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            # A JIT leaks a little for each object that it drops, so each object has its own.
            # The older linker maps code and constants apart, and aborts if they land over 2 GB from each other.
            self._jit = llvm.create_lljit_compiler(use_jit_link=True)
            builder = llvm.JITLibraryBuilder().add_object_img(code)
            for name, address in imports.items():
                builder.import_symbol(name, address)
            for name in exports:
                builder.export_symbol(name)
            self._tracker = builder.link(self._jit, f"library{next(_library_numbers)}")
            self.addresses: dict[str, int] = {name: self._tracker[name] for name in exports}
