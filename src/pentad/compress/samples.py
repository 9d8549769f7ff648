"""Calibration data: .npz files whose arrays have the inputs' names, with the samples along the first axis."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pentad.errors import ArgumentError
from pentad.onnx.elements import dtype_of
from pentad.onnx.graph import HostArray
from pentad.onnx.session import Argument

LABELS = "labels"
_BATCH = 8


class Batch(NamedTuple):
    feed: dict[str, HostArray]
    labels: HostArray | None


class Samples:
    """Each pass reads one file at a time, so a folder may hold more than fits in memory."""

    def __init__(self, path: Path, inputs: Sequence[Argument]) -> None:
        self._files, self._inputs = sorted(path.glob("*.npz")) if path.is_dir() else [path], inputs
        fixed = [each.shape[0] for each in inputs if each.shape and isinstance(each.shape[0], int)]
        self._size, self._must_fill = (max(fixed[0], 1), True) if fixed else (_BATCH, False)
        if not sum(1 for _ in self):  # A fault in the last file is found before any work is done.
            raise ArgumentError(f"{path} holds no batch of samples.")

    def _read(self, file: Path) -> Batch:
        try:
            with zipfile.ZipFile(file) as archive:
                stored = {name.removesuffix(".npy"): name for name in archive.namelist()}
                wanted = stored.keys() & {LABELS, *(each.name for each in self._inputs)}
                arrays = {name: np.lib.format.read_array(archive.open(stored[name])) for name in wanted}
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ArgumentError(f"{file} is not an .npz file of numbers: {error}.") from None
        feed = {}
        for each in self._inputs:
            if each.name not in arrays:
                raise ArgumentError(f"{file} lacks the input {each.name!r}. It has {', '.join(stored) or 'nothing'}.")
            x, dtype = arrays.pop(each.name), dtype_of(each.proto.tensor_type.elem_type)
            if not np.can_cast(x.dtype, dtype.numpy, "same_kind") or not np.isfinite(x).all():
                raise ArgumentError(f"In {file}, {each.name!r} must be finite numbers that suit {dtype}.")
            if not (x.ndim and each.takes((self._size, *x.shape[1:]))):
                raise ArgumentError(
                    f"In {file}, {each.name!r} has the shape {x.shape}, and the model takes {each.shape}."
                )
            feed[each.name] = x.astype(dtype.numpy, copy=False)
        if len({x.shape[:1] for x in (*feed.values(), *arrays.values())}) != 1:
            raise ArgumentError(f"In {file}, the arrays must have one number of samples, along their first axis.")
        return Batch(feed, arrays.get(LABELS))

    def __iter__(self) -> Iterator[Batch]:
        for feed, labels in map(self._read, self._files):
            count = len(next(iter(feed.values())))
            for start in range(0, count - (self._size - 1) * self._must_fill, self._size):
                part = slice(start, start + self._size)
                yield Batch({name: x[part] for name, x in feed.items()}, None if labels is None else labels[part])
