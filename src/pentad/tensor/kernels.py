"""Launches a user's kernel on tensors. Writing one is an assignment to it, as `x[...] = v` would be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pentad.compiler import compile_graph
from pentad.compiler.copies import row_major_copy
from pentad.graph.kernels import KernelCall
from pentad.graph.parts import Part
from pentad.lang.call import Call, written_views
from pentad.lang.specialize import Triple
from pentad.runtime import origin
from pentad.runtime.array import Array
from pentad.runtime.view import Form
from pentad.tensor import eager, handle
from pentad.tensor.trace import Trace, active, different_devices

if TYPE_CHECKING:
    from pentad.tensor.handle import Tensor


def run(call: Call, grid: Triple, tensors: Sequence[Tensor], numbers: Sequence[float]) -> None:
    if active.trace:
        _record(active.trace, call, grid, tensors, numbers)
    else:
        _run_now(call, grid, tensors, numbers)


def _run_now(call: Call, grid: Triple, tensors: Sequence[Tensor], numbers: Sequence[float]) -> None:
    device, forms = tensors[0]._data.device, []
    for x in tensors:
        forms.append(x._settled().form)
        if x._data.device is not device:
            raise different_devices(device, x.device)
    repeats = len(set(map(id, tensors))) < len(tensors)
    prepared = given = call.prepare(device, grid, tuple(forms), repeats)
    for i in given.written:
        if not (given.is_dense[i] and tensors[i]._is_only_holder()):
            tensors[i]._data = row_major_copy(tensors[i]._settled())
            prepared = call.prepare(device, grid, tuple(x._data.form for x in tensors), repeats)
    addresses, buffers = [], []
    for x in tensors:
        addresses.append((array := x._settled()).address)
        buffers.append(array.buffer)
    prepared.plan.run(prepared.bindings(addresses, numbers), buffers, prepared.written)


def _record(trace: Trace, call: Call, grid: Triple, tensors: Sequence[Tensor], numbers: Sequence[float]) -> None:
    distinct = list({id(x): x for x in tensors}.values())
    places = tuple(list(map(id, distinct)).index(id(x)) for x in tensors)
    inputs, (device, _) = list(map(trace.read, distinct)), trace.locate(tensors)
    views = [Form.dense(x.shape, x.dtype).view() for x in tensors]
    launch, _ = call.bind(trace.target or device.target, grid, views, numbers, False)
    written = tuple(sorted({places[i] for i in written_views(launch, views)}))
    has_effect = trace.compiling and any(each.op in ("print", "check") for each in launch.kernel.body.walk())
    with origin.at(origin.caller(), device):
        first = trace.after_effects(inputs[0]) if has_effect else inputs[0]
        node = KernelCall(call, grid, tuple(numbers), places, written)(first, *inputs[1:])
        parts = {position: Part(position)(node) for position in written}
        trace.effects += [Part(0)(node)] * has_effect
    if not trace.compiling:  # Left to `grad`'s lazy evaluation, it would run once for each result that is needed.
        handles = [handle.Tensor(array) for array in eager.evaluate(inputs, [device] * len(inputs), keep=True)]
        _run_now(call, grid, [handles[place] for place in places], numbers)
        for position, part in parts.items():
            part.value = handles[position]._data
    for position, part in parts.items():
        trace.write(distinct[position], part)


def for_trial(tensors: Sequence[Tensor]) -> list[Array]:
    """Under `jit`, what the function has done so far is run for this, on the arguments that it is being traced for."""
    distinct, device, trace = list({id(x): x for x in tensors}.values()), tensors[0].device, active.trace
    if trace is None:
        arrays = [x._settled() for x in distinct]
    elif not trace.compiling:
        arrays = eager.evaluate(list(map(trace.read, distinct)), [device] * len(distinct), keep=True)
    elif trace.stages:  # A body's tensors have no values until it runs.
        arrays = [Array.of(device, np.zeros(x.shape, x.dtype.numpy)) for x in distinct]
    else:
        graph = trace.graph(distinct)
        wanted = graph.outputs[len(graph.assigns) :][: len(distinct)]
        given = [entry.handle._settled() for entry in trace.entries()]
        arrays = compile_graph(graph._replace(outputs=wanted, assigns=())).run(given)
    # Distinct tensors may share a buffer, but a kernel's write to one never shows in another.
    buffers = [array.buffer for array in arrays]
    own = [x if buffers.count(x.buffer) == 1 and x.form.view().is_dense else row_major_copy(x) for x in arrays]
    return [own[list(map(id, distinct)).index(id(x))] for x in tensors]
