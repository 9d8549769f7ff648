"""A product whose tile, stages and epilogue a user has chosen. It is one kernel, and nothing else fuses into it."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import DTypeError, KernelError, PentadError, ShapeError, TraceError
from pentad.graph.elementwise import astype
from pentad.graph.node import Gradients, Node, Result, op
from pentad.graph.products import MatMul, matmul
from pentad.graph.promotion import result_dtype
from pentad.graph.sources import Operand
from pentad.ir.builder import Value, add_argument, as_value, new_program
from pentad.ir.program import Location
from pentad.ir.types import DType, Tile, accumulator, int32
from pentad.lang.captures import Captures
from pentad.lang.context import Context, current
from pentad.library.gemm import Tiling, gemm
from pentad.library.operands import Fused, unchanged
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


class Epilogue:
    """A user's function, as the library calls it. Kernels are cached by this object, until `captures` are stale."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.captures = function, Captures([function])
        self.name = getattr(function, "__name__", type(function).__name__)

    def __call__(self, *elements: Value) -> Sequence[Value]:
        return [as_value(self.function(*elements))]

    def check(self, dtypes: Sequence[DType]) -> None:
        """Tries it on small tiles, so that a fault shows the user's line, and is the same on every device."""
        token = current.set(Context("tile", (1, 1, 1), int32, frozenset()))
        try:
            with new_program() as body:
                self(*(add_argument(Tile(dtype, (2, 2))) for dtype in dtypes))
        except Exception as error:
            reason = str(error) if isinstance(error, PentadError) else f"{type(error).__name__}: {error}"
            raise KernelError(f"The epilogue {self.name} cannot be compiled. {reason}{self._line(error)}") from error
        finally:
            current.reset(token)
        for instruction in body.instructions:
            if not (instruction.definition.elementwise or instruction.op in ("const", "broadcast")):
                raise KernelError(
                    f"The epilogue {self.name} must be elementwise, but uses {instruction.op}.{self._line()}"
                )

    def _line(self, error: Exception | None = None) -> str:
        """The last line of the function's file that `error` passed through, or else the function's first."""
        if (code := getattr(self.function, "__code__", None)) is None:
            return ""
        frames = traceback.walk_tb(error.__traceback__ if error else None)
        lines = [code.co_firstlineno, *(line for frame, line in frames if frame.f_code.co_filename == code.co_filename)]
        return f"\n  {Location(code.co_filename, lines[-1])}"


@op
class ChosenProduct(MatMul):
    """Takes `a`, `b` and the epilogue's operands, which broadcast to the result's shape."""

    takes_epilogue = False
    tiling: Tiling | None = None
    epilogue: Epilogue | None = None
    dtype: DType | None = None

    def infer(self, a: Node, b: Node, *operands: Node) -> Result:
        return super().infer(a, b)[0], self.dtype or a.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        shape = epilogue.outputs[0].shape
        a, b = (x.broadcast_to((*shape[:-2], *x.shape[-2:])) for x in inputs[:2])
        work = Fused(self.epilogue or unchanged, tuple(x.broadcast_to(shape) for x in inputs[2:]), epilogue.outputs)
        return gemm(target, a, b, work, self.tiling)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        if self.epilogue:
            raise TraceError(f"grad cannot differentiate the epilogue {self.epilogue.name}.")
        return super().backward(node, gradient)


def chosen_product(a: Node, b: Node, *operands_then_op: Any) -> Node:
    *given, product = operands_then_op
    if min(a.ndim, b.ndim) < 2:
        raise ShapeError(f"Gemm multiplies matrices, or batches of them, not {a.shape} by {b.shape}.")
    plain = matmul(a, b)  # Checks the shapes, and promotes.
    sums = astype(plain, accumulator(plain.dtype))
    operands = [_operand(x, sums) for x in given]
    if product.epilogue:
        product.epilogue.check([x.dtype for x in (sums, *operands)])
    return product(astype(a, plain.dtype), astype(b, plain.dtype), *operands)


def _operand(x: Operand | None, sums: Node) -> Node:
    if x is None:
        raise DTypeError("Gemm takes tensors and numbers for its epilogue, not None.")
    x = x if isinstance(x, Node) else astype(x, result_dtype(sums, x))
    if x.ndim > sums.ndim or any(n not in (1, size) for n, size in zip(x.shape[::-1], sums.shape[::-1], strict=False)):
        raise ShapeError(f"Gemm cannot broadcast an operand of shape {x.shape} to the result's, {sums.shape}.")
    return x
