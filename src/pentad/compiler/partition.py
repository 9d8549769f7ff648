"""The last pass: turns a placed graph into a dataflow graph, with `Send` and `Recv` on the edges between devices.

A scope is the whole graph, a branch or a loop's body. It is asked for a node's value on some device, and adds what
brings the value there. So what never changes in a loop crosses to another device once, before the loop, and a device
gets a loop's primitives only if it has a part in that loop.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pentad.compiler.dataflow import Dataflow, Inlet, Kind, Outlet, Port, Vertex
from pentad.compiler.executable import Program
from pentad.compiler.overlap import is_wait
from pentad.compiler.stretches import Stretch, cut
from pentad.graph.control import Cond, While
from pentad.graph.function import Parameter, substitute
from pentad.graph.node import Effect, Node
from pentad.graph.parts import Part
from pentad.graph.sources import Input
from pentad.runtime.device import Device
from pentad.runtime.target import Target
from pentad.runtime.view import Form


def partition(
    inputs: Sequence[Node],
    forms: Sequence[Form],
    outputs: Sequence[Node],
    assigns: Sequence[tuple[int, int]],
    home: Device,
    target_of: Callable[[Device], Target],
) -> Dataflow:
    scope = _Whole(target_of)
    for node, form in zip(inputs, forms, strict=True):
        start = scope.pivot(node.device or home).vertex
        scope.ports[node] = start.port(len(start.forms), form)
        start.forms.append(form)
    given = [scope.ports[node] for node in inputs]
    overwritten = scope.lower(outputs, {outputs[new]: inputs[old] for new, old in assigns})
    returns, places, state = dict[Device, Vertex](), [], dict(assigns)
    for i, node in enumerate(outputs):
        port = scope.value(node, device := node.device or home)
        end = returns[device] = returns.get(device) or scope.add(Kind.Return, device)
        assert port.form
        # State keeps its form, so that the next call finds the same plan.
        end.forms.append(_dense(node) if i in state and port.form != forms[state[i]] else port.form)
        places.append((end, end.inlets[0].add(port)))
    return Dataflow(scope.vertices, given, places, [i for i, node in enumerate(inputs) if node in overwritten])


def _dense(node: Node) -> Form:
    return Form.dense(node.shape, node.dtype)


def _home(result: Node, control: Node) -> Device:
    """Where a result of control flow lies: where it is computed."""
    device = control.device if isinstance(result.op, Parameter) else result.device
    assert device
    return device


class _Scope:
    def __init__(self, vertices: list[Vertex], target_of: Callable[[Device], Target]) -> None:
        self.vertices, self.target_of = vertices, target_of
        self.ports: dict[Node, Port] = {}  # Where each node is computed.
        self._brought: dict[tuple[Node | Port, Device], Port] = {}
        self._results: dict[Node, list[Port]] = {}  # Of control flow and effects.

    def pivot(self, device: Device) -> Outlet:
        """What fires on `device` once each time that the scope runs."""
        raise NotImplementedError

    def capture(self, parameter: Node, device: Device) -> Port:
        """A value from the scope around this one."""
        raise NotImplementedError

    def add(self, kind: Kind, device: Device, *ports: Port, after: Sequence[Outlet] = ()) -> Vertex:
        self.vertices.append(vertex := Vertex(kind, device, [Inlet(list(ports), list(after))]))
        return vertex

    def value(self, node: Node, device: Device) -> Port:
        if isinstance(node.op, Part) and node.inputs[0] in self._results:
            return self.bring(self._results[node.inputs[0]][node.op.position], device)
        if node in self.ports:
            return self.bring(self.ports[node], device)
        if (node, device) not in self._brought:
            self._brought[node, device] = self.capture(node, device)
        return self._brought[node, device]

    def bring(self, port: Port, device: Device) -> Port:
        if port.device is device:
            return port
        if (port, device) not in self._brought:
            sent = self.add(Kind.Send, port.device, port).port(0, port.form)
            form = port.form and Form.dense(port.form.shape, port.form.dtype)
            self._brought[port, device] = self.add(Kind.Recv, device, sent).port(0, form)
        return self._brought[port, device]

    def lower(self, results: Sequence[Node], replaces: Mapping[Node, Node] | None = None) -> set[Node]:
        """`replaces` has the old value of each result that is state. It gives those that a plan updates in place.

        That takes knowing a value's last reader, so it is done where effects put the vertices in one order.
        """
        pieces, overwritten, last = cut(results), set[Node](), dict[Device, Vertex]()
        is_ordered = any(isinstance(x, Node) and isinstance(x.op, Effect) for x in pieces)
        for piece in pieces:
            vertex = None
            if isinstance(piece, Stretch):
                vertex = self._plan(piece, (is_ordered and replaces) or {}, overwritten)
            elif isinstance(piece.op, Effect) or is_wait(piece):
                vertex = self._effect(piece)
            elif isinstance(piece.op, Cond):
                self._results[piece] = self._branch(piece, piece.op)
            else:
                self._results[piece] = _Loop(self, piece).finish()
            if vertex and is_ordered:
                vertex.inlets[0].after += [Outlet(last[vertex.device])] if vertex.device in last else []
                last[vertex.device] = vertex
        return overwritten

    def _effect(self, node: Node) -> Vertex:
        if is_wait(node):
            started = self._results[node.inputs[0]]
            vertex = self.add(Kind.Wait, started[0].device, started[0])
            started[0] = vertex.port(0, _dense(node))
            return vertex
        assert node.device and isinstance(node.op, Effect)
        x, token = (self.value(x, node.device) for x in node.inputs)
        (vertex := self.add(Kind.Issue, node.device, x, token)).effect = node.op
        self._results[node] = [vertex.port(0, None), vertex.port(1, token.form)]
        return vertex

    def _plan(self, stretch: Stretch, replaces: Mapping[Node, Node], overwritten: set[Node]) -> Vertex:
        device = stretch.outputs[0].device
        assert device
        ports = [self.value(x, device) for x in stretch.inputs]
        new = {x: Input(x.shape, x.dtype)() for x in stretch.inputs}
        inputs, forms = list(new.values()), [port.form for port in ports if port.form]
        vertex = self.add(Kind.Plan, device, *ports, after=() if ports else [self.pivot(device)])
        own = {x: i for i, x in enumerate(stretch.inputs) if x.device is device}
        assigns = [(i, own[replaces[x]]) for i, x in enumerate(stretch.outputs) if replaces.get(x) in own]
        outputs = substitute(stretch.outputs, new)
        vertex.program = Program(self.target_of(device), inputs, forms, outputs, assigns, donates=True)
        overwritten.update(stretch.inputs[old] for _, old in assigns if old in vertex.program.overwritten)
        for i, (node, form) in enumerate(zip(stretch.outputs, vertex.program.forms, strict=True)):
            self.ports[node] = vertex.port(i, form)
        return vertex

    def _branch(self, node: Node, op: Cond) -> list[Port]:
        where = _home(node.inputs[0], node)
        test = self.add(Kind.Test, where, self.value(node.inputs[0], where)).port(0, None)
        switches, passed = dict[Device, Vertex](), dict[tuple[int, Device], Port]()
        sides = [_Side(self, node, side, test, switches, passed) for side in (0, 1)]
        for side, function in zip(sides, (op.otherwise, op.then), strict=True):
            side.lower(function.results)
        merges, ports = dict[Device, Vertex](), []
        for pair in zip(op.otherwise.results, op.then.results, strict=True):
            device = _home(pair[1], node)
            values = [side.value(x, device) for side, x in zip(sides, pair, strict=True)]
            if device not in merges:
                merges[device] = Vertex(Kind.Merge, device, [Inlet(), Inlet()])
            merge = merges[device]
            for inlet, port in zip(merge.inlets, values, strict=True):
                inlet.add(port)
            ports.append(merge.port(len(merge.forms), _dense(pair[1])))
            merge.forms.append(_dense(pair[1]))
        self.vertices += merges.values()
        return ports


class _Whole(_Scope):
    def __init__(self, target_of: Callable[[Device], Target]) -> None:
        super().__init__([], target_of)
        self._starts: dict[Device, Vertex] = {}

    def pivot(self, device: Device) -> Outlet:
        self._starts[device] = self._starts.get(device) or self.add(Kind.Start, device)
        return Outlet(self._starts[device])


class _Side(_Scope):
    """One branch. The two share their switches, and the values that those pass."""

    def __init__(
        self,
        outer: _Scope,
        node: Node,
        side: int,
        test: Port,
        switches: dict[Device, Vertex],
        passed: dict[tuple[int, Device], Port],
    ) -> None:
        super().__init__(outer.vertices, outer.target_of)
        assert isinstance(node.op, Cond)
        self._outer, self._node, self._side, self._test = outer, node, side, test
        self._switches, self._passed = switches, passed
        self._places = {x: i for i, x in enumerate((node.op.then if side else node.op.otherwise).parameters)}

    def pivot(self, device: Device) -> Outlet:
        if device not in self._switches:
            self._switches[device] = self.add(Kind.Switch, device, self._outer.bring(self._test, device))
        return Outlet(self._switches[device], self._side)

    def capture(self, parameter: Node, device: Device) -> Port:
        key = self._places[parameter], device
        if key not in self._passed:
            port, switch = self._outer.value(self._node.inputs[key[0]], device), self.pivot(device).vertex
            self._passed[key] = switch.port(switch.inlets[0].add(port) - 1, port.form)
        return self._passed[key]._replace(outlet=self.pivot(device))


class _Ring(NamedTuple):
    """A loop's primitives on one device. Its values have the same positions in all of them."""

    enter: Vertex
    merge: Vertex
    switch: Vertex
    next: Vertex
    exit: Vertex


class _Loop(_Scope):
    def __init__(self, outer: _Scope, node: Node) -> None:
        super().__init__(outer.vertices, outer.target_of)
        assert isinstance(node.op, While)
        self._outer, self._node, self._op = outer, node, node.op
        self._rings: dict[Device, _Ring] = {}
        self._test: Port | None = None
        self._places = {x: i for i, x in enumerate(node.op.body.parameters)}

    def _ring(self, device: Device) -> _Ring:
        if device not in self._rings:
            enter = self.add(Kind.Enter, device, after=[self._outer.pivot(device)])
            merge = self.add(Kind.Merge, device, after=[Outlet(enter)])
            if self._op.trips is not None:  # Each device counts for itself, and none waits for a bool.
                (counter := self.add(Kind.Test, device, after=[Outlet(merge)])).trips = self._op.trips
                test = counter.port(0, None)
            else:  # The first ring is that of the first variable.
                self._test = self._test or self.add(Kind.Test, device, merge.port(0, None)).port(0, None)
                test = self.bring(self._test, device)
            switch = self.add(Kind.Switch, device, test, after=[Outlet(merge)])
            following = Vertex(Kind.NextIteration, device, [Inlet([], [Outlet(switch, 1)])])
            merge.inlets.append(Inlet([], [Outlet(following)]))
            self._rings[device] = _Ring(enter, merge, switch, following, Vertex(Kind.Exit, device, [Inlet()]))
        return self._rings[device]

    def pivot(self, device: Device) -> Outlet:
        return Outlet(self._ring(device).switch, 1)

    def _variable(self, position: int, device: Device, form: Form | None) -> Port:
        """Leads an operand round the ring. Until it is given another, its next value is itself."""
        first = self._outer.value(self._node.inputs[position], device)
        ring, form = self._ring(device), form or first.form
        assert form
        i = ring.enter.inlets[0].add(first)
        ring.merge.inlets[0].add(ring.enter.port(i, first.form))
        ring.merge.inlets[1].add(ring.next.port(i, form))
        ring.merge.forms.append(form)
        ring.switch.inlets[0].add(ring.merge.port(i, form))
        ring.next.inlets[0].add(port := ring.switch.port(i, form, 1))
        return port

    def capture(self, parameter: Node, device: Device) -> Port:
        return self._variable(self._places[parameter], device, None)

    def finish(self) -> list[Port]:
        """Lowers the body, and gives the values after the last iteration."""
        body, results = self._op.body, []
        for i, new in enumerate(body.results):
            self.ports[body.parameters[i]] = self._variable(i, _home(new, self._node), _dense(new))
        self.lower(body.results)
        for old, new in zip([self.ports[x] for x in body.parameters[: self._op.carried]], body.results, strict=True):
            ring, port = self._rings[old.device], self.value(new, old.device)
            ring.next.inlets[0].ports[old.position] = port
            ring.merge.inlets[1].ports[old.position] = ring.next.port(old.position, port.form)
            results.append(ring.exit.port(ring.exit.inlets[0].add(ring.switch.port(old.position, old.form)), old.form))
        for device, ring in self._rings.items():
            # No device gets more than an iteration ahead of another, or what it sends would pile up there.
            for other in (other for other in self._rings.values() if other is not ring):
                sent = self.add(Kind.Send, other.switch.device, after=[Outlet(other.switch, 1)])
                ring.next.inlets[0].after.append(Outlet(self.add(Kind.Recv, device, after=[Outlet(sent)])))
            self.vertices += [ring.next, ring.exit] if ring.exit.inlets[0].ports else [ring.next]
        return results
