"""RNN, GRU and LSTM. The inputs of all steps are multiplied by their weights at once, and `scan` does the rest."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pentad as pt
from pentad.errors import ModelError, ShapeError
from pentad.nn import functional as F
from pentad.nn.activations import chunks
from pentad.onnx.graph import Node
from pentad.onnx.ops.activations import CURVES
from pentad.onnx.ops.arithmetic import cast, widened
from pentad.onnx.registry import choice, op
from pentad.tensor.handle import Tensor

Curve = Callable[[Tensor], Tensor]

# Each with its default alpha and beta, as far as it takes them.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "tanh": (pt.tanh,),
    "affine": (lambda x, alpha, beta: alpha * x + beta, 1.0, 0.0),
    "scaledtanh": (lambda x, alpha, beta: alpha * pt.tanh(beta * x), 1.0, 1.0),
    **{name.lower(): (CURVES[name],) for name in ("Relu", "Sigmoid", "Softsign", "Softplus")},
    "leakyrelu": (CURVES["LeakyRelu"], 0.01),
    "thresholdedrelu": (CURVES["ThresholdedRelu"], 1.0),
    "hardsigmoid": (CURVES["HardSigmoid"], 0.2, 0.5),
    "elu": (CURVES["Elu"], 1.0),
}


class _Cell(NamedTuple):
    """What a step in one direction needs, besides its input's product and the state."""

    node: Node
    weights: Tensor
    bias: Tensor
    peepholes: Tensor | None
    curves: Sequence[Curve]

    def gate(self, which: int, x: Tensor) -> Tensor:
        limit = self.node.get("clip")
        return self.curves[which](x if limit is None else pt.clip(x, -limit, limit))


def _plain(cell: _Cell, given: Tensor, h: Tensor) -> list[Tensor]:
    return [cell.gate(0, given + F.linear(h, cell.weights, cell.bias))]


def _gated(cell: _Cell, given: Tensor, h: Tensor) -> list[Tensor]:
    (keep, reset, new), cut = chunks(given, 3), 2 * h.shape[-1]
    if cell.node["linear_before_reset"]:
        old_keep, old_reset, old = chunks(F.linear(h, cell.weights, cell.bias), 3)
        old = cell.gate(0, reset + old_reset) * old
    else:
        old_keep, old_reset = chunks(F.linear(h, cell.weights[:cut], cell.bias[:cut]), 2)
        old = F.linear(cell.gate(0, reset + old_reset) * h, cell.weights[cut:], cell.bias[cut:])
    kept = cell.gate(0, keep + old_keep)
    return [(1 - kept) * cell.gate(1, new + old) + kept * h]


def _long_short_term(cell: _Cell, given: Tensor, h: Tensor, memory: Tensor) -> list[Tensor]:
    *gates, candidate = chunks(given + F.linear(h, cell.weights, cell.bias), 4)

    def opened(i: int, seen: Tensor) -> Tensor:
        return cell.gate(0, gates[i] if cell.peepholes is None else gates[i] + chunks(cell.peepholes, 3)[i] * seen)

    admit = opened(0, memory)
    memory = (1 - admit if cell.node["input_forget"] else opened(2, memory)) * memory + admit * cell.gate(1, candidate)
    return [opened(1, memory) * cell.curves[2](memory), memory]


_KINDS: dict[str, tuple[Callable[..., list[Tensor]], int, list[str]]] = {
    "RNN": (_plain, 1, ["Tanh"]),
    "GRU": (_gated, 3, ["Sigmoid", "Tanh"]),
    "LSTM": (_long_short_term, 4, ["Sigmoid", "Tanh", "Tanh"]),
}


def _curves(node: Node, names: Sequence[str]) -> list[Curve]:
    """The alphas and betas go, in order, to the activations that take them."""
    settings = [iter(node.get(f"activation_{which}", ())) for which in ("alpha", "beta")]

    def curve(name: str) -> Curve:
        if name.lower() not in _ACTIVATIONS:
            raise ModelError(f"The activation {name!r} is not supported.")
        function, *defaults = _ACTIVATIONS[name.lower()]
        values = list(map(next, settings, defaults))
        return lambda x: function(x, *values)

    return list(map(curve, names))


def _run(cell: _Cell, products: Tensor, state: list[Tensor], lengths: Tensor | None, reverse: bool) -> Any:
    def step(state: list[Tensor], inputs: Any) -> Any:
        given, time = inputs
        new = _KINDS[cell.node.op][0](cell, given, *state)
        if lengths is None:
            return new, new[0]
        running = (time < lengths)[:, None]
        return [pt.where(running, *pair) for pair in zip(new, state, strict=True)], pt.where(running, new[0], 0)

    return pt.scan(step, state, (products, pt.arange(products.shape[0])), reverse=reverse)


@op(*_KINDS)
def recur(node: Node, x: Tensor, *more: Tensor | None) -> tuple[Tensor, ...]:
    given: list[Any] = [y if y is None else widened(y) for y in more]
    of_input, of_state, biases, lengths, *initial, peepholes = given + [None] * (7 - len(given))
    _, gates, usual = _KINDS[node.op]
    directions = choice(node, "direction", {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    count, width, batch_first = len(directions), of_state.shape[-1], bool(node.get("layout"))
    if x.ndim != 3 or (of_input.shape, of_state.shape) != tuple((count, gates * width, n) for n in (x.shape[2], width)):
        raise ShapeError(
            f"Weights of shapes {of_input.shape} and {of_state.shape} do not fit {x.shape} in {count} direction(s)."
        )
    if len(curves := _curves(node, node.get("activations") or usual * count)) < len(usual) * count:
        raise ModelError(f"It needs {len(usual) * count} activations, not {len(curves)}.")
    steps = widened(pt.moveaxis(x, 1, 0) if batch_first else x)
    shape = (count, steps.shape[1], width)
    biases = pt.zeros((count, 2 * gates * width), dtype=steps.dtype) if biases is None else biases
    initial = [
        pt.zeros(shape, dtype=steps.dtype) if y is None else pt.moveaxis(y, int(batch_first), 0)
        for y in initial[: 1 + (node.op == "LSTM")]
    ]
    if any(y.shape != shape for y in initial) or (lengths is not None and lengths.shape != shape[1:2]):
        raise ShapeError(f"Its first states and its lengths must be for {shape[1]} sequences and {width} units.")
    runs = []
    for i, reverse in enumerate(directions):
        input_bias, state_bias = chunks(biases[i], 2)
        own_peepholes = None if peepholes is None else peepholes[i]
        cell = _Cell(node, of_state[i], state_bias, own_peepholes, curves[i * len(usual) :])
        runs.append(_run(cell, F.linear(steps, of_input[i], input_bias), [y[i] for y in initial], lengths, reverse))
    states, outputs = zip(*runs, strict=True)
    y, last = pt.stack(outputs, axis=1), [pt.stack(each, axis=int(batch_first)) for each in zip(*states, strict=True)]
    return tuple(cast(each, x.dtype) for each in (pt.moveaxis(y, 2, 0) if batch_first else y, *last))
