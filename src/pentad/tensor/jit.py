"""`jit`: traces a function once for each kind of arguments, and from then on runs it as one plan."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from pentad.compiler import Graph, compile_graph
from pentad.errors import ArgumentError, TraceError
from pentad.graph.node import ancestors
from pentad.lang.captures import Captures
from pentad.runtime.device import Device, chosen_devices
from pentad.runtime.locks import new_lock
from pentad.targets import get_device
from pentad.tensor import eager, streams
from pentad.tensor.handle import Tensor, from_host
from pentad.tensor.mixed import autocast_dtype
from pentad.tensor.trace import Trace, Traced, active, tracing
from pentad.tensor.tree import flatten, unflatten
from pentad.tensor.watch import Contents, Guard, Snapshot, Watched, methods

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_MOST_KEYS, _MOST_TRACES_A_KEY = 256, 8
_PLAIN = frozenset((Tensor, int, float, bool, str, type(None)))
_TENSOR: Any = object()  # Holds a tensor's place among a function's results.


Devices = Sequence[str | Device] | None


@overload
def jit(function: Callable[Parameters, Result], /, *, devices: Devices = None) -> Callable[Parameters, Result]: ...
@overload
def jit(*, devices: Devices = None) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]: ...
def jit(function: Any = None, /, *, devices: Devices = None) -> Any:
    """Compiles `function`, fusing its ops and leaving no Python between its kernels.

    Tensors that it captures, such as a model's parameters, are read afresh at each call, and those that it assigns
    are written back. It is traced again for new shapes, dtypes or devices, for new values of arguments that are
    not tensors, and when a module or optimizer that it uses has changed. Other Python values that it captures are
    fixed at tracing, and its Python side effects happen only then.

    Given `devices`, a cost model shares out among them the ops that no `with pentad.device(...)` block has placed.
    With only `devices`, it is a decorator.
    """
    if devices is not None and not (isinstance(devices, list | tuple) and devices):
        raise ArgumentError(f"jit takes a list of at least one device, not {devices!r}.")
    if function is None and devices:
        return functools.partial(jit, devices=devices)
    if not callable(function):
        raise ArgumentError(f"jit takes a function, not {type(function).__name__}.")
    return _Jitted(function, list(map(get_device, devices or ())))


class _Jitted(Generic[Parameters, Result]):
    def __init__(self, function: Callable[Parameters, Result], devices: Sequence[Device]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._devices = function, devices
        self._traces: dict[Any, list[_Compiled]] = {}
        self._lock = new_lock()  # A call reads state and writes it back as one step.

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Jitted[Parameters, Result]:
        return _Jitted(copy.deepcopy(self._function, memo), self._devices)  # A copied module's method acts on the copy.

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        # A call of a small function is mostly this method, so it has plain loops, and a short way for plain arguments.
        given: Sequence[Any]
        leaves: Sequence[Any]
        if not kwargs and _PLAIN.issuperset(map(type, args)):
            structure, given, leaves = _positional(len(args)), args, args
        else:
            structure = flatten((args, kwargs), given := list[Any]())
            leaves = uploaded(given) if any(map(_is_foreign, given)) else given
        if active.trace:
            return self._inline(structure, leaves)
        described = [structure, autocast_dtype.get(), chosen_devices.get()]
        tensors: list[Tensor] = []
        places: dict[int, int] = {}
        for leaf in leaves:
            if isinstance(leaf, Tensor):
                if (place := places.setdefault(id(leaf), len(tensors))) == len(tensors):
                    tensors.append(leaf)
                # A name for the array would count as a second holder, and make a write to the tensor copy.
                described += place, leaf._settled().form, leaf._data.device.name, leaf._tracked_by_handle
            else:
                described.append(_static(leaf))
        with self._lock:
            for compiled in self._traces.get(key := tuple(described), ()):
                if compiled.suits(tensors):
                    break
            else:
                self._remember(key, compiled := self._trace(structure, leaves, tensors))
            if leaves is not given:
                assigned = {id(tensors[i]) for i in compiled.assigned if i < len(tensors)}
                if any(new is not old and id(new) in assigned for new, old in zip(leaves, given, strict=True)):
                    raise TraceError(
                        "The function writes to an argument that is a NumPy or PyTorch array, of which jit has only "
                        "a copy. Pass a tensor from pentad.asarray."
                    )
            if compiled.draws:
                with streams.lock:
                    return compiled.run(tensors)
            return compiled.run(tensors)

    def _remember(self, key: Any, compiled: _Compiled) -> None:
        if compiled.guard.holds():  # If the function changed a module, it has to run again to do so again.
            if len(self._traces) >= _MOST_KEYS:
                del self._traces[next(iter(self._traces))]
            self._traces[key] = [compiled, *self._traces.get(key, ())][:_MOST_TRACES_A_KEY]

    def _call(self, structure: Any, leaves: Iterator[Any]) -> tuple[Any, list[Any]]:
        """The structure and the leaves of the function's result."""
        args, kwargs = unflatten(structure, leaves)
        given = Contents([*args, *kwargs.values()])
        assert active.trace
        with active.trace.placing(self._devices):
            result = self._function(*args, **kwargs)
        returned = {id(x) for x, _ in Contents([result]).containers}
        if lost := [x for x in given.changed() if id(x) not in returned]:
            raise TraceError(
                f"The function changes a {type(lost[0]).__name__} among its arguments, of which jit has only a copy. "
                "Return it, or write to its tensors: old[...] = new. If the caller need not see the change, copy it."
            )
        results: list[Any] = []
        return flatten(result, results), results

    def _inline(self, structure: Any, leaves: Sequence[Any]) -> Any:
        """Inside another trace, the function's ops join that one's. Its results are new handles there too."""
        shape, results = self._call(structure, iter(leaves))
        return unflatten(shape, (x.__copy__() if isinstance(x, Tensor) else x for x in results))

    def _trace(self, structure: Any, leaves: Sequence[Any], tensors: Sequence[Tensor]) -> _Compiled:
        trace = Trace(compiling=True)
        reached = [Captures([self._function, *leaves], _is_state)]
        with tracing(trace):
            # The function gets stand-ins, since it may also capture an argument, and be given another next time.
            stand_ins = {id(tensor): trace.stand_in(tensor) for tensor in tensors}
            shape, results = self._call(structure, (stand_ins.get(id(leaf), leaf) for leaf in leaves))
            graph = trace.graph([x for x in results if isinstance(x, Tensor)])
        # A module that the function made is followed from here on, in case it was kept.
        trace.watched |= {key: Snapshot(made) for key, made in trace.made.items()}
        reached.append(Captures(methods(trace.watched.values()), _is_state))
        template = [_TENSOR if isinstance(x, Tensor) else x for x in results]
        return _Compiled(trace, len(tensors), graph, (shape, template), reached)


@functools.cache
def _positional(count: int) -> Any:
    return flatten(((None,) * count, {}), [])


def _is_state(x: Any) -> bool:
    return isinstance(x, Tensor | Watched)


def _is_foreign(x: Any) -> bool:
    """Whether it is another library's array. PyTorch's can be hashed, but taken for a constant it would go stale."""
    return not isinstance(x, Tensor | np.generic) and hasattr(type(x), "__array__")


def uploaded(leaves: Sequence[Any]) -> list[Any]:
    """Other libraries' arrays join the tensors beside them on their device."""
    device = next((leaf.device for leaf in leaves if isinstance(leaf, Tensor)), None)
    device = device or (active.trace and active.trace.device) or get_device()
    return [from_host(leaf, None, device) if _is_foreign(leaf) else leaf for leaf in leaves]


def _static(leaf: Any) -> Any:
    """The key of an argument that is no tensor. Its text tells 0.0 from -0.0, and equates NaNs."""
    try:
        return hash(leaf), type(leaf), repr(leaf) if isinstance(leaf, float | complex | np.inexact) else leaf
    except TypeError:
        raise ArgumentError(
            f"A function under jit cannot take a {type(leaf).__name__}. It takes tensors, modules, values that can "
            "be hashed, and tuples, lists and dictionaries of them."
        ) from None


class _Compiled:
    """One trace of a function. Its inputs are the tensors among the arguments, and then those that it captured."""

    def __init__(
        self,
        trace: Trace,
        arguments: int,
        graph: Graph,
        result: tuple[Any, list[Any]],
        reached: Sequence[Captures],
    ) -> None:
        entries = trace.entries()
        self.guard, self._reached, self._result = Guard(trace.watched.values()), list(filter(None, reached)), result
        self._captured = [entry.handle for entry in entries[arguments:]]
        self.draws = streams.is_among(self._captured)
        self._captured_ids = set(map(id, self._captured))
        # Where an argument was also captured, the trace holds only while that argument is the same tensor.
        self._pinned = {i: entry.also for i, entry in enumerate(entries[:arguments]) if entry.also is not None}
        self.assigned = [old for _, old in graph.assigns]
        self._expected = [(x, form, x.device) for x, form in zip(self._captured, graph.forms[arguments:], strict=True)]
        self._executable = compile_graph(graph)
        devices = {graph.home, *graph.choices, *(node.device for node in ancestors(graph.outputs))}
        self._simulated = [(device, device.key) for device in devices if device and device.is_simulated]
        # What the trace held would count as a second holder of the arguments, and make every write copy.
        trace.captured.clear()
        for entry in entries[:arguments]:
            entry.handle._data = Traced(trace, entry.first, entry.handle.device)

    def suits(self, arguments: Sequence[Tensor]) -> bool:
        if not self.guard.holds():
            return False
        for captures in self._reached:
            if not captures.current():
                return False
        for tensor, form, device in self._expected:
            if tensor._data.form != form or tensor._data.device is not device:
                return False
        for device, key in self._simulated:
            if device.key != key:
                return False
        for x in arguments:
            if id(x) in self._captured_ids and (self.assigned or x._tracked_by_handle):
                return False
        return not self._pinned or all(arguments[i] is tensor for i, tensor in self._pinned.items())

    def run(self, arguments: Sequence[Tensor]) -> Any:
        tensors, (shape, template) = [*arguments, *self._captured], self._result
        for i in self._executable.overwritten:
            tensors[i]._make_only_holder()
        arrays = iter(self._executable.run([tensor._settled() for tensor in tensors]))
        for i in self.assigned:
            tensors[i]._data = eager.owned(next(arrays))
        if shape is None and template[0] is _TENSOR:
            return Tensor(next(arrays))
        return unflatten(shape, (Tensor(next(arrays)) if x is _TENSOR else x for x in template))
