"""Every call into LLVM. It is not safe across threads, so one lock covers them all."""

import itertools
import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm

from pentad.errors import KernelError
from pentad.runtime import progress
from pentad.runtime.target import Target
from pentad.runtime.waiting import wait_while
from pentad.targets.llvm import generate

_LONG_SOURCE = 400_000  # Characters, which take LLVM a second or two.
_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
_library_numbers = itertools.count()


def host() -> tuple[str, str, dict[str, bool]]:
    """This machine's triple, processor and features."""
    with _lock:
        return llvm.get_process_triple(), llvm.get_host_cpu_name(), dict(llvm.get_host_cpu_features())


def _compile(source: str, target: Target, level: int, as_assembly: bool) -> bytes:
    # On a CPU, unrolling is explicit.
    options = generate.Options(target.triple, target.processor, target.flags, level, target.has("threads"), as_assembly)
    if len(source) > _LONG_SOURCE and progress.has_threads():
        return _compile_apart(source, options)
    with _lock:
        return generate.generate(source, options)


def _compile_apart(source: str, options: generate.Options) -> bytes:
    """Nothing can stop LLVM within this process. Another can be ended at Ctrl-C, or run out of memory alone."""
    with (
        ThreadPoolExecutor(1) as pipes,
        subprocess.Popen(
            [sys.executable, "-P", generate.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # What Ctrl-C does is for this process to decide.
        ) as child,
    ):
        talk = pipes.submit(child.communicate, json.dumps([source, *options]).encode())
        try:
            wait_while(lambda: not talk.done() and progress.is_wanted(), 0)
        finally:
            child.kill()
            code, complaint = talk.result()
    if child.returncode:
        reason = complaint.decode(errors="replace")[-1000:]
        raise KernelError(f"LLVM ended with the status {child.returncode} on a very long kernel.\n{reason}".strip())
    return code


def to_assembly(source: str, target: Target) -> str:
    return _compile(source, target, 2, as_assembly=True).decode()


def to_object(source: str, target: Target, optimize: bool = True) -> bytes:
    return _compile(source, target, 2 if optimize else 0, as_assembly=False)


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
