"""Code that a kernel needs many times is written once, as a function, for LLVM to inline."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from pentad.targets.llvm.writer import Reg, Writer

# Without this, LLVM splits 512-bit vectors on the Intel cores where it prefers 256 bits.
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "no-builtins"'

Write = TypeVar("Write", bound=Callable[..., Reg | None])


def helper(write: Write) -> Write:
    """Registers become the function's parameters. Their types and the other arguments pick its version."""

    @functools.wraps(write)
    def call(w: Writer, *arguments: Any) -> Any:
        parameters = tuple(x._replace(name=f"%p{i}") if isinstance(x, Reg) else x for i, x in enumerate(arguments))
        if (write, parameters) not in w.helpers:
            inner = Writer()
            inner.declarations, inner.helpers = w.declarations, w.helpers
            result = write(inner, *parameters) or Reg("void", "")
            name = f"{write.__name__}{len(w.helpers)}"
            listed = ", ".join(str(x) for x in parameters if type(x) is Reg)
            header = f"define internal {result.type} @{name}({listed}) alwaysinline {ATTRIBUTES}"
            w.declarations[name], w.helpers[write, parameters] = inner.function(header, result), (name, result)
        name, result = w.helpers[write, parameters]
        return w.call(name, result.element, [x for x in arguments if isinstance(x, Reg)], result.lanes)

    return cast(Write, call)
