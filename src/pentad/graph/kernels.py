"""A user's kernel as an op. Each array that it writes is a result."""

from collections.abc import Sequence
from dataclasses import dataclass

from pentad.errors import TraceError
from pentad.graph.node import Gradients, Node, Update
from pentad.lang.call import Call
from pentad.lang.specialize import Triple
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


@dataclass(frozen=True, eq=False)
class KernelCall(Update):
    call: Call
    grid: Triple
    numbers: tuple[float, ...]
    arrays: tuple[int, ...]  # For each of the kernel's arrays, which input it is. One tensor may be passed twice.
    written: tuple[int, ...]
    has_parts = True

    def updated(self) -> Sequence[int]:
        return self.written

    def label(self) -> str:
        return self.call.name

    def flops(self, node: Node) -> None:
        return None

    def launches(self, target: Target, inputs: Sequence[View]) -> list[Launch]:
        return [self.call.bind(target, self.grid, [inputs[i] for i in self.arrays], self.numbers, False)[0]]

    def backward(self, node: Node, gradient: Node) -> Gradients:
        raise TraceError(
            f"grad cannot differentiate the kernel {self.call.name}. Launch it in a function marked "
            "@pentad.custom_vjp, and give that its derivative with .defvjp(forward, backward)."
        )
