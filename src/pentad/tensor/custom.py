"""`custom_vjp`, with JAX's signature: a function whose derivative the user gives, as a kernel's must be."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import ref

from pentad.errors import ArgumentError, ShapeError, TraceError
from pentad.graph.autodiff import or_zeros
from pentad.graph.control import Custom
from pentad.graph.custom import Attach, Rule, Unlisted
from pentad.graph.elementwise import astype
from pentad.graph.function import staged
from pentad.graph.node import Node, ancestors
from pentad.graph.parts import Gathered, results_of
from pentad.graph.views import Alias, stops_gradient, zeros_like
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.trace import Trace, Traced, active
from pentad.tensor.tree import flatten, map_leaves, unflatten


class custom_vjp:
    """Gives a function a derivative of your own. `grad` then uses `defvjp`'s functions, and never looks inside."""

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        if not callable(fun):
            raise ArgumentError(f"custom_vjp takes a function, not {type(fun).__name__}.")
        if not (isinstance(nondiff_argnums, Sequence) and all(type(i) is int and i >= 0 for i in nondiff_argnums)):
            raise ArgumentError(f"nondiff_argnums is a sequence of positions from 0, not {nondiff_argnums!r}.")
        functools.update_wrapper(self, fun, updated=())
        self._function, self._fixed = fun, sorted(set(nondiff_argnums))
        self._name = getattr(fun, "__name__", type(fun).__name__)
        self._pair: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns (result, saved). `bwd(*nondiff_args, saved, gradient)` returns a tuple, with the
        gradient of each other argument, or None for zero.
        """
        if not (callable(fwd) and callable(bwd)):
            raise ArgumentError("defvjp takes two functions: the forward one, and the backward one.")
        self._pair = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trace = active.trace
        if trace is None or not trace.differentiating:
            return self._function(*args, **kwargs)
        if self._pair is None:
            raise TraceError(f"{self._name} has no derivative yet. Give it one with .defvjp(forward, backward).")
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs or max(self._fixed, default=-1) >= len(bound.args):
            raise ArgumentError(f"{self._name} needs positional parameters, and one for each of nondiff_argnums.")
        return _Application(trace, self._name, self._fixed, bound.args).forward(*self._pair)


class _Application:
    """One call under `grad`. Calling it runs the backward function."""

    is_spent = False

    def __init__(self, trace: Trace, name: str, fixed: list[int], args: tuple[Any, ...]) -> None:
        self._trace, self._name, self._first = trace, name, Node.next_serial()
        self._fixed = [_snapshot(args[i]) for i in fixed]
        self._marks: dict[int, tuple[Tensor, Node]] = {}  # By the id of the handle that the function is given.
        self._args = [x if i in fixed else _map_tensors(self._stand_in, x) for i, x in enumerate(args)]
        self._varying = [x for i, x in enumerate(self._args) if i not in fixed]

    def _tensor(self, node: Node, like: Tensor) -> Tensor:
        return Tensor(Traced(self._trace, node, like.device))

    def _stand_in(self, x: Tensor) -> Tensor:
        handle = self._tensor(mark := Alias()(self._trace.read(x)), x)
        self._marks[id(handle)] = handle, mark
        return handle

    @contextmanager
    def _outside(self) -> Iterator[None]:
        """Only a `grad` further out looks inside the user's two functions."""
        self._trace.differentiating -= 1
        try:
            yield
        finally:
            self._trace.differentiating += 1

    def forward(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> Any:
        trace = self._trace
        with self._outside():
            pair = fwd(*self._args)
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise ArgumentError(f"The forward function of {self._name} must return a pair: (result, saved).")
        if any(trace.read(handle) is not mark for handle, mark in self._marks.values()):
            raise TraceError(f"Under grad, {self._name} cannot write to its arguments. Write to pentad.asarray(x).")
        self._bwd, self._saved = bwd, _snapshot(pair[1])
        self._structure = flatten(pair[0], leaves := list[Any]())
        self._leaves = leaves
        self._results = [trace.read(x) if isinstance(x, Tensor) else None for x in leaves]
        marks = [mark for _, mark in self._marks.values()]
        self._unlisted = [Unlisted(name=self._name)(x) for x in self._also_read(set(marks))]
        attach = self._as_graph if trace.stages else self._as_python
        attached = iter(attach(list(filter(None, self._results)), [*marks, *self._unlisted]))
        return unflatten(
            self._structure, (self._tensor(next(attached), x) if isinstance(x, Tensor) else x for x in leaves)
        )

    def _as_python(self, results: list[Node], operands: list[Node]) -> list[Node]:
        """The backward function runs when a gradient arrives, so outside `jit` it may look at its values."""
        self._trace.rules.append(self)
        rule = Rule(ref(self))(*operands)
        return [Attach(position=i)(node, rule) for i, node in enumerate(results)]

    def _as_graph(self, results: list[Node], operands: list[Node]) -> list[Node]:
        with self._outside():
            rule, read = staged(lambda *given: or_zeros(self(Gathered(enumerate(given))), operands), results)
        return results_of(Custom(rule, len(results)), *results, *operands, *read)

    def _also_read(self, marks: set[Node]) -> list[Node]:
        """The nodes from before the call on which its results depend, other than through its arguments."""

        def ends(node: Node) -> bool:
            return node in marks or node.serial < self._first or stops_gradient(node)

        return [node for node in ancestors(filter(None, self._results), ends) if node.serial < self._first]

    def __call__(self, gathered: Gathered) -> list[Node | None]:
        self.is_spent = True
        results = list(filter(None, self._results))
        seeds = iter(or_zeros(map(gathered.get, range(len(results))), results))
        given = (self._tensor(next(seeds), x) if isinstance(x, Tensor) else None for x in self._leaves)
        found = self._bwd(*self._fixed, _snapshot(self._saved), unflatten(self._structure, given))
        if not isinstance(found, tuple | list) or len(found) != len(self._varying):
            what = f"{len(found)} items" if isinstance(found, tuple | list) else f"a {type_name(found)}"
            raise ArgumentError(
                f"The backward function of {self._name} must return a tuple with a gradient for each of "
                f"{len(self._varying)} arguments, not {what}."
            )
        shares: dict[int, Node] = {}
        self._match(self._varying, found, shares)
        return [*map(shares.get, self._marks), *map(zeros_like, self._unlisted)]

    def _match(self, argument: Any, gradient: Any, shares: dict[int, Node]) -> None:
        wrong = f"The backward function of {self._name} gives"
        if gradient is None:
            return
        if isinstance(argument, tuple | list | dict):
            keys = list(argument) if isinstance(argument, dict) else range(len(argument))
            fits = isinstance(gradient, dict if isinstance(argument, dict) else tuple | list)
            if not (fits and len(gradient) == len(keys) and (isinstance(keys, range) or set(keys) == set(gradient))):
                raise ArgumentError(f"{wrong} a gradient whose structure is not that of its argument.")
            for key in keys:
                self._match(argument[key], gradient[key], shares)
        elif isinstance(argument, Tensor) and argument.dtype.part.is_float:
            if not isinstance(gradient, Tensor):
                raise ArgumentError(f"{wrong} a {type_name(gradient)} as the gradient of a tensor.")
            if gradient.shape != argument.shape:
                raise ShapeError(f"{wrong} a gradient of shape {gradient.shape} for an argument of {argument.shape}.")
            shares[id(argument)] = astype(self._trace.read(gradient), argument.dtype)


def _map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    return map_leaves(lambda x: function(x) if isinstance(x, Tensor) else x, tree)


def _snapshot(tree: Any) -> Any:
    """New handles, which later assignments to the old ones leave alone."""
    return _map_tensors(Tensor.__copy__, tree)
