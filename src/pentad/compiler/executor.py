"""Runs a dataflow graph. Each device has a thread, so that one can compute while another is waited for.

Values are pushed along the edges. What lies behind a `Switch`'s other side gets nothing, and so never fires.
"""

from __future__ import annotations

import contextvars
import queue
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pentad.compiler.copies import exact_copy, on_host, row_major, row_major_copy
from pentad.compiler.dataflow import Dataflow, Inlet, Kind, Outlet, Vertex
from pentad.compiler.executable import Executable
from pentad.ir.program import Location
from pentad.runtime import callers, origin
from pentad.runtime.array import Array
from pentad.runtime.device import Device

Tag: TypeAlias = tuple[int, ...]
Values: TypeAlias = list[Any]


class _Station:
    """An inlet, with what its vertex does when it is full."""

    def __init__(self, vertex: Vertex, inlet: Inlet, executable: Executable | None) -> None:
        self.vertex, self.executable, self.size = vertex, executable, len(inlet.ports)
        self.fire: Callable[[_Run, _Station, Tag, Values], tuple[int, Tag, Values]] = _FIRE[vertex.kind]
        self.misfits = [i for i, (p, form) in enumerate(zip(inlet.ports, vertex.forms, strict=False)) if p.form != form]
        # For each outlet that feeds it: which of that one's values go to which of its own.
        self.feeds: dict[Outlet, list[tuple[int, int]]] = {outlet: [] for outlet in inlet.after}
        for i, port in enumerate(inlet.ports):
            self.feeds.setdefault(port.outlet, []).append((port.position, i))
        self.edges: list[list[tuple[_Station, list[tuple[int, int]]]]] = []  # For each side.


class Executor:
    def __init__(self, graph: Dataflow) -> None:
        self.overwritten = graph.overwritten  # Any other input is copied before a plan overwrites it.
        self._graph, self.starts = graph, dict[Vertex, _Station]()
        edges = defaultdict[Outlet, list[Any]](list)
        for vertex in graph.vertices:
            executable = Executable(vertex.device, vertex.program) if vertex.program else None
            for inlet in vertex.inlets:
                station = _Station(vertex, inlet, executable)
                station.edges = [edges[Outlet(vertex, side)] for side in (0, 1)]
                for outlet, pairs in station.feeds.items():
                    edges[outlet].append((station, pairs))
                if vertex.kind is Kind.Start:
                    self.starts[vertex] = station
        # The last to be ready fires first. That should be a `Send`, and then whatever came first in the graph.
        for each in edges.values():
            each.reverse()
            each.sort(key=lambda edge: edge[0].vertex.kind is Kind.Send)
        self.devices = list(dict.fromkeys(vertex.device for vertex in graph.vertices))

    def run(self, arrays: Sequence[Array], numbers: Sequence[complex] = ()) -> list[Array]:
        self._start(run := _Run(self.devices, numbers), list(arrays))
        run.finish()
        return [run.returned[vertex][i] for vertex, i in self._graph.outputs]

    def _start(self, run: _Run, arrays: list[Array]) -> None:
        for i in self.overwritten:  # A new object, so that its count of references is the run's own.
            arrays[i] = Array(arrays[i].device, arrays[i].buffer, arrays[i].address, arrays[i].form)
            run.lent.add(id(arrays[i].buffer))
        for vertex, station in self.starts.items():
            given = zip(arrays, self._graph.inputs, strict=True)
            run.post(station, (), [array for array, port in given if port.outlet.vertex is vertex])


class _Run:
    def __init__(self, devices: Sequence[Device], numbers: Sequence[complex]) -> None:
        self.lent = set[int]()  # The ids of the buffers that the caller still holds, but is done with.
        self.numbers, self.returned = numbers, dict[Vertex, Values]()
        self._mailboxes: dict[Device, queue.SimpleQueue[Any]] = {device: queue.SimpleQueue() for device in devices}
        self._lock, self._unfinished = threading.Lock(), 0  # The messages that have been posted, and not worked off.
        self._failures: list[BaseException] = []

    def post(self, station: _Station, tag: Tag, values: Values) -> None:
        with self._lock:
            self._unfinished += 1
        self._mailboxes[station.vertex.device].put([(station, tag, values)])

    def finish(self) -> None:
        first, *others = self._mailboxes.values()
        # The copied context holds the queues that the caller has chosen.
        threads = [
            threading.Thread(
                target=contextvars.copy_context().run,
                args=(self._serve_for, callers.current.caller, origin.caller(), box),
            )
            for box in others
        ]
        for thread in threads:
            thread.start()
        self._serve(first)
        for thread in threads:
            thread.join()
        if self._failures:
            raise self._failures[0]

    def _serve_for(self, caller: callers.Caller, line: Location | None, mailbox: queue.SimpleQueue[Any]) -> None:
        """A new thread has no line of the user's on its own stack."""
        callers.current.caller = caller
        with origin.at(line):
            self._serve(mailbox)

    def _serve(self, mailbox: queue.SimpleQueue[Any]) -> None:
        waiting: dict[tuple[_Station, Tag], list[Any]] = {}
        try:
            while ready := mailbox.get():
                while ready and not self._failures:
                    self._fire(ready, waiting)
                with self._lock:
                    self._unfinished -= 1
                    if not self._unfinished:
                        break
        except BaseException as failure:
            self._failures.append(failure)
        for each in self._mailboxes.values():
            each.put(None)

    def _fire(self, ready: list[Any], waiting: dict[tuple[_Station, Tag], list[Any]]) -> None:
        """When this returns, only the stations that need a value hold it. So a plan can tell that it is the last."""
        station, tag, values = ready.pop()
        side, tag, values = station.fire(self, station, tag, values)
        for user, pairs in station.edges[side]:
            if len(user.feeds) > 1:
                if (state := waiting.get((user, tag))) is None:  # How many feeds are missing, and the values so far.
                    state = waiting[user, tag] = [len(user.feeds), [None] * user.size]
                taken = state[1]
                for source, place in pairs:
                    taken[place] = values[source]
                state[0] -= 1
                if not state[0]:
                    ready.append((user, tag, waiting.pop((user, tag))[1]))
            elif user.vertex.kind is Kind.Recv:
                self.post(user, tag, values)
            else:
                ready.append((user, tag, [values[source] for source, _ in pairs]))


def _references(values: Values, i: int) -> tuple[int, int]:
    return sys.getrefcount(values[i]), sys.getrefcount(values[i].buffer)


_ALONE = _references([Array(None, object(), 0, None)], 0)  # type: ignore[arg-type]
_ALONE_BUT_FOR_THE_CALLER = _ALONE[0], _ALONE[1] + 1


def _plan(run: _Run, station: _Station, tag: Tag, values: Values) -> tuple[int, Tag, Values]:
    assert station.executable
    for i in station.executable.overwritten:
        alone = _ALONE_BUT_FOR_THE_CALLER if run.lent and id(values[i].buffer) in run.lent else _ALONE
        if values[i].buffer.pool is None or _references(values, i) != alone:
            values[i] = exact_copy(values[i])
    return 0, tag, station.executable.run(values, run.numbers)


def _test(run: _Run, station: _Station, tag: Tag, values: Values) -> tuple[int, Tag, Values]:
    trips = station.vertex.trips
    return 0, tag, [values[0].truth() if trips is None else tag[-1] < trips]


def _merge(run: _Run, station: _Station, tag: Tag, values: Values) -> tuple[int, Tag, Values]:
    for i in station.misfits:
        values[i] = row_major_copy(values[i])
    return 0, tag, values


def _return(run: _Run, station: _Station, tag: Tag, values: Values) -> tuple[int, Tag, Values]:
    run.returned[station.vertex] = _merge(run, station, tag, values)[2]
    return 0, tag, []


def _send(run: _Run, station: _Station, tag: Tag, values: Values) -> tuple[int, Tag, Values]:
    return 0, tag, [x if isinstance(x, bool) else on_host(x) for x in values]


def _receive(run: _Run, station: _Station, tag: Tag, values: Values) -> tuple[int, Tag, Values]:
    device = station.vertex.device
    return 0, tag, [x if isinstance(x, bool) else Array.of(device, x) for x in values]


def _issue(run: _Run, station: _Station, tag: Tag, values: Values) -> tuple[int, Tag, Values]:
    assert station.vertex.effect
    values[0] = row_major(values[0])
    is_donated = values[0].buffer.pool is not None and _references(values, 0) == _ALONE
    return 0, tag, [station.vertex.effect.start(values[0], is_donated), values[1]]


# Each gives the side that it fires on, and the tag and the values that go out there.
_FIRE: dict[Kind, Callable[[_Run, _Station, Tag, Values], tuple[int, Tag, Values]]] = {
    Kind.Start: lambda run, station, tag, values: (0, tag, values),
    Kind.Switch: lambda run, station, tag, values: (values[0], tag, values[1:]),
    Kind.Merge: _merge,
    Kind.Enter: lambda run, station, tag, values: (0, (*tag, 0), values),
    Kind.NextIteration: lambda run, station, tag, values: (0, (*tag[:-1], tag[-1] + 1), values),
    Kind.Exit: lambda run, station, tag, values: (0, tag[:-1], values),
    Kind.Plan: _plan,
    Kind.Test: _test,
    Kind.Send: _send,
    Kind.Recv: _receive,
    Kind.Issue: _issue,
    Kind.Wait: lambda run, station, tag, values: (0, tag, [values[0]()]),
    Kind.Return: _return,
}
