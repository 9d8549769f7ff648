"""Writes instructions that LLVM lacks as inline PTX."""

from collections.abc import Sequence

from pentad.ir import Value
from pentad.ir.types import DType
from pentad.targets.llvm.emitter import Emitter
from pentad.targets.llvm.writer import Reg, escaped, register_type

FACTOR_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32", "int8": "s8"}  # As Tensor Cores name them.
_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "ptr": "l", "float": "f", "double": "d"}


def operand_list(first: int, count: int) -> str:
    return "{" + ", ".join(f"${i}" for i in range(first, first + count)) + "}"


class AssemblyEmitter(Emitter):
    def _ptx(self, text: str, *inputs: Reg, results: Sequence[str] = (), updated: Sequence[Reg] = ()) -> list[Reg]:
        """In `text`, $0, $1 ... are the results, which start as `updated`, and then the inputs."""
        constraints = [f"={_CONSTRAINTS[element]}" for element in results]
        constraints += [_CONSTRAINTS[reg.element] for reg in inputs]
        constraints += [*map(str, range(len(updated))), "~{memory}"]
        returns = f"{{{', '.join(results)}}}" if len(results) > 1 else results[0] if results else "void"
        arguments = ", ".join(map(str, [*inputs, *updated]))
        assembly = f'asm sideeffect "{escaped(text.encode())}", "{",".join(constraints)}"'
        call = f"call {returns} {assembly}({arguments}) convergent"
        if not results:
            self.w.line(call)
            return []
        returned = self.w.assign(returns, call)
        if len(results) == 1:
            return [returned]
        return [self.w.assign(element, f"extractvalue {returned}, {i}") for i, element in enumerate(results)]

    def _address(self, shared_pointer: Value) -> Reg:
        return self.w.convert("ptrtoint", self.scalars[shared_pointer], "i32")

    def _words(self, values: Sequence[Value]) -> list[Reg]:
        """Elements, packed into 32-bit registers."""
        regs = [self.scalars[value] for value in values]
        count = 4 // values[0].dtype.itemsize
        return [
            self.w.convert("bitcast", self.w.pack(regs[i : i + count]), "i32", 1) for i in range(0, len(regs), count)
        ]

    def _elements(self, words: Sequence[Reg], dtype: DType) -> list[Reg]:
        count = 4 // dtype.itemsize
        vectors = [self.w.convert("bitcast", word, register_type(dtype), count) for word in words]
        return [self.w.extract(vector, lane) for vector in vectors for lane in range(count)]
