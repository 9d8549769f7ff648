"""A plain read of memory on all the CPU's cores. No decoder can take in its weights faster."""

import time
from collections.abc import Callable

import pentad as pt
from pentad import lang as pl
from pentad.runtime.device import Device

_STREAMS = (1, 2, 4, 8, 16)  # A core fetches ahead along each, and CPUs differ in how many they can follow.
_TILE, _PROGRAMS_A_CORE, _PASSES = 32, 16, 5


@pl.kernel
def _add_up(x: pl.Array, out: pl.Array, STREAMS: pl.const) -> None:
    length, total = x.shape[1] // STREAMS, pl.zeros((_TILE,), pl.float32)
    for i in range(0, length, _TILE):
        total += sum([pl.load(x, (pl.program_id(0), s * length + i), (_TILE,)) for s in pl.static_range(STREAMS)])
    out[pl.program_id(0)] = pl.sum(total)


def plain_read(device: Device, nbytes: int) -> Callable[[], float]:
    """Gives a turn: the seconds for each byte, with the number of streams that is the fastest in that turn."""
    programs, step = _PROGRAMS_A_CORE * device.units, _TILE * max(_STREAMS)
    x = pt.ones((programs, pl.cdiv(nbytes, 4 * programs * step) * step), device=device)
    out = pt.zeros(programs, device=device)

    def seconds(streams: int) -> float:
        _add_up[(programs,)](x, out, STREAMS=streams)
        began = time.perf_counter()
        for _ in range(_PASSES):
            _add_up[(programs,)](x, out, STREAMS=streams)
        return (time.perf_counter() - began) / _PASSES

    return lambda: min(map(seconds, _STREAMS)) / (4 * x.size)
