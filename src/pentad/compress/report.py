"""What compression did to a model's size, speed and results."""

import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pentad.compress.samples import Batch, Samples
from pentad.errors import ArgumentError
from pentad.onnx.graph import HostArray
from pentad.onnx.reading import open_model
from pentad.onnx.session import Session

Outputs = Sequence[HostArray]
_ROUNDS = 7


def bytes_of(path: Path) -> int:
    """A model's, with its external data."""
    entries = (entry for tensor in open_model(path)[0].graph.initializer for entry in tensor.external_data)
    return sum(file.stat().st_size for file in {path, *(path.parent / x.value for x in entries if x.key == "location")})


class _Change:
    """The largest, over the outputs, of the difference's norm over the original's."""

    def __init__(self) -> None:
        self._sums: dict[int, HostArray] = {}

    def add(self, before: Outputs, after: Outputs) -> None:
        for i, pair in enumerate(zip(before, after, strict=True)):
            a, b = (np.asarray(x, np.float64) for x in pair)
            finite = np.isfinite(a)
            # An output whose shape has changed, such as a list of detections, counts as wholly different.
            difference = a[finite] - (b[finite] if a.shape == b.shape else 0)
            self._sums[i] = self._sums.get(i, 0) + np.array([np.square(x).sum() for x in (difference, a[finite])])

    def value(self) -> float:
        ratios = [np.sqrt(error / (size or 1)) for error, size in self._sums.values()]
        return float(np.nan_to_num(np.max(ratios, initial=0), nan=np.finfo(np.float64).max))


def relative_change(before: Iterable[Outputs], after: Iterable[Outputs]) -> float:
    change = _Change()
    for pair in zip(before, after, strict=True):
        change.add(*pair)
    return change.value()


def _right(scores: HostArray, labels: HostArray) -> int:
    if scores.shape[:-1] != labels.shape or labels.dtype.kind not in "iu":
        wanted = f"one for each row of the first output {scores.shape}"
        raise ArgumentError(f"The labels must be integers, {wanted}, not {labels.dtype} of shape {labels.shape}.")
    if (strays := labels[(labels < 0) | (labels >= scores.shape[-1])]).size:
        raise ArgumentError(f"A label is {strays[0]}, but the first output has classes 0 to {scores.shape[-1] - 1}.")
    return int((scores.argmax(-1) == labels).sum())


def agreement(sessions: tuple[Session, Session], samples: Iterable[Batch]) -> dict[str, Any]:
    """Of the model before and after. A pair of numbers is in that order."""
    change, right, labelled = _Change(), np.zeros(2), 0
    for feed, labels in samples:
        change.add(*(results := [session.run(None, feed) for session in sessions]))
        if labels is not None:
            right, labelled = right + [_right(outputs[0], labels) for outputs in results], labelled + labels.size
    return {"output_change": change.value(), "accuracy": (right / labelled).tolist() if labelled else None}


def compare(sessions: tuple[Session, Session], samples: Samples) -> dict[str, Any]:
    """Their `agreement`, and their speeds."""
    found = agreement(sessions, samples)
    feed, times = next(iter(samples)).feed, ([], [])  # type: ignore[var-annotated]
    for _ in range(_ROUNDS):  # In turns, so that a machine's changing speed falls on both.
        for session, own in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, feed)
            own.append(1e3 * (time.perf_counter() - start))
    return {"batch": len(next(iter(feed.values()))), "milliseconds": list(map(statistics.median, times))} | found
