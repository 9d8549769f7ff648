"""`cond`, `while_loop` and `scan`, with JAX's signatures. docs/control-flow.md is the guide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import ArgumentError, DTypeError, PentadError, ShapeError, TraceError
from pentad.graph import control
from pentad.graph.control.branch import join
from pentad.graph.elementwise import astype
from pentad.graph.node import Node
from pentad.graph.promotion import promote
from pentad.graph.views import reshape
from pentad.ir.types import DType, bool_
from pentad.runtime.device import Device
from pentad.tensor.arguments import integer, require_functions
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.numbers import fits
from pentad.tensor.staging import Flat, State, device_among, in_trace, located, op_at_caller
from pentad.tensor.trace import Trace
from pentad.tensor.tree import arranged, flatten, map_leaves, outline, unflatten

Nodes = Sequence[Node]


def _predicate(name: str, trace: Trace, value: Any, device: Device) -> Node:
    flat = Flat.of(trace, value, device)
    if flat.structure is not None or not flat.nodes:
        raise DTypeError(f"{name} needs a predicate that is a tensor or a bool, not {type_name(value)}.")
    if (node := flat.nodes[0]).size != 1:
        raise ShapeError(
            f"{name} needs one bool as its predicate, not the shape {node.shape}. "
            "Reduce it with any or all, or choose element by element with where."
        )
    return astype(reshape(node, ()), bool_)


def _like(first: Flat, tree: Any, trace: Trace, device: Device, what: str) -> Flat:
    """`tree` in the order of `first`, which it must match in all but its numbers' dtypes."""
    leaves = arranged(first.structure, tree)
    other = None if leaves is None else Flat.of(trace, unflatten(first.structure, iter(leaves)), device)
    if other is None or other.structure != first.structure:
        raise TraceError(f"{what} differ in structure: {outline(first.structure)} and {outline(flatten(tree, []))}.")
    for a, b in zip(first.kept, other.kept, strict=True):
        if _differ(a, b):
            names = ("a tensor" if x is Tensor else repr(x) for x in (a, b))
            raise TraceError(
                f"{what} differ in a value that is no tensor: {' and '.join(names)}. "
                "Tensors are found only in tuples, named tuples, lists and dictionaries."
            )
    for i, (a, b) in enumerate(zip(first.nodes, other.nodes, strict=True)):
        if a.shape != b.shape:
            raise ShapeError(f"{what} differ in the shape of tensor {i}: {a.shape} and {b.shape}.")
    return other


def _differ(a: Any, b: Any) -> bool:
    try:
        return a is not b and (a is Tensor or b is Tensor or bool(a != b))
    except PentadError:  # They are objects that compare the tensors in them.
        return True


def _convert(flat: Flat, i: int, dtype: DType) -> None:
    flat.nodes[i] = astype(flat.nodes[i] if flat.numbers[i] is None else flat.numbers[i], dtype)


def _unify(first: Flat, other: Flat, what: str, widens: Sequence[bool] = ()) -> None:
    """Gives a Python number in either the dtype that it has in the other, if it would take that in arithmetic.

    It is then no number any more, unless the other is one too. Those of `first` that `widens` marks began as numbers,
    and take any wider dtype. None ever gets narrower again, so a loop's carry settles.
    """
    for i, (place, a, b) in enumerate(zip(first.places, first.nodes, other.nodes, strict=True)):
        if first.are_numbers[i] and not other.are_numbers[i]:
            first.leaves[place] = other.leaves[place]
        if other.are_numbers[i] and fits(b.dtype, a.dtype):
            dtype = a.dtype
        elif first.are_numbers[i] and fits(a.dtype, b.dtype):
            dtype = b.dtype
        elif a.dtype is b.dtype or (widens and widens[i]):
            dtype = promote(a.dtype, b.dtype)
        else:
            raise DTypeError(f"{what} differ in the dtype of tensor {i}: {a.dtype} and {b.dtype}. Convert with astype.")
        _convert(first, i, dtype)
        _convert(other, i, dtype)
        first.are_numbers[i] &= other.are_numbers[i]


def _own(tree: Any) -> Any:
    """The same leaves in new lists and dictionaries, so that what one branch does to those never shows in the other."""
    return map_leaves(lambda leaf: leaf, tree)


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and otherwise `false_fun(*operands)`. Both are traced, and one runs.

    Their results must have the same structure, shapes and dtypes.
    """
    require_functions("cond", true_fun, false_fun)

    def build(trace: Trace) -> Any:
        device, what = device_among(trace, pred, operands), "cond: the results of the two functions"
        with op_at_caller(trace, device):
            predicate, state = _predicate("cond", trace, pred, device), State(trace, device, runs_once=False)
            first = Node.next_serial()
            with state.body() as left_by_then:
                then = Flat.of(trace, true_fun(*_own(operands)), device)
            with state.body() as left_by_other:
                other = _like(then, false_fun(*_own(operands)), trace, device, what)
            _unify(then, other, what)
            sides = [*then.nodes, *state.after(left_by_then)], [*other.nodes, *state.after(left_by_other)]
            return then.tree(trace, state.finish(join(predicate, first, *sides)), bool(trace.stages))

    return in_trace(build)


class _Again(Exception):
    """The body has shown that the loop must carry more, or another dtype, than it was traced with."""


class _Carry:
    """What a loop carries: the user's values, and then the state that its body assigns."""

    def __init__(self, name: str, trace: Trace, start: Any, device: Device) -> None:
        self._trace, self._device = trace, device
        self._what = f"{name}: the carry that goes in and the one that comes out"
        self.flat, self.state = Flat.of(trace, start, device), State(trace, device, runs_once=False)
        self._were_numbers = list(self.flat.are_numbers)
        for i in self.flat.places:
            self.flat.leaves[i] = located(trace, self.flat.leaves[i])[0]

    def loop(self, build: Callable[[Nodes], Nodes]) -> Any:
        """The last carry, from a function that builds the loop for its first nodes."""
        while True:
            try:
                last = build([*self.flat.nodes, *self.state.nodes()])
            except _Again:
                continue
            return self.flat.tree(self._trace, self.state.finish(last), bool(self._trace.stages))

    def given(self, nodes: Nodes) -> Any:
        """The carry as the user's functions get it."""
        return self.flat.tree(self._trace, nodes, as_numbers=True)

    def step(self, nodes: Nodes, body: Callable[[Any], Any], then: Callable[[Any], Any] = id) -> Nodes:
        """Traces `body` from the carry to the next, and calls `then` on that."""
        flat, count = self.flat, len(self.flat.nodes)
        were_numbers = list(flat.are_numbers)
        with self.state.body(nodes[count:]) as left:
            new = _like(flat, body(self.given(nodes)), self._trace, self._device, self._what)
            _unify(flat, new, self._what, self._were_numbers)
            changed = any(x.dtype is not y.dtype for x, y in zip(flat.nodes, nodes, strict=False))
            if changed or flat.are_numbers != were_numbers:
                raise _Again
            then(self.given(new.nodes))
        if count + len(self.state.tensors) > len(nodes):
            raise _Again
        return [*new.nodes, *self.state.after(left)]


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Replaces a value, at first `init_val`, by `body_fun(value)` for as long as `cond_fun(value)` holds.

    The value is a tensor or a number, or tuples, lists and dictionaries of them, and keeps its shapes and dtypes.
    """
    require_functions("while_loop", cond_fun, body_fun)

    def build(trace: Trace) -> Any:
        device, tests = device_among(trace, init_val), list[Node]()

        def test(value: Any) -> None:
            tests.append(_predicate("while_loop", trace, cond_fun(value), device))

        def step(_: Node, *nodes: Node) -> Nodes:
            new = carry.step(nodes, body_fun, test)
            return [tests[-1], *new]

        def repeat(start: Nodes) -> Nodes:
            count = len(carry.flat.nodes)
            with carry.state.body() as left:
                test(carry.given(start))
            return control.repeat(step, [tests[-1], *start[:count], *carry.state.after(left)])[1:]

        with op_at_caller(trace, device):
            carry = _Carry("while_loop", trace, init_val, device)
            return carry.loop(repeat)

    return in_trace(build)


def _length(sequences: Flat, length: int | None) -> int:
    if strays := [x for x in sequences.kept if x is not Tensor and x is not None]:
        raise DTypeError(f"scan goes over tensors, not over {type_name(strays[0])}.")
    if not all(x.ndim for x in sequences.nodes):
        raise ShapeError("scan goes over the first axis of each tensor in xs, but one of them has no axes.")
    lengths = [x.shape[0] for x in sequences.nodes] + ([] if length is None else [integer("scan", "length", length)])
    if not lengths or lengths[0] < 0:
        raise ArgumentError("scan needs xs, or a length that is not negative.")
    if len(set(lengths)) > 1:
        raise ShapeError(f"scan needs one length, but got {' and '.join(map(str, dict.fromkeys(lengths)))}.")
    return lengths[0]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Calls `carry, y = f(carry, x)` for each `x` along the first axis of `xs`.

    Gives the last carry and the stacked ys. With `unroll`, so many steps are one plan, and with True all of them.
    """
    require_functions("scan", f)
    if not isinstance(unroll, bool) and integer("scan", "unroll", unroll) < 1:
        raise ArgumentError(f"scan: unroll is a bool or at least 1, not {unroll}.")

    def build(trace: Trace) -> tuple[Any, Any]:
        device, items, stacks = device_among(trace, init, xs), list[Flat](), list[Node]()

        def step(nodes: Nodes, rows: Nodes) -> tuple[Nodes, Nodes]:
            def body(value: Any) -> Any:
                pair = f(value, sequences.tree(trace, rows))
                if not (isinstance(pair, tuple | list) and len(pair) == 2):
                    raise ArgumentError("scan needs a function that returns a pair: the carry, and an output or None.")
                items.append(Flat.of(trace, pair[1], device))
                return pair[0]

            return carry.step(nodes, body), items[-1].nodes

        def loop(start: Nodes) -> Nodes:
            together = max(1, count if unroll is True else int(unroll))
            last, stacks[:] = control.scan(step, start, sequences.nodes, count, bool(reverse), together)
            return last

        with op_at_caller(trace, device):
            carry, sequences = _Carry("scan", trace, init, device), Flat.of(trace, xs, device)
            count = _length(sequences, length)
            return carry.loop(loop), items[-1].tree(trace, stacks)

    return in_trace(build)
