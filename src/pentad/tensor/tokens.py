"""Tokens, which keep effects in the order of the program.

A token is a tensor that every effect reads and assigns, as every draw does the random state. So `jit`, branches and
loops carry it along, and nothing is pruned. Derivatives carry it too: the effects of a backward pass are chained by
the token's gradient, in reverse. That is how a `send`, whose result no loss uses, still gets to receive a gradient.
"""

from typing import NamedTuple

from pentad.graph.node import Node
from pentad.runtime.device import Device
from pentad.tensor.creation import zeros
from pentad.tensor.handle import Tensor
from pentad.tensor.trace import Trace, tracing

_tokens: dict[Device, Tensor] = {}


def token_of(device: Device) -> Tensor:
    if device not in _tokens:
        with tracing(None):
            _tokens[device] = zeros((), device=device)
    return _tokens[device]


class Chain(NamedTuple):
    """A token, before and after a function that has effects."""

    token: Tensor
    first: Node
    last: Node


class Chains:
    """Made before a function is traced, it finds the tokens that the function has used."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._before = {x: entry.latest for x in _tokens.values() if (entry := trace.captured.get(id(x)))}

    def found(self) -> list[Chain]:
        entries = {x: entry for x in _tokens.values() if (entry := self._trace.captured.get(id(x)))}
        chains = (Chain(x, self._before.get(x, entry.first), entry.latest) for x, entry in entries.items())
        return [chain for chain in chains if chain.last is not chain.first]
