"""The rules of the ops that hold functions.

Where the lanes disagree about a predicate, a body runs for all of them, and the idle ones' results are dropped. An
idle lane computes on a busy one's operands. On its own, it might index out of range, loop for ever or give NaN.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from pentad.graph.batching.idle import choose
from pentad.graph.batching.walk import Lanes, batched, lead, mapped, one_lane, rule
from pentad.graph.control import Call, Cond, Custom, Scan, While, cond, repeat, scan
from pentad.graph.control.loop import Nodes
from pentad.graph.elementwise import where
from pentad.graph.function import Function, parameter_like, staged
from pentad.graph.indexing import take
from pentad.graph.node import Node
from pentad.graph.parts import results_of
from pentad.graph.reductions import any_, arg_extreme
from pentad.graph.sources import Iota
from pentad.graph.views import full, move_axis, stop_gradient
from pentad.ir.types import int64

# A rule asks this and then builds the body again. Without a memory, each level of nesting would double the work.
_BATCHED = WeakKeyDictionary[Function, dict[tuple[int, ...], list[bool]]]()


def _choose(busy: Node, new: Nodes, old: Nodes) -> list[Node]:
    return [choose(busy, x, y) for x, y in zip(new, old, strict=True)]


def _where_busy(function: Function, arguments: Nodes, busy: Node, lanes: Lanes) -> list[Node]:
    """Batched results that are right in the `busy` lanes, of which there is at least one."""
    sources = where(busy, Iota((lanes.size,), int64)(), arg_extreme(busy, "max", 0, False))
    filled = [
        choose(busy, x, take(stop_gradient(x), sources, 0)) if x.ndim > like.ndim else x
        for x, like in zip(arguments, function.parameters, strict=True)
    ]
    return _run(function, filled, replace(lanes, busy=busy if lanes.busy is None else busy & lanes.busy))


def _run(function: Function, arguments: Nodes, lanes: Lanes, flags: Sequence[bool] | None = None) -> list[Node]:
    """Its results, of which all are batched, or at least the flagged ones."""
    return _led(batched(function, arguments, lanes.size, lanes.busy), function.results, lanes, flags)


def _led(nodes: Nodes, like: Nodes, lanes: Lanes, flags: Sequence[bool] | None) -> list[Node]:
    triples = zip(nodes, like, flags or [True] * len(nodes), strict=True)
    return [lead(x, old, lanes.size, lanes.busy) if flag else x for x, old, flag in triples]


def _are_batched(function: Function, arguments: Nodes, size: int) -> list[bool]:
    """Of its results."""
    known, ranks = _BATCHED.setdefault(function, {}), (size, *(x.ndim for x in arguments))
    if ranks not in known:
        results = batched(function, list(map(parameter_like, arguments)), size)
        known[ranks] = [new.ndim > old.ndim for new, old in zip(results, function.results, strict=True)]
    return known[ranks]


@rule.register
def _(self: Cond, lanes: Lanes) -> dict[int, Node]:
    predicate, size, like = lanes.inputs[0], lanes.size, self.then.results
    if not predicate.ndim:
        either = list(map(max, *(_are_batched(f, lanes.inputs, size) for f in (self.then, self.otherwise))))
        return dict(enumerate(self.each(predicate, lambda f: _run(f, lanes.inputs, lanes, either))))

    def side(function: Function, busy: Node) -> list[Node]:
        nothing = [full((size, *x.shape), 0, x.dtype) for x in like]
        if not size:
            return nothing
        return cond(any_(busy), lambda: _where_busy(function, lanes.inputs, busy, lanes), lambda: nothing)

    return dict(enumerate(_choose(predicate, side(self.then, predicate), side(self.otherwise, ~predicate))))


def _settled(body: Function, carry: Nodes, others: Nodes, lanes: Lanes) -> tuple[list[Node], Callable[..., list[Node]]]:
    """The carry, batched wherever some step would make it so, and a body that keeps it that way."""
    count, like = len(carry), body.parameters[: len(carry)]
    while True:
        new = _led(carry, like, lanes, _are_batched(body, [*carry, *others], lanes.size)[:count])
        if all(x is y for x, y in zip(new, carry, strict=True)):
            break
        carry = new
    flags = [x.ndim > old.ndim for x, old in zip(carry, like, strict=True)] + [False] * (len(body.results) - count)
    return list(carry), lambda *arguments: _run(body, arguments, lanes, flags)


@rule.register
def _(self: Scan, lanes: Lanes) -> dict[int, Node]:
    (carry, sequences, fixed), count = self.split(lanes.inputs), self.carried
    sequences = [move_axis(x, 0, 1) if flag else x for x, flag in zip(sequences, lanes.flags[count:], strict=False)]
    carry, body = _settled(self.body, carry, [*map(one_lane, sequences), *fixed], lanes)

    def step(state: Nodes, items: Nodes) -> tuple[Nodes, Nodes]:
        results = body(*state, *items, *fixed)
        return results[:count], results[count:]

    last, made = scan(step, carry, sequences, self.length, self.reverse, self.unroll)
    pairs = zip(made, self.body.results[count:], strict=True)
    return dict(enumerate([*last, *(move_axis(x, 1, 0) if x.ndim > like.ndim + 1 else x for x, like in pairs)]))


@rule.register
def _(self: While, lanes: Lanes) -> dict[int, Node]:
    carry, _, fixed = self.split(lanes.inputs)
    carry, body = _settled(self.body, carry, fixed, lanes)
    if not carry[0].ndim:
        return dict(enumerate(repeat(lambda *state: body(*state, *fixed), carry)))

    def step(_: Node, *state: Node) -> Nodes:
        new = _choose(state[0], _where_busy(self.body, [*state, *fixed], state[0], lanes), state)
        return [any_(new[0]), *new]

    carry = lanes.all_batched[: self.carried]
    return dict(enumerate(repeat(step, [any_(carry[0]), *carry])[1:] if lanes.size else carry))


@rule.register
def _(self: Call, lanes: Lanes) -> dict[int, Node]:
    function, captured = staged(lambda *given: batched(self.function, given, lanes.size, lanes.busy), lanes.inputs)
    return dict(enumerate(results_of(Call(function), *lanes.inputs, *captured)))


@rule.register
def _(self: Custom, lanes: Lanes) -> dict[int, Node]:
    """A lane's rule gives a gradient for every argument, so all of them get lanes."""
    end = self.arguments.stop
    inputs, flags = [*lanes.all_batched[:end], *lanes.inputs[end:]], [True] * self.count + lanes.flags[end:]
    function, _ = staged(lambda *given: mapped(self.rule, given, flags), [*inputs[: self.count], *inputs[end:]])
    return dict(enumerate(results_of(Custom(function, self.count), *inputs)))
