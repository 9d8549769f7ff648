"""Traces a model at given sizes, into a function of its inputs whose ops are those that ONNX can be given."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from pentad.compiler.prune import prune
from pentad.errors import ArgumentError, TraceError
from pentad.graph.activations import Gelu
from pentad.graph.attention import Attention, FusedAttention
from pentad.graph.elementwise import RowMajorCopy, Where
from pentad.graph.function import Function, Nested, Parameter, substitute
from pentad.graph.markers import After, Move
from pentad.graph.neural import LogSoftmax, Softmax
from pentad.graph.node import Composite, Node, Op, Result, ancestors, op
from pentad.graph.normalization import Standardize
from pentad.graph.ordering import Product, RunningProduct
from pentad.graph.parts import Part
from pentad.graph.random import Threefry
from pentad.graph.reductions import ArgExtreme
from pentad.graph.sources import scalar
from pentad.graph.views import Concat, Permute, permute_dims
from pentad.ir.types import DType, Shape
from pentad.nn import Module
from pentad.tensor.handle import Tensor
from pentad.tensor.jit import uploaded
from pentad.tensor.trace import Trace, Traced, tracing
from pentad.tensor.tree import flatten, leaves_of, unflatten

# The other named ops give way to their definitions.
_KEPT = (ArgExtreme, Attention, Concat, Gelu, LogSoftmax, Product, RunningProduct, Softmax, Standardize)


@op
class Weight(Op):
    """A tensor that the model captures."""

    name: str
    shape: Shape
    dtype: DType

    def infer(self) -> Result:
        return self.shape, self.dtype


class Tracer:
    def __init__(self, model: Callable[..., Any], example: Any) -> None:
        args = tuple(example) if isinstance(example, tuple | list) else (example,)
        pair = (args[:-1], args[-1]) if args and isinstance(args[-1], dict) else (args, {})
        self._model, self._structure = model, flatten(pair, leaves := list[Any]())
        self._leaves = uploaded(leaves)
        self.inputs = [x for x in self._leaves if isinstance(x, Tensor)]
        self.weights: dict[str, Tensor] = {}
        self._names: dict[int | tuple[Any, ...], str] = {}  # By a tensor's identity, or else by its elements.
        if isinstance(model, Module):
            self._name_weights(model)

    def __call__(self, shapes: Sequence[Shape]) -> Function:
        trace = Trace(compiling=True)
        parameters = [Parameter(shape, x.dtype)() for shape, x in zip(shapes, self.inputs, strict=True)]
        stand_ins = (
            Tensor(Traced(trace, node, trace.use(x.device))) for node, x in zip(parameters, self.inputs, strict=True)
        )
        args, kwargs = unflatten(
            self._structure, (next(stand_ins) if isinstance(x, Tensor) else x for x in self._leaves)
        )
        with tracing(trace), trace.placing(()):
            returned = [x for x in leaves_of(self._model(*args, **kwargs)) if x is not None]
            strays = [type(x).__name__ for x in returned if not isinstance(x, Tensor)] if returned else ["nothing"]
            if strays:
                raise ArgumentError(f"To be exported, a model returns tensors or collections of them, not {strays[0]}.")
            results = list(map(trace.read, returned))
        if not isinstance(self._model, Module):
            used = [each.watched for each in trace.watched.values() if isinstance(each.watched, Module)]
            for module in sorted(used, key=lambda x: -len(list(x.modules()))):  # The outermost gives the full names.
                self._name_weights(module)
        self._refuse_state(trace, results)
        new = {x: x for x in parameters} | {entry.first: self._captured(entry.handle) for entry in trace.entries()}
        trace.captured.clear()
        return _simplified(Function(parameters, substitute(results, new)))

    def _name_weights(self, module: Module) -> None:
        for name, tensor in module._saved().items():
            if id(tensor) not in self._names:
                self._names[id(tensor)] = self._kept(name, tensor)

    def _kept(self, name: str, tensor: Tensor) -> str:
        name = f"{name}_{len(self.weights)}" if name in self.weights else name
        self.weights[name] = tensor
        return name

    def _captured(self, tensor: Tensor) -> Node:
        """An array that the model makes on the host is a new tensor in each trace, so it is known by its elements."""
        if id(tensor) not in self._names:
            if not tensor.ndim:
                return scalar(tensor.item(), tensor.dtype)
            key = tensor.shape, tensor.dtype, hashlib.sha256(tensor.numpy().tobytes()).digest()
            if key not in self._names:
                self._names[key] = self._names[id(tensor)] = self._kept("tensor", tensor)
            return Weight(self._names[key], tensor.shape, tensor.dtype)()
        return Weight(self._names[id(tensor)], tensor.shape, tensor.dtype)()

    def _refuse_state(self, trace: Trace, results: Sequence[Node]) -> None:
        advice = "which an ONNX model cannot do. If it is in training mode, call eval() first."
        if drawn := [node for node in ancestors(results) if isinstance(node.op, Threefry)]:
            raise TraceError(f"The model draws random numbers from Pentad's state, {advice}{line_of(drawn[0])}")
        for entry in trace.assigned():
            name = self._names.get(id(entry.handle), "a tensor that outlives the call")
            raise TraceError(f"The model assigns {name}, {advice}{line_of(entry.latest)}")


def line_of(node: Node) -> str:
    return f"\n  {node.location}" if node.location else ""


def _simplified(function: Function) -> Function:
    results, changed = list(function.results), True
    while changed:  # A definition may hold further named ops.
        results, changed = prune(results, set(function.parameters)), False
        new: dict[Node, Node] = {}
        for node in ancestors(results):
            inputs = [new[x] for x in node.inputs]
            with node.context():
                simpler = _simpler(node, inputs)
            changed |= isinstance(node.op, Composite) and simpler is not None
            new[node] = simpler or (node.with_inputs(inputs) if inputs else node)
        results = [new[node] for node in results]
    return Function(function.parameters, results)


def _simpler(node: Node, inputs: list[Node]) -> Node | None:
    match node.op, [x.op for x in inputs[:1]]:
        case ((After() | Move() | RowMajorCopy()), _):
            return inputs[0]
        case Where(), _ if inputs[1] is inputs[2]:  # The two differed only in their gradients.
            return inputs[1]
        case Permute(order), [Permute(inner)]:
            return permute_dims(inputs[0].inputs[0], tuple(inner[axis] for axis in order))
        case Part(position), [FusedAttention(definition, heads_inside=False)] if position == len(inputs[0].inputs):
            return Node(definition, inputs[0].inputs, node.shape, node.dtype)
        case Nested() as nested, _:
            return node.with_inputs(inputs, nested.map(_simplified))
        case Composite() as named, _ if not isinstance(named, _KEPT):
            return named.define(*inputs)
    return None
