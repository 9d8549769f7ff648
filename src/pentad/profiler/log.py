"""What one process has recorded, as lines that are written at once, so that they outlive a crash.

A line is JSON. An object is a label: all that is known of an event but its time. A list is an event: the number of
its label, its start and its length, in nanoseconds on a clock that all processes share. `null` ends a full log.
"""

import json
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

MOST_EVENTS = 250_000


class Entry(NamedTuple):
    label: dict[str, Any]
    start: int
    length: int


class Log:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.is_full = file, False
        self._labels: dict[str, int] = {}
        self._events = 0

    def add(self, events: Iterable[tuple[str, int, int]]) -> None:
        """A label is given as its JSON."""
        if self.is_full:
            return
        lines = []
        for label, start, length in events:
            if label not in self._labels:
                self._labels[label] = len(self._labels)
                lines.append(f"{label}\n")
            lines.append(f"[{self._labels[label]},{start},{length}]\n")
            self._events += 1
        self.is_full = self._events >= MOST_EVENTS
        try:
            self.file.write("".join([*lines, "null\n" * self.is_full]).encode())
        except OSError:  # A full disk ends the record, and not the program.
            self.is_full = True


def read(data: bytes) -> tuple[list[Entry], bool]:
    """The events, and whether later ones are missing."""
    *lines, unfinished = data.split(b"\n")
    items = json.loads(b"[" + b",".join(lines) + b"]")
    labels = [item for item in items if isinstance(item, dict)]
    entries = [Entry(labels[item[0]], *item[1:]) for item in items if isinstance(item, list)]
    return entries, bool(unfinished) or None in items
