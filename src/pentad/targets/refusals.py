"""The errors for a kernel that asks a target for more than it has. Every back end words them alike."""

from pentad.errors import KernelError
from pentad.ir import Instruction, Kernel, TensorMap
from pentad.ir.instructions.matrix import mma_feature
from pentad.runtime.target import Target


def require_features(kernel: Kernel, target: Target) -> None:
    """Those that its instructions, its clusters and its parameters need."""
    for instruction in kernel.body.walk():
        require(target, instruction, instruction.definition.feature)
        if instruction.op == "mma":
            require(target, instruction, mma_feature(instruction.operands[0].dtype, instruction["depth"]))
    if kernel.cluster > 1 and not target.has("clusters"):
        raise KernelError(_lacking(target, kernel.name, "clusters"))
    if any(isinstance(parameter.type, TensorMap) for parameter in kernel.parameters) and not target.has("tma"):
        raise KernelError(_lacking(target, kernel.name, "tma"))


def require(target: Target, instruction: Instruction, feature: str | None) -> None:
    if feature and not target.has(feature):
        raise _at_its_line(instruction, _lacking(target, instruction.op, feature))


def require_shared(kernel: Kernel, target: Target, allocation: Instruction, nbytes: int) -> None:
    """`nbytes` is what the kernel needs with this allocation."""
    if nbytes > target.near_bytes:
        raise _at_its_line(
            allocation,
            f"{kernel.name} needs {nbytes:,} bytes of shared memory, and a block of this device has "
            f"{target.near_bytes:,}. Use smaller tiles or arrays.",
        )


def _lacking(target: Target, who: str, feature: str) -> str:
    return f"{who} needs the feature {feature}, which {target.instruction_set} lacks."


def _at_its_line(instruction: Instruction, reason: str) -> KernelError:
    return KernelError(reason + (f"\n  {instruction.location}" if instruction.location else ""))
