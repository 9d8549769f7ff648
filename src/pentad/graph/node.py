"""Nodes, and the kinds of op that the compiler tells apart."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, TypeVar, dataclass_transform

from pentad.errors import DTypeError
from pentad.graph.operators import Operators
from pentad.ir.builder import Value
from pentad.ir.types import DType, Shape
from pentad.library.operands import Fused
from pentad.runtime import origin
from pentad.runtime.array import Array
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

Result: TypeAlias = tuple[Shape, DType]
Gradients: TypeAlias = "Sequence[Node | None]"
Partials: TypeAlias = "Node | float | Sequence[Node | float | None] | None"
OPERATORS: dict[str, Callable[..., Node]] = {}
_serials = itertools.count()


class Node(Operators):
    """An op applied to other nodes. It never changes, and `==` compares identity."""

    __slots__ = ("device", "dtype", "inputs", "location", "op", "serial", "shape", "value")

    def __init__(self, op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType) -> None:
        self.op, self.inputs, self.shape, self.dtype = op, inputs, shape, dtype
        self.serial = next(_serials)  # A node is younger than its inputs, so this orders any graph.
        self.location = origin.current.location  # The user's line.
        self.device = origin.current.device  # Where it runs. None leaves that to the compiler.
        self.value: Any = None  # Outside `jit`, where `grad` keeps the node's elements once it has them.

    @staticmethod
    def next_serial() -> int:
        """Above that of every node so far, and below that of every later one."""
        return next(_serials)

    def context(self) -> origin.at:
        """Gives the nodes that are made inside this one's line and device."""
        return origin.at(self.location, self.device)

    def with_inputs(self, inputs: Iterable[Node], op: Op | None = None) -> Node:
        """A copy, on inputs of the same shapes and dtypes."""
        new = Node(op or self.op, tuple(inputs), self.shape, self.dtype)
        new.location, new.device = self.location, self.device
        return new

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def _operate(self, name: str, *operands: Any) -> Any:
        return OPERATORS[name](*operands)

    def __repr__(self) -> str:
        return f"{self.op}: {self.dtype}{list(self.shape)}"


def ancestors(outputs: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """`outputs` and all that they depend on, oldest first. It does not look past nodes that `stop` accepts."""
    found, pending = set(), list(outputs)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += () if stop(node) else node.inputs
    return sorted(found, key=lambda node: node.serial)


class Op:
    has_parts: ClassVar[bool] = False  # Whether it has several results, which `Part` picks from.
    takes_complex: ClassVar[bool] = False  # If not, `of_complex` spells it out.
    repeats: ClassVar[bool] = False  # Whether it only broadcasts.

    def __call__(self, *inputs: Node) -> Node:
        if not self.takes_complex and any(x.dtype.is_complex for x in inputs):
            return self.of_complex(*inputs)
        return Node(self, inputs, *self.infer(*inputs))

    def of_complex(self, *inputs: Any) -> Node:
        """The op on complex operands, in real ops on their parts."""
        raise DTypeError(f"{self.label().replace('_', ' ')} is not defined for complex numbers.")

    def infer(self, *inputs: Any) -> Result:
        """The result's shape and dtype. Most ops keep their first operand's."""
        return inputs[0].shape, inputs[0].dtype

    def backward(self, node: Node, gradient: Node) -> Gradients:
        """Each input's share of the result's gradient, or None for zero. Written in ops, so it nests."""
        raise NotImplementedError(self)

    def flows(self, node: Node) -> Iterable[int]:
        """The positions of the inputs through which a derivative can pass."""
        return range(len(node.inputs))

    def label(self) -> str:
        """A short name, for people."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    def macs(self, node: Node) -> int:
        """The multiply-accumulates of its definition, if it is a product of any dtype."""
        return 0

    def flops(self, node: Node) -> int | None:
        """The floating-point operations of its definition, or None if only its kernel's IR can tell."""
        return 2 * self.macs(node) * node.dtype.is_float

    def nbytes(self, node: Node) -> int | None:
        """The bytes that it moves, if it does not simply read and write the whole of its operands."""
        return None


OpType = TypeVar("OpType", bound=type[Op])


@dataclass_transform(frozen_default=True)
def op(cls: OpType) -> OpType:
    """Makes an op a value, so that equal ops on the same inputs are computed once."""
    return dataclass(frozen=True)(cls)  # type: ignore[return-value]


class ViewOp(Op):
    """Finds its result's elements where they already are, and launches nothing."""

    takes_complex = True

    def view(self, *sources: Any) -> View | None:
        """None if strides cannot express it. Then it is tried again on a row-major copy."""
        raise NotImplementedError


class Elementwise(Op):
    """Each element of the result comes from the same element of each input. All have one shape."""

    def emit(self, *operands: Any) -> Value:
        """The op in the kernel language."""
        raise NotImplementedError

    def flops(self, node: Node) -> int:
        return node.size * node.dtype.is_float

    def derivative(self, *inputs_and_result: Any) -> Partials:
        """The partial derivative by each input: a node, a number, or None for zero."""
        return [None] * (len(inputs_and_result) - 1)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        partials = self.derivative(*node.inputs, node)
        partials = partials if isinstance(partials, Sequence) else [partials]
        return [None if d is None else gradient if isinstance(d, int) and d == 1 else gradient * d for d in partials]


class LibraryOp(Op):
    """Runs as launches of the library. Elementwise ops on its result may become their epilogue."""

    takes_epilogue: ClassVar[bool] = True

    def order(self, rank: int) -> Sequence[int]:
        """The result's axes in the order in memory that suits the kernel."""
        return range(rank)

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        raise NotImplementedError


class Update(Op):
    """Changes parts of some inputs. It runs in place, on a copy where the old elements are still needed."""

    takes_strides: ClassVar[bool] = False  # Whether what it creates may lie in any order, and with gaps.

    def updated(self) -> Sequence[int]:
        """The positions of the inputs that it changes."""
        return (0,)

    def created(self, *inputs: Any) -> Sequence[Result]:
        """Further results, in new memory. They follow the inputs, both for `launches` and for `Part`."""
        return ()

    def launches(self, target: Target, inputs: Sequence[View]) -> list[Launch]:
        raise NotImplementedError


class Effect(Op):
    """Deals with other processes, between plans. It takes an operand and a token, and its parts are a result and
    the next token. It runs as a start and a wait, between which other ops go on.
    """

    has_parts = True

    def infer(self, x: Node, token: Node) -> Result:
        return token.shape, token.dtype

    def result(self, x: Node) -> Result:
        raise NotImplementedError

    def in_private(self, x: Node) -> Node | None:
        """The result in plain ops, if only its derivative involves anybody else."""
        return None

    def start(self, x: Array, is_donated: bool) -> Callable[[], Array]:
        """For a row-major operand, what waits for the row-major result. A donated operand may be overwritten."""
        raise NotImplementedError


class Composite(Op):
    """A named op that carries its definition in simpler ops. That gives its shape and its default derivative."""

    takes_complex = True

    def define(self, *inputs: Any) -> Node:
        raise NotImplementedError

    def infer(self, *inputs: Node) -> Result:
        result = self.define(*inputs)
        return result.shape, result.dtype

    @property
    def has_own_derivative(self) -> bool:
        return type(self).backward is not Composite.backward
