"""The state behind `pentad.random`: for each device, a seed and the count of the numbers drawn.

Both are tensors, so `jit` reads and advances them. The ranks of a mesh draw the same numbers from this common stream.
What must differ among them, or what only some draw, comes from a second stream, whose seed is salted by the rank.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

from pentad.graph.random import branched
from pentad.ir.types import uint64
from pentad.runtime.device import Device
from pentad.runtime.locks import new_lock
from pentad.tensor.creation import asarray
from pentad.tensor.handle import Tensor, apply, rebind
from pentad.tensor.trace import Trace, Traced, active, tracing

_OWN = "/dropout"  # After a device's name, that of its second stream. Checkpoints hold it.
# Ranks that must drop the same values may have drawn masks of different sizes before, so every draw counts the same.
# The multiples of this golden section of 2**64 stay far apart, however often they wrap around.
_OWN_STRIDE = 0x61C8864680B583EB
_RESERVED = 0x6A09E667F3BCC909  # So do those of this one, which comes from the root of 2.

lock = new_lock()  # Held from reading a count to advancing it, or two threads could draw the same numbers.
_first_seed = [secrets.randbits(64)]
_states: dict[str, tuple[Tensor, Tensor]] = {}
_resumed: dict[str, list[int]] = {}  # The same from a checkpoint, since a device may not be open yet.
_rank_salt: list[int] = []  # The rank's place in its mesh, if it has one.
_layer_salt = ContextVar("layer_salt", default=0)  # Its place within a layer that is split.
_is_alone = ContextVar("is_alone", default=False)


def _start(name: str) -> list[int]:
    return _resumed.get(name, [_first_seed[0], 0])


def _state(device: Device, stream: str = "") -> tuple[Tensor, Tensor]:
    if (name := device.name + stream) not in _states:
        with tracing(None):
            key, counter = (asarray(start, dtype=uint64, device=device) for start in _start(name))
        _states.setdefault(name, (key, counter))
    if active.trace:
        reserve(active.trace, _states[name][1])
    return _states[name]


def is_among(tensors: Sequence[Tensor]) -> bool:
    """Whether one of them is a count of numbers drawn."""
    return not {id(counter) for _, counter in _states.copy().values()}.isdisjoint(map(id, tensors))


def reserve(trace: Trace, counter: Tensor) -> None:
    """Before a lazy trace reads a count, which it would write back only at its end.

    Until then the count stands far ahead, so other threads draw other numbers without waiting. If none has drawn, it
    then goes back to where the trace has left off, and the numbers are those that `jit` gives.
    """
    if not trace.is_lazy or id(counter) in trace.captured or not is_among([counter]):
        return
    with lock, tracing(None):
        own = trace.divert(counter)
        counter += _RESERVED
        ahead = counter._settled()

    def release() -> None:
        with lock:
            if counter._settled() is ahead:
                rebind(counter, own)

    trace.at_end.append(release)


def _of_this_slice(key: Tensor) -> Tensor:
    """Under `vmap` each slice has a seed of its own, unless the function has set one. All share the count."""
    if trace := active.trace:
        identity = trace.identity(key)
        since_seeded = takewhile(lambda stage: identity not in stage.before, reversed(trace.stages))
        for number in (stage.slice_number for stage in since_seeded if stage.slice_number):
            key = apply(branched, (key, Tensor(Traced(trace, number, key.device))))
    return key


def draw(device: Device, count: int, numbers: Callable[[Tensor, Tensor], Tensor], is_own: bool = False) -> Tensor:
    """`numbers(seed, counter)`, after which the stream has moved on by `count`."""
    if _rank_salt and (is_own or _is_alone.get()):
        key, counter = _state(device, _OWN)
        salt = (1 + _rank_salt[0] + _layer_salt.get()) * 0x9E3779B97F4A7C15 % (1 << 64)  # Far from any nearby seed.
        key, count = _of_this_slice(key) ^ salt, _OWN_STRIDE
    else:
        key, counter = _state(device)
        key = _of_this_slice(key)
    with lock:
        result = numbers(key, counter)
        counter += count
    return result


def restart(device: Device, seed: int) -> None:
    """By assignment, which a trace can follow."""
    for stream in ("", _OWN) if _rank_salt else ("",):
        key, counter = _state(device, stream)
        key[...], counter[...] = seed, 0


def snapshot() -> dict[str, Any]:
    live = {name: [int(x) for x in state] for name, state in _states.items()}
    return {"seed": _first_seed[0], "devices": _resumed | live}


def restore(state: dict[str, Any]) -> None:
    _first_seed[0] = state["seed"]
    _resumed.clear()
    _resumed.update(state["devices"])
    for name, (key, counter) in _states.items():
        key[...], counter[...] = _start(name)


# On a mesh


def set_rank(place: int) -> None:
    _rank_salt[:] = [place]


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def in_split_layer(place: int) -> AbstractContextManager[None]:
    """A block in which the rank's own stream also differs by its place along the tensor axis."""
    return _setting(_layer_salt, place)


def alone(is_alone: bool) -> AbstractContextManager[None]:
    """A block that other ranks do not run, so all its numbers come from the rank's own stream."""
    return _setting(_is_alone, is_alone)
