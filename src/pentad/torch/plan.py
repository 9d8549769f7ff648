"""A piece compiled for arguments of known shapes and strides. Kernels read and write PyTorch's own tensors.

The compiler merges equal values and lays them out as it likes. PyTorch relies on the strides that its own ops would
have given, and on which tensors share memory. So a result that PyTorch sees is made as eager mode makes it: the
tensor that owns the memory has its usual layout and shares with nothing else, and the result is a view of that.
Usually the compiler's choice is just that. Otherwise a copy joins the plan.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from pentad.compiler import Graph, Passes
from pentad.compiler.executable import Program
from pentad.errors import ArgumentError
from pentad.graph.elementwise import conj
from pentad.graph.node import Node
from pentad.graph.sources import Input, LateNumber, encode, scalar
from pentad.lang.borrowed import torch_queue
from pentad.library.precision import Method
from pentad.runtime.launch import Schedule
from pentad.runtime.view import ALIGNMENT, Form
from pentad.targets import get_device, host_device
from pentad.torch import ops
from pentad.torch.memories import Memories, Place, strided
from pentad.torch.values import OUR_DTYPES, fake, memory_order, owner, tensors_in, viewed, writes


class Outline(NamedTuple):
    """What all the plans of a piece share."""

    device: Any
    inputs: Sequence[fx.Node]
    arrays: int  # So many of the first inputs are tensors on the device.
    calls: Sequence[fx.Node]
    outputs: Sequence[fx.Node]
    unseen: Collection[fx.Node]  # Outputs that only our own backward pass reads.
    method: Method | None  # For products of float32.


def _form(tensor: Any, device: Any) -> Form:
    dtype, address = OUR_DTYPES[tensor.dtype], tensor.data_ptr()
    if tensor.device != device or (tensor.numel() and not address) or address % dtype.itemsize:
        raise ArgumentError(f"This graph needs tensors with aligned elements in the memory of {device}.")
    strides = tuple(stride * (size != 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return Form(dtype, tuple(tensor.shape), strides, address % ALIGNMENT == 0)


def _stand_in(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _chain(call: fx.Node, inside: Collection[fx.Node]) -> list[fx.Node]:
    """The views that lead to `call` within the piece, after the node that they start from."""
    chain = [call]
    while chain[-1] in inside and (source := viewed(chain[-1])):
        chain.append(source)
    return chain[::-1]


class _Lowered(NamedTuple):
    inputs: list[Node]
    values: dict[fx.Node, Any]
    assigned: dict[int, Node]  # New values, by the input's position.


def _lowered(outline: Outline, arguments: Sequence[Any], forms: Sequence[Form]) -> _Lowered:
    inputs, assigned = [Input(form.shape, form.dtype)() for form in forms], dict[int, Node]()
    values = dict(zip(outline.inputs, arguments, strict=True))
    for x, node in zip(outline.inputs, inputs, strict=False):  # PyTorch conjugates and negates by setting a bit.
        node = conj(node) if values[x].is_conj() else node
        values[x] = -node if values[x].is_neg() else node
    for position, x in enumerate(outline.inputs[outline.arrays :]):
        if isinstance(values[x], torch.Tensor):
            values[x] = scalar(LateNumber(type(values[x].item()), position), OUR_DTYPES[values[x].dtype])
    for call in outline.calls:
        values[call] = ops.lower(call, values, outline.method)
        if writes(call):
            assigned[outline.inputs.index(call.args[0])] = values[call.args[0]] = values[call]
    return _Lowered(inputs, values, assigned)


class PiecePlan:
    def __init__(self, outline: Outline, arguments: Sequence[Any]) -> None:
        self._gpu = outline.device.index
        self._device = host_device() if self._gpu is None else get_device(f"cuda:{self._gpu}")
        guards = torch._C._dynamo.guards  # Its allocators skip the dispatcher, which takes longer than they do.
        self._allocate = guards._empty_strided_cpu if self._gpu is None else guards._empty_strided_cuda
        arrays = outline.inputs[: outline.arrays]
        forms = [_form(x, outline.device) for x in arguments[: outline.arrays]]
        inputs, values, assigned = _lowered(outline, arguments, forms)

        # An output is a view of an argument, a view of an owner that PyTorch sees, or free to lie anywhere.
        inside, places = set(outline.calls), {x: i for i, x in enumerate(arrays)}
        chains = {call: _chain(call, inside) for call in outline.outputs if isinstance(values[call], Node)}
        seen = (chain[0] for call, chain in chains.items() if call not in outline.unseen)
        owners = dict.fromkeys(x for x in seen if x not in places)
        free = [call for call, chain in chains.items() if chain[0] not in places and chain[0] not in owners]

        # An input can be overwritten in passing, unless an earlier piece has made a view of it that is read here.
        read_twice = {owner(x) for x in arrays if viewed(x)}
        assigns = [(new, old) for new, old in enumerate(assigned) if arrays[old] not in read_twice]
        wanted = [*assigned.values(), *(values[call] for call in (*owners, *free))]
        program = Passes(Graph(self._device, inputs, forms, wanted, assigns)).partitioned()
        assert isinstance(program, Program)

        memories = Memories(self._device.target, program.memories[: len(arrays)])
        views = iter(program.outputs[len(assigned) :])
        stand_ins = {start: _stand_in(arguments[places[start]]) for start, *_ in chains.values() if start in places}
        for x in owners:
            places[x], stand_ins[x] = memories.own(next(views), memory_order(fake(x)))
        results = {call: memories.share(next(views)) for call in free}
        for call, (start, *links) in chains.items():
            if call not in results:
                results[call] = Place(places[start], _replayed(stand_ins[start], links, values) if links else None)
        memories.write_back({old: (view, forms[old]) for old, view in zip(assigned, program.outputs, strict=False)})

        numbers = program.schedule.bindings[len(program.memories) :]
        schedule = Schedule([*program.schedule.launches, *memories.copies], [*memories.bound, *numbers])
        self._plan = self._device.plan(schedule) if schedule.launches else None
        self._new, self._numbers = memories.new, program.numbers
        # A run's list holds the arguments, the new tensors, these constants, and then these views.
        constants = {call: values[call] for call in outline.outputs if call not in results}
        later = {call: (place.tensor, place.view) for call, place in results.items() if place.view}
        self._constants, self._views = list(constants.values()), list(later.values())
        positions = {call: len(memories.bound) + i for i, call in enumerate([*constants, *later])}
        self._outputs = [positions[call] if call in positions else results[call].tensor for call in outline.outputs]

    def run(self, arguments: Sequence[Any], addresses: list[int], numbers: Sequence[float]) -> list[Any]:
        allocate = self._allocate
        new = [allocate(shape, strides, dtype) for shape, strides, dtype in self._new]
        if self._plan:
            addresses += map(torch.Tensor.data_ptr, new)
            for x in self._numbers:
                addresses.append(encode(numbers[x.position].imag if x.imaginary else numbers[x.position].real, x.dtype))
            self._plan.run(addresses, (), (), None if self._gpu is None else self._stream())
        tensors = [*arguments, *new, *self._constants]
        tensors += [view(tensors[i]) for i, view in self._views]
        return [tensors[i] for i in self._outputs]

    def _stream(self) -> Any:
        """PyTorch's current one. Its allocator then knows when the tensors are free, and the host need not wait."""
        assert self._plan is not None
        queue = torch_queue(self._device, self._gpu)
        if queue.arena_buffer.nbytes < self._plan.schedule.arena_bytes:
            self._device.synchronize()  # The pool is about to trade blocks that other streams may still be using.
        return queue


def _replayed(stand_in: Any, links: Sequence[fx.Node], values: dict[fx.Node, Any]) -> Callable[[Any], Any]:
    """PyTorch's own view ops. If they only move elements, a tensor without memory shows where, and one op will do."""
    steps = [(x.target, *fx.map_arg((x.args[1:], x.kwargs), values.__getitem__)) for x in links if not writes(x)]

    def replay(tensor: Any) -> Any:
        for function, arguments, named in steps:
            tensor = function(tensor, *arguments, **named)
        return tensor

    if any(x.is_complex() or x.is_neg() for x in (stand_in, *(y for link in links for y in tensors_in(fake(link))))):
        return replay
    view = replay(stand_in)
    return strided(tuple(view.shape), view.stride(), view.storage_offset())
