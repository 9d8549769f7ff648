"""Mixed precision: `autocast`, and the two wrappers by which an op takes part in it.

A wrapper puts conversions into the op's own graph. So they fuse with it, and gradients come back through them in
the dtypes of the operands, which is what keeps the weights in float32.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pentad.errors import DTypeError
from pentad.graph.elementwise import astype
from pentad.graph.node import Node
from pentad.ir.types import DType, bfloat16, float16, float32

autocast_dtype = ContextVar[DType | None]("autocast_dtype", default=None)


@contextmanager
def autocast(dtype: DType = bfloat16, /, *, enabled: bool = True) -> Iterator[None]:
    """In this block, products run in `dtype`, and softmax, norms and losses in float32. It also decorates functions.

    Float32 as the dtype, like `enabled=False`, switches it off. Operands of float64 are never converted.
    """
    if not any(dtype is allowed for allowed in (bfloat16, float16, float32)):
        raise DTypeError(f"autocast takes pentad.bfloat16, pentad.float16 or pentad.float32, not {dtype!r}.")
    token = autocast_dtype.set(dtype if enabled and dtype is not float32 else None)
    try:
        yield
    finally:
        autocast_dtype.reset(token)


@dataclass(frozen=True)
class _Converting:
    """A value, because eager ops are cached by their function."""

    function: Callable[..., Node]
    dtype: DType
    count: int | None

    def __call__(self, *arguments: Any) -> Node:
        leading = arguments[: self.count]
        converted = (
            astype(x, self.dtype) if isinstance(x, Node) and x.dtype in (float16, bfloat16, float32) else x
            for x in leading
        )
        return self.function(*converted, *arguments[len(leading) :])


def narrowing(function: Callable[..., Node], count: int | None = None) -> Callable[..., Node]:
    """`function`, which under `autocast` gets its operands, or the first `count` of them, in 16 bits."""
    dtype = autocast_dtype.get()
    return _Converting(function, dtype, count) if dtype else function


def widening(function: Callable[..., Node]) -> Callable[..., Node]:
    """`function`, which under `autocast` gets its operands in float32."""
    return _Converting(function, float32, None) if autocast_dtype.get() else function
