"""Turns steps into launches: gives each stored node its memory, and reuses memory for updates."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pentad.compiler.describe import origin
from pentad.compiler.fuse import Step
from pentad.compiler.layouts import Layouts
from pentad.compiler.recipe import Recipe
from pentad.graph.node import LibraryOp, Node, Update, ViewOp
from pentad.graph.parts import Part
from pentad.graph.products import MatMul
from pentad.graph.reductions import Reduce
from pentad.graph.sources import NumberInput
from pentad.graph.views import SetSlice
from pentad.library import fused
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.origin import Origin
from pentad.runtime.target import Target
from pentad.runtime.view import Memory, Scalar, View

_LEAST_REUSED = 1 << 26  # Bytes. For less, a second version of a kernel, which writes in place, is not worth compiling.


class Lowering:
    """`inputs` gives the views of the graph's inputs. `replaces` maps each output that is the new value of
    some state to the input that held the old one, whose memory may then be overwritten. If the caller `donates`
    the inputs, an update may overwrite any of them.
    """

    def __init__(
        self,
        target: Target,
        nodes: Sequence[Node],
        steps: Sequence[Step],
        inputs: Mapping[Node, View],
        outputs: Sequence[Node],
        replaces: Sequence[tuple[Node, Node]],
        donates: bool,
    ) -> None:
        self.launches: list[Launch] = []
        self.numbers: dict[NumberInput, Scalar] = {}
        self._target, self._views, self._parts = target, dict(inputs), dict[Node, list[View]]()
        self._old_state = dict(replaces)
        self.overwritten: set[object] = set()  # The memories that took a second value.
        self._read_only = {view.source for view in inputs.values() if not donates}
        self._read_only -= {inputs[old].source for _, old in replaces}
        self._read_only |= {view.source for view in inputs.values() if view.is_constant}
        self._layouts = Layouts(nodes, outputs, self._old_state)
        self._temporaries: set[Node] = set()  # The results of steps that have a memory to themselves.
        self._picked = {(node.inputs[0], node.op.position): node for node in nodes if isinstance(node.op, Part)}

        # A view reads the memory of its base. That memory's value is dead after the last step that reads it.
        self._base: dict[Node, Node] = {}
        for node in nodes:
            self._base[node] = self._base[node.inputs[0]] if isinstance(node.op, ViewOp) and node.inputs else node
        self._last_read = {
            self._base[x]: step.position
            for step in steps
            for x in (*step.inputs(), *(step.head.inputs if step.head else ()))
        } | {self._base[node]: len(nodes) for node in outputs}

        for step in steps:
            if step.head and isinstance(step.head.op, SetSlice) and (whole := self._layouts.joins[step.head]):
                self._join(step, step.head, step.head.op, whole)
            elif step.head and isinstance(step.head.op, Update):
                self._update(step, step.head, step.head.op)
            else:
                self._compute(step)

    def view(self, node: Node) -> View:
        chain = []
        while node not in self._views and isinstance(node.op, ViewOp) and node.inputs:
            chain.append(node)
            node = node.inputs[0]
        if node not in self._views:
            self._views[node] = self._source(node)
        view = self._views[node]
        for link in reversed(chain):
            assert isinstance(link.op, ViewOp)
            found = link.op.view(view) or link.op.view(self.copy(view))
            assert found is not None
            view = self._views[link] = found
        return view

    def _source(self, node: Node) -> View:
        if isinstance(node.op, NumberInput):
            return View.repeat(self.numbers.setdefault(node.op, Scalar(node.dtype)), ())
        if isinstance(node.op, Part):
            return self._parts[node.inputs[0]][node.op.position]
        view = node.op.view() if isinstance(node.op, ViewOp) else None
        assert view is not None, f"no step computes {node}"
        return view

    def copy(self, view: View) -> View:
        """The same elements in new, row-major memory."""
        new = View.empty(view.shape, view.dtype)
        self._add(fused.copy(self._target, view, new), Origin(-1, ("copy",), None, 0, None))
        return new

    def _add(self, launches: Sequence[Launch], source: Origin) -> None:
        self.launches += [replace(launch, origin=source) for launch in launches]

    def in_memory(self, node: Node) -> View:
        if not self.view(node).in_memory:
            return self.copy(self.view(node))
        return self.view(node)

    def _is_dead_after(self, step: Step, node: Node) -> bool:
        view = self.view(node)
        writable = isinstance(view.source, Memory) and view.source not in self._read_only and view.is_dense
        return writable and self._last_read.get(self._base.get(node, node), -1) <= step.position

    def _join(self, step: Step, node: Node, op: SetSlice, whole: View) -> None:
        if (piece := self.view(node.inputs[1])).source is not whole.source:
            self._add(op.launches(self._target, [whole, piece]), origin(step))
        self._views[node] = whole

    def _update(self, step: Step, node: Node, op: Update) -> None:
        views = [self.view(x) if i in op.updated() else self.in_memory(x) for i, x in enumerate(node.inputs)]
        for i in op.updated():
            # As in x[1:] = x[:-1], another operand may read the memory that is about to change.
            shared = any(view.source is views[i].source for j, view in enumerate(views) if j != i)
            if shared or not self._is_dead_after(step, node.inputs[i]):
                views[i] = self.copy(views[i])
            self.overwritten.add(views[i].source)
        for result in op.created(*node.inputs):
            part = self._picked.get((node, len(views))) if op.takes_strides else None
            views.append(self._layouts.new(part, range(part.ndim), True) if part else View.empty(*result))
        self._add(op.launches(self._target, views), origin(step))
        self._views[node], self._parts[node] = views[0], views

    def _compute(self, step: Step) -> None:
        nodes = step.inputs()
        inputs = [self.view(x).broadcast_to(step.shape) for x in nodes]
        if step.is_one_reduction and fused.lies_across(inputs):  # Then it need not keep a row in one program.
            step = replace(step, by_rows=False, reduction=step.nodes[-1])
        head = step.head.op if step.head else None
        order = head.order(len(step.shape)) if isinstance(head, LibraryOp) else _leading_order(inputs, len(step.shape))
        takes_strides = step.reduction is None and (head is None or isinstance(head, MatMul))
        for node in step.outputs:
            old = self._old_memory(step, node, inputs)
            self._views[node] = view = old or self._layouts.new(node, order, takes_strides)
            if not (old or self._layouts.is_piece(node)):
                self._views[node] = self._dying_like(view, step, nodes) or view
                self._temporaries.add(node)
        outputs = tuple(part for node in step.outputs for part in self._views[node].parts)
        work = Fused(Recipe.of(step, nodes), tuple(inputs), outputs)
        if step.head and isinstance(head, LibraryOp):
            operands = [self.in_memory(x) for x in step.head.inputs]
            launches = head.launches(self._target.for_layer(step.head.location), operands, work)
        elif step.reduction and isinstance(step.reduction.op, Reduce):
            launches = fused.reduce(self._target, work, step.reduction.op.axes, step.reduction.op.combine)
        elif step.by_rows:
            launches = fused.rows(self._target, work, step.shape[-1])
        else:
            launches = fused.elementwise(self._target, work)
        self._add(launches, origin(step))

    def _dying_like(self, new: View, step: Step, inputs: Sequence[Node]) -> View | None:
        """A large temporary that lies as `new` would, and that the step reads last. So logits become their gradient."""
        if step.head or step.reduction or new.shape != step.shape or new.size * new.dtype.itemsize < _LEAST_REUSED:
            return None
        for x in inputs:
            view, base = self.view(x), self._base.get(x, x)
            alike = base in self._temporaries and replace(view, source=new.source) == new
            alone = all(self.view(y) == view for y in inputs if self.view(y).source is view.source)
            if alike and alone and self._last_read[base] <= step.position:
                self._temporaries.remove(base)
                return view
        return None

    def _old_memory(self, step: Step, node: Node, inputs: Sequence[View]) -> View | None:
        """Where the old value of the state lies, if each element can be overwritten right after it is read."""
        old = self._old_state.get(node)
        if old is None or not step.is_plain or not self._is_dead_after(step, old):
            return None
        view = self.view(old)
        if view.source in self.overwritten or any(x.source is view.source and x != view for x in inputs):
            return None
        self.overwritten.add(view.source)
        return view


def _leading_order(inputs: Sequence[View], rank: int) -> Sequence[int]:
    """Results follow the layout of the first input that has all its elements in memory, so channels stay last."""
    whole = (
        view
        for view in inputs
        if view.in_memory and all(s or n == 1 for n, s in zip(view.shape, view.strides, strict=True))
    )
    return next((view.order for view in whole), range(rank))
