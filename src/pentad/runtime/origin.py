"""Where a launch came from: the user's line, the ops that it computes, and how much work those are."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING

from pentad.ir.program import Location

if TYPE_CHECKING:
    from pentad.runtime.device import Device

_PACKAGE = Path(__file__).parent.parent
# These folders use Pentad as a user's program does, so their lines are worth naming.
_PROGRAMS = tuple(f"{_PACKAGE / name}{os.sep}" for name in ("bench", "demo", "models"))


@dataclass(frozen=True, eq=False)
class Origin:
    """A step of a graph, shared by all its launches. Where a count is None, the launch itself gives it."""

    step: int  # Its position in the graph.
    ops: tuple[str, ...]
    location: Location | None  # None in an eager op, whose one plan serves every line that calls it.
    flops: int | None
    nbytes: int | None
    macs: int = 0  # The multiply-accumulates of its product, convolution or attention, by their definitions.


class _Current(threading.local):
    location: Location | None = None
    device: "Device | None" = None
    name: str | None = None


current = _Current()


class at:
    """Credits the nodes that are made inside, and the plans that are run, to `location`. The nodes are for `device`."""

    def __init__(self, location: Location | None, device: "Device | None" = None) -> None:
        self._inner = location, device

    def __enter__(self) -> None:
        self._outer = current.location, current.device
        current.location, current.device = self._inner

    def __exit__(self, *error: object) -> None:
        current.location, current.device = self._outer


@contextlib.contextmanager
def named(name: str) -> Iterator[None]:
    """Inside, `name` stands in for the user's line. A model from a file has names for its layers, and no lines."""
    outer, current.name = current.name, name
    try:
        yield
    finally:
        current.name = outer


@cache
def is_inside(file: str) -> bool:
    """Whether the file is Pentad's, and no user's."""
    return file == contextlib.__file__ or (file.startswith(f"{_PACKAGE}{os.sep}") and not file.startswith(_PROGRAMS))


def caller() -> Location | None:
    """The innermost line of the user's code on the stack."""
    if current.name is not None:
        return Location(current.name, 0)
    frame: FrameType | None = sys._getframe(1)
    while frame and is_inside(frame.f_code.co_filename):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno) if frame else None
