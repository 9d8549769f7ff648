"""Compiles a function of tensors to its launches for any target, and runs nothing."""

from pentad.compiler import Passes
from pentad.tensor.trace import Trace, tracing
from pentad.tensor.tree import leaves_of


def program(target, function, *tensors):
    """The tensors that `function` captures and assigns count as state, as under `jit`."""
    with tracing(trace := Trace(compiling=True)):
        graph = trace.graph([x for x in leaves_of(function(*tensors)) if x is not None])
    return Passes(graph, target).partitioned()
