"""A warp's Tensor Core instructions, and asynchronous copies, as inline PTX."""

from pentad.ir import Instruction
from pentad.ir.instructions.matrix import mma_counts
from pentad.targets.cuda.assembly import FACTOR_TYPES, AssemblyEmitter, operand_list
from pentad.targets.llvm.writer import Reg, literal


class MatrixEmitter(AssemblyEmitter):
    def emit_mma(self, instruction: Instruction) -> list[Reg]:
        operands, depth = instruction.operands, instruction["depth"]
        left, right, count = mma_counts(depth)
        a, b = self._words(operands[:left]), self._words(operands[left : left + right])
        sums = [self.scalars[value] for value in operands[-count:]]
        kind = FACTOR_TYPES[operands[0].dtype.name]
        wide, results = "s32" if kind == "s8" else "f32", operand_list(0, count)
        factors = f"{operand_list(count, len(a))}, {operand_list(count + len(a), len(b))}"
        text = f"mma.sync.aligned.m16n8k{depth}.row.col.{wide}.{kind}.{kind}.{wide} {results}, {factors}, {results};"
        return self._ptx(text, *a, *b, results=[sums[0].element] * count, updated=sums)

    def emit_load_matrices(self, instruction: Instruction) -> list[Reg]:
        (row,), count = instruction.operands, instruction["count"]
        name = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * instruction['transposed']}.shared.b16"
        words = self._ptx(f"{name} {operand_list(0, count)}, [${count}];", self._address(row), results=["i32"] * count)
        return self._elements(words, row.dtype)

    def emit_copy_async(self, instruction: Instruction) -> None:
        w, (destination, source, mask) = self.w, instruction.operands
        nbytes = instruction["count"] * source.dtype.itemsize
        present = w.select(self.scalars[mask], literal(nbytes, "i32"), literal(0, "i32"))
        # Only copies of 16 bytes can pass the first-level cache by.
        text = f"cp.async.{'cg' if nbytes == 16 else 'ca'}.shared.global [$0], [$1], {nbytes}, $2;"
        self._ptx(text, self._address(destination), w.convert("ptrtoint", self.scalars[source], "i64"), present)

    def emit_copy_commit(self, instruction: Instruction) -> None:
        self._ptx("cp.async.commit_group;")

    def emit_copy_wait(self, instruction: Instruction) -> None:
        self._ptx(f"cp.async.wait_group {instruction['pending']};")
