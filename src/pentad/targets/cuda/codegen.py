"""Turns a kernel into PTX. Its parameters are the kernel's own, and then the report's address."""

import math
import re
from collections.abc import Sequence

from pentad.ir import Instruction, Kernel, Pointer, TensorMap, Value
from pentad.ir.expand import expand
from pentad.ir.instructions.thread import WARP
from pentad.ir.types import uint64
from pentad.runtime.report import register_failure, stray_index
from pentad.runtime.target import Target
from pentad.targets.cuda.hopper import HopperEmitter
from pentad.targets.cuda.matrix import MatrixEmitter
from pentad.targets.llvm import toolchain
from pentad.targets.llvm.writer import Reg, literal, memory_type, register_type
from pentad.targets.simt import lay_out_shared, to_threads

GLOBAL, SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
SHARED_ALIGNMENT = 1024  # The period of the widest swizzle pattern.


def entry_name(kernel: Kernel) -> str:
    return f"pentad_{kernel.name}"


def to_ptx(kernel: Kernel, target: Target) -> str:
    kernel = expand(kernel, target.features)
    by_threads = kernel.level == "thread"
    emitter = ThreadEmitter(kernel if by_threads else to_threads(kernel, target), target, by_threads)
    ptx = toolchain.to_assembly(emitter.module(), target)
    return f"// shared bytes: {emitter.shared_bytes}\n{ptx}"


def shared_bytes(ptx: str) -> int:
    """The shared memory that a launch of this code must ask for."""
    found = re.match(r"// shared bytes: (\d+)", ptx)
    assert found
    return int(found[1])


class ThreadEmitter(MatrixEmitter, HopperEmitter):
    constant_space, atomic_scope = "addrspace(4)", 'syncscope("device")'

    def __init__(self, kernel: Kernel, target: Target, by_threads: bool) -> None:
        """`by_threads` says that the kernel was written at the thread level, and not lowered to it."""
        super().__init__(kernel, target)
        self.report = Reg(GLOBAL, "%report")
        self._failure_ends_thread = by_threads
        self._offsets, self.shared_bytes = lay_out_shared(kernel, target, by_tiles=not by_threads)

    def module(self) -> str:
        kernel = self.kernel
        parameters = [self._parameter(i, parameter) for i, parameter in enumerate(kernel.parameters)]
        self._stray = self.w.variable(literal(0, "i32"))  # The code of this thread's last index outside an array.
        self.block(kernel.body)
        code = self.w.convert("zext", self.w.get(self._stray), "i64")
        self.w.branch(self.w.binary("icmp ne", code, 0), lambda: self.w.store(self.report, uint64, code))
        # Knowing the block's size, ptxas can give each thread as many registers as fit.
        attributes = f'nounwind convergent "nvvm.maxntid"="{",".join(map(str, kernel.threads))}"'
        if any(instruction.op == "claim_registers" for instruction in kernel.body.walk()):
            attributes += ' "nvvm.minctasm"="1"'  # ptxas ignores the claim unless it knows the count at entry.
        if kernel.cluster > 1:
            attributes += f' "nvvm.cluster_dim"="{kernel.cluster},1,1"'
        header = f"define ptx_kernel void @{entry_name(kernel)}({', '.join([*parameters, str(self.report)])})"
        shared = f"@shared = external addrspace(3) global [0 x i8], align {SHARED_ALIGNMENT}"
        return "\n".join([shared, self.w.function(f"{header} {attributes}"), *self.w.declarations.values()])

    def _parameter(self, position: int, parameter: Value) -> str:
        name = f"%argument{position}"
        if isinstance(parameter.type, TensorMap):
            # Without grid_constant, taking the map's address would copy it to local memory.
            self.scalars[parameter] = Reg("ptr", name)
            return f'ptr byval([128 x i8]) align 64 "nvvm.grid_constant" {name}'
        if not isinstance(parameter.type, Pointer):
            self.scalars[parameter] = Reg(memory_type(parameter.dtype), name)
            declaration = str(self.scalars[parameter])
            self.scalars[parameter] = self.w.from_memory(self.scalars[parameter], parameter.dtype)
            return declaration
        self.scalars[parameter] = Reg(GLOBAL, name)
        # Only for memory that nobody writes: noalias would let LLVM move a load across a barrier.
        constant = position not in self.kernel.written and len(self.kernel.overlapping(parameter)) == 1
        return f"{GLOBAL} {'noalias readonly ' * constant}{name}"

    def _special(self, register: str, instruction: Instruction) -> Reg:
        return self.w.call(f"llvm.nvvm.read.ptx.sreg.{register}.{'xyz'[instruction['axis']]}", "i32")

    def emit_thread_id(self, instruction: Instruction) -> Reg:
        w = self.w
        place = self._special("tid", instruction)
        threads = self.kernel.threads
        if math.prod(threads[1:]) > 1:  # LLVM knows only the block's whole size. Each side's lets it drop checks.
            w.call("llvm.assume", "void", [w.binary("icmp ult", place, threads[instruction["axis"]])])
        return place

    def emit_program_id(self, instruction: Instruction) -> Reg:
        return self._special("ctaid", instruction)

    def emit_num_programs(self, instruction: Instruction) -> Reg:
        return self._special("nctaid", instruction)

    def emit_allocate(self, instruction: Instruction) -> Reg:
        dtype = instruction["dtype"]
        size = instruction["size"]
        alignment = instruction["alignment"]
        if instruction["space"] == "local":
            return self.w.stack(f"[{size} x {memory_type(dtype)}]", alignment)
        return self.w.assign(SHARED, f"getelementptr i8, {SHARED} @shared, i32 {self._offsets[instruction]}")

    def emit_prefetch(self, instruction: Instruction) -> None:
        if (pointer := self.operands(instruction)[0]).element == GLOBAL:
            self._ptx("prefetch.global.L2 [$0];", self.w.convert("ptrtoint", pointer, "i64"))

    def emit_sync_threads(self, instruction: Instruction) -> None:
        self.w.call("llvm.nvvm.barrier0", "void")

    def emit_sync_warp(self, instruction: Instruction) -> None:
        self.w.call("llvm.nvvm.bar.warp.sync", "void", self.operands(instruction))

    def emit_fence(self, instruction: Instruction) -> None:
        self._ptx("fence.acq_rel.gpu;")

    def emit_bounds(self, instruction: Instruction) -> Reg:
        """It reports at the thread's end, since a branch here would keep loads from being in flight together."""
        w, (mask, *numbers) = self.w, instruction.operands[1:]
        inside = literal(1, "i1")
        for index, size in zip(numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :], strict=True):
            pair = (self.scalars[x] if index.dtype is size.dtype else self.wide(x) for x in (index, size))
            inside = w.binary("and", inside, w.binary("icmp ult", *pair))  # Without its sign, a negative one is large.
        strays = w.binary("and", self.scalars[mask], w.binary("xor", inside, 1))
        code = literal(register_failure(stray_index(self.kernel, instruction)), "i32")
        w.set(self._stray, w.select(strays, code, w.get(self._stray)))
        return w.binary("and", self.scalars[mask], inside)

    def fail(self, check: Instruction) -> None:
        super().fail(check)
        if self._failure_ends_thread:  # What follows an assertion may rely on it to stay inside its arrays.
            self._ptx("exit;")

    def elementwise(self, instruction: Instruction, operands: Sequence[Reg]) -> Reg:
        if name := {"rough_exp2": "ex2", "rough_reciprocal": "rcp"}.get(instruction.op):
            return self.w.call(f"llvm.nvvm.{name}.approx.ftz.f", "float", operands)
        return super().elementwise(instruction, operands)

    def emit_ballot(self, instruction: Instruction) -> Reg:
        condition, members = self.operands(instruction)
        return self.w.call("llvm.nvvm.vote.ballot.sync", "i32", [members, condition])

    def emit_inline_ptx(self, instruction: Instruction) -> list[Reg]:
        text = re.sub(
            r"%(%|\d+)", lambda m: "%" if m[1] == "%" else f"${{{m[1]}}}", instruction["text"].replace("$", "$$")
        )
        return self._ptx(text, *self.operands(instruction), results=[*map(register_type, instruction["outputs"])])

    def emit_shuffle(self, instruction: Instruction) -> Reg:
        w = self.w
        value, lane, members = self.operands(instruction)
        dtype = instruction.result.dtype
        mode = {"index": "idx", "xor": "bfly"}.get(instruction["mode"], instruction["mode"])
        bound = literal(0 if mode == "up" else WARP - 1, "i32")

        def move(word: Reg) -> Reg:
            return w.call(f"llvm.nvvm.shfl.sync.{mode}.i32", "i32", [members, word, lane, bound])

        # The hardware moves 32 bits at a time.
        if dtype.itemsize == 8:
            halves = w.convert("bitcast", value, "i32", 2)
            return w.convert("bitcast", w.pack([move(w.extract(halves, i)) for i in (0, 1)]), value.element, 1)
        there, back = ("bitcast", "bitcast") if dtype.itemsize == 4 else ("zext", "trunc")
        return w.convert(back, move(w.convert(there, value, "i32")), register_type(dtype))
