"""A record, and its stored form: a Chrome trace, which docs/profiling.md describes.

Every later release must read every earlier version. Within a version, a reader skips what it does not know.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pentad.errors import ArgumentError

VERSION = 1
CATEGORIES = ("kernel", "copy", "call", "compile", "wait")
BOUNDS = ("exact", "about", "at least")
_LARGEST = 1e30  # Beyond any time, count or rate, and far from overflowing.
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
_KINDS |= {int: "a whole number from 0", float: "a number from 0"}


@dataclass(frozen=True)
class Hardware:
    name: str
    description: str
    instruction_set: str
    units: int
    bytes_per_second: float | None  # None if there is no roofline.
    flops_per_second: dict[str, float]


class Span(NamedTuple):
    category: str
    name: str
    process: int
    track: str
    start: float  # Both in microseconds.
    length: float
    args: dict[str, Any]


@dataclass(frozen=True)
class Record:
    devices: list[Hardware]
    spans: list[Span]  # In order of their starts.
    truncated: bool


def _events(record: Record) -> Iterator[dict[str, Any]]:
    tracks = {key: i for i, key in enumerate(sorted({(span.process, span.track) for span in record.spans}), 1)}
    for pid in sorted({pid for pid, _ in tracks}):
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": "pentad"}}
    for (pid, name), tid in tracks.items():
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}
    for category, name, pid, track, start, length, args in record.spans:
        place = {"pid": pid, "tid": tracks[pid, track], "ts": start, "dur": length}
        yield {"ph": "X", "cat": category, "name": name, **place, "args": args}


def save(record: Record, path: str | os.PathLike[str]) -> None:
    about = {"version": VERSION, "truncated": record.truncated, "devices": list(map(asdict, record.devices))}
    with open(path, "w", encoding="utf-8") as file:
        file.write('{"traceEvents": [')
        file.writelines(f"{',' * bool(i)}\n{json.dumps(event)}" for i, event in enumerate(_events(record)))
        file.write(f'\n],\n"displayTimeUnit": "ns",\n"otherData": {json.dumps({"pentad": about})}}}\n')


def load(path: str | os.PathLike[str]) -> Record:
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is not a Pentad record, or is damaged: it is not JSON. {error}.") from None
    other = document.get("otherData") if isinstance(document, dict) else None
    if not (isinstance(other, dict) and "pentad" in other):
        raise ArgumentError(f"{path} is not a Pentad record: it has no otherData.pentad. Use `pentad profile record`.")
    try:
        if (version := _get(other["pentad"], "version", int, "otherData.pentad")) > VERSION:
            raise ArgumentError(
                f"{path} has format version {version}, and this Pentad reads up to {VERSION}. Upgrade Pentad."
            )
        return _read(_get(document, "traceEvents", list, "the file"), other["pentad"])
    except _Damaged as error:
        raise ArgumentError(f"{path} is damaged: {error}.") from None


class _Damaged(Exception):
    pass


def _get(holder: Any, key: str, kind: type, where: str) -> Any:
    if not isinstance(holder, dict):
        raise _Damaged(f"{where} is not an object")
    if key not in holder:
        raise _Damaged(f"{where} has no `{key}`")
    value = holder[key]
    if kind in (int, float):
        fits = type(value) in (int, float) and 0 <= value < _LARGEST and (kind is float or value == math.floor(value))
    else:
        fits = type(value) is kind
    if not fits:
        raise _Damaged(f"`{key}` of {where} is {json.dumps(value):.40}, and should be {_KINDS[kind]}")
    return kind(value) if kind in (int, float) else value


def _hardware(item: Any, where: str) -> Hardware:
    def rate(holder: Any, key: str) -> float:
        if (value := _get(holder, key, float, where)) < 1:
            raise _Damaged(f"`{key}` of {where} is {value}, which is no device's rate")
        return value

    name, description, instructions = (
        _get(item, key, str, where) for key in ("name", "description", "instruction_set")
    )
    bandwidth = None if item.get("bytes_per_second", 0) is None else rate(item, "bytes_per_second")
    ceilings = _get(item, "flops_per_second", dict, where)
    units = _get(item, "units", int, where)
    return Hardware(name, description, instructions, units, bandwidth, {key: rate(ceilings, key) for key in ceilings})


def _arguments(event: Any, devices: int, where: str) -> dict[str, Any]:
    args, kinds = _get(event, "args", dict, where), dict[str, type]()
    if "file" in args:
        kinds |= {"file": str, "line": int, "code": str}
    if event["cat"] in ("kernel", "copy"):
        kinds |= {"device": int, "bytes": int}
    if event["cat"] == "kernel":
        kinds |= {"kernel": str, "arithmetic": str, "flops": int, "flops_bound": str, "bytes_bound": str}
    args |= {key: _get(args, key, kind, where) for key, kind in kinds.items()}
    if "device" in kinds and args["device"] >= devices:
        raise _Damaged(f"{where} is on device {args['device']}, and the file describes {devices}")
    if unknown := [key for key in kinds if key.endswith("bound") and args[key] not in BOUNDS]:
        raise _Damaged(f"`{unknown[0]}` of {where} should be one of {', '.join(BOUNDS)}")
    return args


def _read(events: list[Any], about: dict[str, Any]) -> Record:
    devices = [
        _hardware(item, f"device {i}") for i, item in enumerate(_get(about, "devices", list, "otherData.pentad"))
    ]
    tracks, found = {}, []
    for i, event in enumerate(events):
        where = f"event {i}"
        phase, name = _get(event, "ph", str, where), event.get("name")
        if (phase, name) == ("M", "thread_name") or (phase == "X" and _get(event, "cat", str, where) in CATEGORIES):
            place = _get(event, "pid", int, where), _get(event, "tid", int, where)
            if phase == "M":
                tracks[place] = _get(event.get("args"), "name", str, f"the args of {where}")
            else:
                times = _get(event, "ts", float, where), _get(event, "dur", float, where)
                args = _arguments(event, len(devices), where)
                found.append((event["cat"], _get(event, "name", str, where), place, times, args))
    spans = [
        Span(category, name, place[0], tracks.get(place, f"track {place[1]}"), *times, args)
        for category, name, place, times, args in found
    ]
    spans.sort(key=lambda span: (span.start, -span.length))
    return Record(devices, spans, _get(about, "truncated", bool, "otherData.pentad"))
