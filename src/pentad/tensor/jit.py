"""`jit`: traces a function once for each kind of arguments, and from then on runs it as one plan."""

from __future__ import annotations

import functools
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from pentad.compiler import Executable
from pentad.errors import ArgumentError
from pentad.graph.node import Node
from pentad.lang.captures import Captures
from pentad.targets import get_device
from pentad.tensor.handle import Tensor, from_host
from pentad.tensor.trace import Trace, Traced, active, tracing
from pentad.tensor.tree import flatten, unflatten
from pentad.tensor.watch import Guard, Watched

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_MOST_KEYS, _MOST_TRACES_A_KEY = 256, 8
_TENSOR: Any = object()  # Holds a tensor's place among a function's results.


def jit(function: Callable[Parameters, Result], /) -> Callable[Parameters, Result]:
    """Compiles `function`, fusing its ops and leaving no Python between its kernels.

    Tensors that it captures, such as a model's parameters, are read afresh at each call, and those that it assigns
    are written back. It is traced again for new shapes, dtypes or devices, for new values of arguments that are
    not tensors, and when a module or optimizer that it uses has changed. Other Python values that it captures are
    fixed at tracing, and its Python side effects happen only then.
    """
    if not callable(function):
        raise ArgumentError(f"jit takes a function, not {type(function).__name__}.")
    return _Jitted(function)


class _Jitted(Generic[Parameters, Result]):
    def __init__(self, function: Callable[Parameters, Result]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._traces: dict[Any, list[_Compiled]] = {}
        self._lock = threading.RLock()  # A call reads state and writes it back as one step.

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if active.trace:
            return self._function(*args, **kwargs)
        leaves: list[Any] = []
        structure = flatten((args, kwargs), leaves)
        if any(isinstance(leaf, np.ndarray) for leaf in leaves):
            device = next((leaf.device for leaf in leaves if isinstance(leaf, Tensor)), None) or get_device()
            leaves = [from_host(leaf, None, device) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        tensors = list({id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}.values())
        places = {id(tensor): i for i, tensor in enumerate(tensors)}
        key = (structure, *[_describe(leaf, places) for leaf in leaves])
        with self._lock:
            traces = self._traces.get(key, [])
            compiled = next((trace for trace in traces if trace.suits(tensors)), None)
            if compiled is None:
                compiled = self._trace(structure, leaves, tensors)
                if compiled.guard.holds():  # If the function changed a module, it has to run again to do so again.
                    if len(self._traces) >= _MOST_KEYS:
                        del self._traces[next(iter(self._traces))]
                    self._traces[key] = [compiled, *traces][:_MOST_TRACES_A_KEY]
            return compiled.run(tensors)

    def _trace(self, structure: Any, leaves: Sequence[Any], tensors: Sequence[Tensor]) -> _Compiled:
        trace = Trace(compiling=True)
        reached = Captures([self._function, *leaves], lambda x: isinstance(x, Tensor | Watched))
        with tracing(trace):
            # The function gets stand-ins, since it may also capture an argument, and be given another next time.
            stand_ins = {id(tensor): trace.stand_in(tensor) for tensor in tensors}
            args, kwargs = unflatten(structure, (stand_ins.get(id(leaf), leaf) for leaf in leaves))
            results: list[Any] = []
            shape = flatten(self._function(*args, **kwargs), results)
            outputs = [trace.read(x) for x in results if isinstance(x, Tensor)]
        template = [_TENSOR if isinstance(x, Tensor) else x for x in results]
        return _Compiled(trace, len(tensors), outputs, (shape, template), reached)


def _describe(leaf: Any, places: dict[int, int]) -> Any:
    if isinstance(leaf, Tensor):
        array = leaf._settled()
        return places[id(leaf)], array.form, array.device.name
    try:
        return hash(leaf), type(leaf), repr(leaf) if isinstance(leaf, float) else leaf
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
        outputs: list[Node],
        result: tuple[Any, list[Any]],
        reached: Captures,
    ) -> None:
        entries = list({id(entry): entry for entry in trace.captured.values()}.values())
        self.guard, self._reached, self._result = Guard(trace.watched.values()), reached, result
        self._captured = [entry.handle for entry in entries[arguments:]]
        self._captured_ids = set(map(id, self._captured))
        # Where an argument was also captured, the trace holds only while that argument is the same tensor.
        self._pinned = {i: entry.also for i, entry in enumerate(entries[:arguments]) if entry.also is not None}
        self._assigned = [i for i, entry in enumerate(entries) if entry.latest is not entry.first]
        forms = [entry.handle._settled().form for entry in entries]
        self._forms, self._device = forms[arguments:], trace.device or get_device()
        self._executable = Executable(
            self._device,
            [entry.first for entry in entries],
            forms,
            [*(entries[i].latest for i in self._assigned), *outputs],
            list(enumerate(self._assigned)),
        )
        # What the trace held would count as a second holder of the arguments, and make every write copy.
        trace.captured.clear()
        for entry in entries[:arguments]:
            entry.handle._data = Traced(trace, entry.first, self._device)

    def suits(self, arguments: Sequence[Tensor]) -> bool:
        return (
            self.guard.holds()
            and self._reached.current()
            and [tensor._data.form for tensor in self._captured] == self._forms
            and all(tensor._data.device is self._device for tensor in self._captured)
            and all(arguments[i] is tensor for i, tensor in self._pinned.items())
            and not (self._assigned and self._captured_ids.intersection(map(id, arguments)))
        )

    def run(self, arguments: Sequence[Tensor]) -> Any:
        tensors = [*arguments, *self._captured]
        for i in self._executable.overwritten:
            tensors[i]._make_only_holder()
        arrays = iter(self._executable.run([tensor._settled() for tensor in tensors]))
        for i in self._assigned:
            tensors[i]._data = next(arrays)
        shape, template = self._result
        return unflatten(shape, (Tensor(next(arrays)) if x is _TENSOR else x for x in template))
