"""How much more memory this process can use.

Linux grants almost any request, and kills the process when too many of the pages are written. To raise an error
instead, we have to look before we ask. Other systems lack these files, and are simply asked.
"""

import math
import re
import weakref
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pentad.errors import OutOfMemoryError

_BETWEEN_LOOKS = 32 << 20  # Bytes. So much is given out unseen, since a look reads several files.
_SPARE = 2 * _BETWEEN_LOOKS
# By its controller, for each version of control groups: the limit, the usage, and its part that is cached files.
_GROUPS = {
    "": ("memory.max", "memory.current", r"(?:in)?active_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", r"total_(?:in)?active_file"),
}

# Blocks that the system does not count yet. Whoever has written to the new ones empties this.
unwritten: list[weakref.ref[np.ndarray[Any, Any]]] = []
_unseen = [0]


def take(nbytes: int) -> np.ndarray[Any, Any]:
    """New bytes, which may be written only after more have been taken."""
    block = empty((nbytes,), np.dtype(np.uint8))
    if nbytes >> 20:
        unwritten.append(weakref.ref(block))
    return block


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """A new array, which the caller fills at once."""
    nbytes = math.prod(shape) * dtype.itemsize
    require(nbytes)
    try:
        return np.empty(shape, dtype)
    except MemoryError:
        raise _no_room(nbytes) from None


def require(nbytes: int) -> None:
    """Comes before anything that takes so much memory, and fills it at once."""
    _unseen[0] += nbytes
    if _unseen[0] > _BETWEEN_LOOKS:
        promised = sum(block.nbytes for ref in unwritten.copy() if (block := ref()) is not None)
        if nbytes > free_bytes() - promised - _SPARE:
            raise _no_room(nbytes)
        _unseen[0] = 0


def _no_room(nbytes: int) -> OutOfMemoryError:
    return OutOfMemoryError(f"The host has no room for another {nbytes / 2**30:,.2f} GiB.")


def free_bytes(root: Path = Path("/")) -> float:
    """The least that the machine and any control group around this process have left."""
    free = [1024 * _total(root / "proc/meminfo", "MemAvailable:|SwapFree:") or math.inf]
    for folder, limit, usage_file, cached in _limited_groups(root):
        free.append(limit - int(_read(folder / usage_file) or 0) + _total(folder / "memory.stat", cached))
    return min(free)


@cache
def _limited_groups(root: Path) -> list[tuple[Path, int, str, str]]:
    found = []
    for controller, path in re.findall(r"^\d+:(|memory):/(.*)", _read(root / "proc/self/cgroup"), re.M):
        limit_file, usage_file, cached = _GROUPS[controller]
        for group in (Path(path), *Path(path).parents):
            folder = root / "sys/fs/cgroup" / controller / group
            limit = _read(folder / limit_file)
            if limit.isdecimal() and int(limit) < 1 << 62:
                found.append((folder, int(limit), usage_file, cached))
    return found


def _total(path: Path, names: str) -> int:
    return sum(map(int, re.findall(rf"^(?:{names}) +(\d+)", _read(path), re.M)))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
