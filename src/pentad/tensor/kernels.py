"""Launches a user's kernel on tensors. Writing one is an assignment to it, as `x[...] = v` would be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pentad.errors import KernelError
from pentad.graph.kernels import KernelCall, Part
from pentad.lang.launcher import Call, written_views
from pentad.runtime import origin
from pentad.runtime.view import Form
from pentad.tensor import eager
from pentad.tensor.trace import Trace, active, different_devices

if TYPE_CHECKING:
    from pentad.tensor.handle import Tensor


def run(call: Call, tensors: Sequence[Any], numbers: Sequence[float]) -> None:
    if any(isinstance(x, np.ndarray) for x in tensors):
        raise KernelError("A launch takes tensors or NumPy arrays, not both. Convert with pentad.asarray.")
    device = tensors[0].device
    if strangers := [x.device for x in tensors if x.device is not device]:
        raise different_devices(device, strangers[0])
    if active.trace:
        return _record(active.trace, call, tensors, numbers)
    repeats = len(set(map(id, tensors))) < len(tensors)
    forms = tuple(x._settled().form for x in tensors)
    prepared = call.prepare(device, forms, repeats)
    for tensor in (tensors[i] for i in prepared.written):
        if not tensor._is_only_holder() or not tensor._data.form.view().is_dense:
            tensor._data = eager.row_major_copy(tensor._data)
    if forms != (now := tuple(x._data.form for x in tensors)):
        prepared = call.prepare(device, now, repeats)
    return prepared.run([x._data.address for x in tensors], numbers)


def _record(trace: Trace, call: Call, tensors: Sequence[Tensor], numbers: Sequence[float]) -> None:
    distinct = list({id(x): x for x in tensors}.values())
    places = tuple(list(map(id, distinct)).index(id(x)) for x in tensors)
    views = [Form.dense(x.shape, x.dtype).view() for x in tensors]
    launch, _ = call.bind(trace.target or tensors[0].device.target, views, numbers, False)
    written = tuple(sorted({places[i] for i in written_views(launch, views)}))
    with origin.at(origin.caller()):
        node = KernelCall(call, tuple(numbers), places, written)(*map(trace.read, distinct))
    for position in written:
        trace.write(distinct[position], Part(position)(node))
