"""An optimized graph without control flow, compiled for one device and for inputs of known forms."""

from __future__ import annotations

from collections.abc import Sequence

from pentad.compiler.fuse import fuse
from pentad.compiler.lower import Lowering
from pentad.graph.node import Node, ancestors
from pentad.graph.sources import encode
from pentad.runtime.array import Array, Constant
from pentad.runtime.device import Device
from pentad.runtime.launch import Schedule
from pentad.runtime.memory import Buffer
from pentad.runtime.target import Target
from pentad.runtime.view import Form, Memory, Preparation, View


class Program:
    """The launches of a graph, and where its outputs lie. It needs a target, and no live device.

    `assigns` pairs an output's position with that of the input whose new value it is. Those inputs may be
    overwritten, and with `donates` so may any other.
    """

    def __init__(
        self,
        target: Target,
        inputs: Sequence[Node],
        forms: Sequence[Form],
        outputs: Sequence[Node],
        assigns: Sequence[tuple[int, int]] = (),
        donates: bool = False,
    ) -> None:
        nodes, given = ancestors(outputs), [form.view() for form in forms]
        replaces = [(outputs[new], inputs[old]) for new, old in assigns]
        steps = fuse(target, nodes, set(outputs), {new for new, _ in replaces})
        lowering = Lowering(target, nodes, steps, dict(zip(inputs, given, strict=True)), outputs, replaces, donates)

        self.inputs, self.nodes, self.steps = inputs, nodes, steps
        self.outputs = [lowering.in_memory(node) for node in outputs]
        for new, old in assigns:  # State keeps its form, so that the next call finds the same plan.
            view = self.outputs[new]
            if view != given[old] and not (view.is_row_major and view.starts_aligned):
                self.outputs[new] = lowering.copy(view)
        self.memories = list(dict.fromkeys(_memory(view) for view in [*given, *self.outputs]))
        self.overwritten = [i for i, view in enumerate(given) if view.source in lowering.overwritten]
        self.numbers = list(lowering.numbers)
        self.prepared = {x: x.made_by for launch in lowering.launches for x in launch.memories() if x.made_by}
        self.schedule = Schedule(lowering.launches, [*self.memories, *self.prepared, *lowering.numbers.values()])
        self.forms = [Form(v.dtype, v.shape, v.strides, v.starts_aligned) for v in self.outputs]


def _memory(view: View) -> Memory:
    assert isinstance(view.source, Memory)
    return view.source


def _prepared(weights: Array, how: Preparation, memory: Memory) -> Buffer:
    known = weights.prepared if isinstance(weights, Constant) else {}
    if how.key not in known:
        plan = weights.device.plan(Schedule(how.launches, [how.constant, memory]))
        buffer = weights.device.allocate(memory.nbytes)
        plan.run([weights.address, buffer.address], [weights.buffer, buffer], [1])
        known[how.key] = buffer
    return known[how.key]


class Executable:
    def __init__(self, device: Device, program: Program) -> None:
        self.device, self.schedule, given = device, program.schedule, len(program.inputs)
        self.overwritten = program.overwritten  # The caller must be the only holder of these inputs.
        self._plan = device.plan(program.schedule) if program.schedule.launches else None
        self._sizes = [memory.nbytes for memory in program.memories[given:]]
        self._written = [*program.overwritten, *range(given, len(program.memories))]
        self._numbers = [(number.position, number.dtype, number.imaginary) for number in program.numbers]
        places = {memory: i for i, memory in enumerate(program.memories)}
        self._prepared = [(places[how.constant], how, memory) for memory, how in program.prepared.items()]
        self._outputs = [
            (places[_memory(view)], view.offset * view.dtype.itemsize, form)
            for view, form in zip(program.outputs, program.forms, strict=True)
        ]

    def run(self, arrays: Sequence[Array], numbers: Sequence[complex] = ()) -> list[Array]:
        # Every eager op passes through here, and plain loops are quicker to start than comprehensions.
        device, buffers, addresses, results = self.device, [], [], []
        for array in arrays:
            buffers.append(array.buffer)
            addresses.append(array.address)
        for size in self._sizes:
            buffers.append(buffer := device.pool.allocate(size))
            addresses.append(buffer.address)
        if self._plan:
            for i, how, memory in self._prepared:
                buffers.append(buffer := _prepared(arrays[i], how, memory))
                addresses.append(buffer.address)
            for i, dtype, imaginary in self._numbers:
                addresses.append(encode(numbers[i].imag if imaginary else numbers[i].real, dtype))
            self._plan.run(addresses, buffers, self._written)
        for i, offset, form in self._outputs:
            results.append(Array(device, buffers[i], addresses[i] + offset, form))
        return results
