"""What the operations of the language know about the kernel that is being compiled."""

from contextvars import ContextVar
from dataclasses import dataclass

from pentad.errors import KernelError
from pentad.ir.program import Level
from pentad.ir.types import DType


@dataclass(frozen=True)
class Context:
    level: Level
    threads: tuple[int, int, int]
    # The type of shapes, strides and places in the grid: int32, or int64 where that could wrap.
    index: DType
    features: frozenset[str]  # The target's.
    is_users: bool = False  # Whether its indices are checked even on a target without "bounds".


current: ContextVar[Context] = ContextVar("kernel")


def context(name: str = "This operation", level: Level | None = None) -> Context:
    """The current kernel's context. `name` is the operation that asks, which needs `level`."""
    found = current.get(None)
    if found is None:
        raise KernelError(f"{name} works only inside a kernel. Launch one with kernel[grid](arguments).")
    if level not in (None, found.level):
        wanted = "@pl.kernel" if level == "tile" else "@pl.thread_kernel"
        raise KernelError(f"{name} belongs to the {level} level, so it needs a kernel marked {wanted}.")
    return found
