"""`grad`, `value_and_grad`, `vjp` and `jvp`, with JAX's signatures."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph.autodiff import or_zeros, pull_back, push_forward
from pentad.graph.elementwise import astype
from pentad.graph.function import Function, staged
from pentad.graph.markers import After
from pentad.graph.node import Node
from pentad.graph.views import full
from pentad.runtime.device import Device
from pentad.tensor import streams
from pentad.tensor.arguments import require_functions
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.marks import call_marked
from pentad.tensor.staging import Flat, State, device_among, in_trace, op_at_caller
from pentad.tensor.tokens import Chains
from pentad.tensor.trace import Trace, Traced
from pentad.tensor.tree import arranged, flatten, outline


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns the value of `fun`, and its gradient by the arguments `argnums`.

    Such an argument is a float tensor, a module, or tuples, lists and dictionaries of them, and its gradient has
    the same structure. A module's is a dictionary by `state_dict` name, with each trainable parameter once. Every
    use of a parameter counts, however `fun` reaches it. With `has_aux`, `fun` returns a pair whose first item is
    differentiated. Assignments that `fun` makes persist.
    """
    if not callable(fun):
        raise ArgumentError(f"grad takes a function, not {type(fun).__name__}.")
    positions = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not all(isinstance(i, int) for i in positions):
        raise ArgumentError(f"argnums is an integer or a sequence of them, not {argnums!r}.")

    @functools.wraps(fun, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        return _with_rules(lambda trace: _differentiate(trace, fun, argnums, has_aux, args, kwargs))

    return differentiated


def grad(fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like `value_and_grad` without the value. With `has_aux`, it returns the gradient and the second item."""
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def _differentiate(
    trace: Trace,
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    args: Sequence[Any],
    kwargs: Any,
) -> tuple[Any, Any]:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= i < len(args) for i in positions):
        raise ArgumentError(f"argnums is {argnums}, but the function was given {len(args)} positional arguments.")
    if len({i % len(args) for i in positions}) < len(positions):
        raise ArgumentError(f"argnums is {argnums}, which names one argument twice.")
    tokens = Chains(trace)
    value, marked = call_marked(trace, fun, positions, args, kwargs)
    output = trace.read(loss := _loss(_main(value, has_aux)))
    marks = Flat.of(trace, marked[0] if isinstance(argnums, int) else marked, loss.device)
    chains = tokens.found()
    with output.context():
        seeds = [(output, full((), 1, output.dtype)), *((chain.last, chain.last) for chain in chains)]
        inputs = [*marks.nodes, *(chain.first for chain in chains)]
        found = or_zeros(pull_back(seeds, inputs), inputs)
    for chain, node in zip(chains, found[len(marks.nodes) :], strict=True):
        trace.write(chain.token, node)
    return value, marks.tree(trace, found)


def _with_rules(build: Callable[[Trace], Any]) -> Any:
    """`in_trace`, keeping the `custom_vjp` rules until the outermost derivative is built. A rule may take one too."""

    def kept(trace: Trace) -> Any:
        trace.derivatives += 1
        try:
            return build(trace)
        finally:
            trace.derivatives -= 1
            if not trace.derivatives:
                trace.rules.clear()

    return in_trace(kept)


def _main(value: Any, has_aux: bool) -> Any:
    if has_aux and not (isinstance(value, tuple | list) and len(value) == 2):
        raise ArgumentError("With has_aux, the function must return a pair: what is differentiated, and anything else.")
    return value[0] if has_aux else value


def _loss(loss: Any) -> Tensor:
    if not isinstance(loss, Tensor) or not loss.dtype.is_float:
        what = loss.dtype if isinstance(loss, Tensor) else type(loss).__name__
        hint = " To return more than the loss, pass has_aux=True." * isinstance(loss, tuple)
        raise DTypeError(f"grad needs a function that returns a float tensor, not {what}.{hint}")
    if loss.shape:
        raise ShapeError(f"grad needs a function that returns one number, not the shape {loss.shape}. Sum it.")
    return loss


def _fitted(trace: Trace, like: Flat, tree: Any, what: str, of: str) -> list[Node]:
    """A node of `tree` for each of `like`, in its dtype."""
    leaves = arranged(like.structure, tree)
    if leaves is None:
        found = outline(flatten(tree, []))
        raise ArgumentError(f"{what} must have the structure of {of}, {outline(like.structure)}, and not {found}.")
    nodes = []
    given = [(x, device) for x, device, kept in zip(leaves, like.leaves, like.kept, strict=True) if kept is Tensor]
    for (leaf, device), x in zip(given, like.nodes, strict=True):
        if leaf is None or not x.dtype.part.is_float:
            nodes.append(full(x.shape, 0, x.dtype))
            continue
        flat = Flat.of(trace, leaf, device)
        if flat.structure is not None or not flat.nodes:
            raise DTypeError(f"{what} must have a tensor where {of} have one, not {type_name(leaf)}.")
        if flat.nodes[0].shape != x.shape:
            raise ShapeError(f"{what} must have the shapes of {of}: {flat.nodes[0].shape} is not {x.shape}.")
        nodes.append(astype(flat.nodes[0] if flat.numbers[0] is None else leaf, x.dtype))
    return nodes


def jvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fun(*primals)`, and how fast it changes while the primals change at the rates `tangents`: forward mode.

    A tangent has the structure of a gradient. With `has_aux`, the second item of the function's result comes third.
    """
    require_functions("jvp", fun)
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise ArgumentError("jvp takes its primals and its tangents as two tuples, such as (x,) and (v,).")

    def build(trace: Trace) -> Any:
        tokens = Chains(trace)
        value, marked = call_marked(trace, fun, range(len(primals)), primals, {})
        chains = tokens.found()
        with op_at_caller(trace, device := device_among(trace, marked)):
            marks, outputs = Flat.of(trace, marked, device), Flat.of(trace, _main(value, has_aux), device)
            given = _fitted(trace, marks, tangents, "jvp: the tangents", "the primals")
            rates = dict(zip(marks.nodes, given, strict=True)) | {chain.first: chain.last for chain in chains}
            ends = [*outputs.nodes, *(chain.last for chain in chains)]
            found = or_zeros(push_forward(ends, rates), ends)
        for chain, node in zip(chains, found[len(outputs.nodes) :], strict=True):
            trace.write(chain.token, node)
        pushed = outputs.tree(trace, found)
        return (value[0], pushed, value[1]) if has_aux else (value, pushed)

    return _with_rules(build)


def _staged_pullback(
    trace: Trace, device: Device, outputs: Sequence[Node], marks: Sequence[Node]
) -> tuple[Function, list[Node], list[Tensor]]:
    """The backward pass, the older nodes that it reads, and the tensors that its rules assign.

    It takes the seeds, those tensors and those nodes. It gives the gradients, and the tensors' new values.
    """
    unspent, assigned = [rule for rule in trace.rules if not rule.is_spent], list[Tensor]()

    def pull(*given: Node) -> list[Node]:
        with (state := State(trace, device)).body() as left:
            for tensor, node in zip(assigned, given[len(outputs) :], strict=True):
                trace.write(tensor, node)
            found = or_zeros(pull_back(list(zip(outputs, given, strict=False)), marks), marks)
        if effects := left.get(trace.identity(state.token)):  # A rule's kernel may assert.
            found = [After()(x, effects) for x in found]
        assigned[:] = [x for x in state.tensors.values() if x is not state.token]
        return [*found, *(left[trace.identity(x)] for x in assigned)]

    while True:
        count = len(assigned)
        function, read = staged(pull, [*outputs, *map(trace.read, assigned)])
        if len(assigned) == count:
            return function, read, assigned
        for rule in unspent:
            rule.is_spent = False


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and a function from a gradient of that to a tuple with the gradient of each primal.

    With `has_aux`, the second item of the function's result comes third.
    """
    require_functions("vjp", fun)

    def build(trace: Trace) -> Any:
        tokens = Chains(trace)
        value, marked = call_marked(trace, fun, range(len(primals)), primals, {})
        device, chains = device_among(trace, marked), tokens.found()
        marks, outputs = Flat.of(trace, marked, device), Flat.of(trace, _main(value, has_aux), device)

        # As a graph of its own, it can be called any number of times, and under any other transformation.
        ends, starts = [*outputs.nodes, *(c.last for c in chains)], [*marks.nodes, *(c.first for c in chains)]
        function, read, assigned = _staged_pullback(trace, device, ends, starts)
        assigned = [*(chain.token for chain in chains), *assigned]  # A token is its own seed, and takes its gradient.
        saved = [Tensor(Traced(trace, x, x.device or device)) for x in read]
        # Their nodes would keep every value of the forward pass alive.
        count = len(outputs.nodes)
        outputs, marks = outputs._replace(nodes=list(function.parameters[:count])), marks._replace(nodes=[])

        def pullback(gradient: Any) -> Any:
            def call(trace: Trace) -> Any:
                for tensor in assigned:  # A rule may draw random numbers.
                    streams.reserve(trace, tensor)
                with op_at_caller(trace, device):
                    seeds = _fitted(trace, outputs, gradient, "vjp: the gradient", "the results")
                    found = function(*seeds, *map(trace.read, [*assigned, *saved]))
                    for tensor, node in zip(assigned, found[len(found) - len(assigned) :], strict=True):
                        trace.write(tensor, node)
                    return marks.tree(trace, found)

            return in_trace(call)

        return value, pullback, saved

    value, pullback, _ = _with_rules(build)
    return (value[0], pullback, value[1]) if has_aux else (value, pullback)
