"""Compiles a function of tensors to its launches for any target, and runs nothing."""

from pentad.compiler.executable import Program
from pentad.tensor.trace import Trace, tracing
from pentad.tensor.tree import flatten


def program(target, function, *tensors):
    """The tensors that `function` captures and assigns count as state, as under `jit`."""
    with tracing(trace := Trace(compiling=True)):
        results = []
        flatten(function(*tensors), results)
        outputs = [trace.read(x) for x in results if x is not None]
    entries = list(trace.captured.values())
    assigned = [i for i, entry in enumerate(entries) if entry.latest is not entry.first]
    inputs, forms = [entry.first for entry in entries], [entry.handle._settled().form for entry in entries]
    return Program(target, inputs, forms, [*(entries[i].latest for i in assigned), *outputs], [*enumerate(assigned)])
