"""Runs an ONNX model, or a program in assembly, on a chip."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pentad import onnx
from pentad.dlp.recording import Part, Recording, parts_of
from pentad.dlp.simulation import Tilings, processor, require_layers, tiled_layers
from pentad.errors import ArgumentError, KernelError
from pentad.onnx.elements import dtype_of
from pentad.onnx.session import Argument, Session
from pentad.runtime import origin
from pentad.targets.dlp.chip import Chip
from pentad.targets.dlp.programs import run_program
from pentad.targets.dlp.trace import NeedsValues

Arrays = Mapping[str, Any]


def _made_up(argument: Argument, sizes: Mapping[str, int], rng: np.random.Generator) -> Any:
    """Wide integers are mostly indices or masks, which are safe as ones."""
    if argument.shape is None or not argument.proto.tensor_type.elem_type:
        raise ArgumentError(f"The model does not give the input {argument.name!r} a shape. Give it with --input.")
    shape = [size if type(size) is int else sizes.get(str(size)) for size in argument.shape]
    shape[:1] = [1 if size is None else size for size in shape[:1]]
    if None in shape:
        name = argument.shape[shape.index(None)]
        advice = f"--size {name}=N, or the input with --input" if name else "the input with --input"
        raise ArgumentError(f"The input {argument.name!r} has the open shape {argument.shape}. Give {advice}.")
    dtype, known = dtype_of(argument.proto.tensor_type.elem_type), [size or 0 for size in shape]
    if dtype.is_float:
        return rng.standard_normal(known, np.float32).astype(dtype.numpy)
    if dtype.is_integer and dtype.bits == 8:
        return rng.integers(0, 128, known, dtype.numpy)
    return np.ones(known, dtype.numpy)


def completed(arguments: Sequence[Argument], feed: Arrays, sizes: Mapping[str, int]) -> dict[str, Any]:
    """If no input is given, all are made up. An open first axis is a batch of 1, unless `sizes` names it."""
    rng = np.random.default_rng(0)
    known = {size for each in arguments for size in each.shape or () if isinstance(size, str)}
    if unknown := sizes.keys() - known:
        raise ArgumentError(
            f"No input has an open size {min(unknown)!r}. The model has {', '.join(sorted(known)) or 'none'}."
        )
    if feed:
        return dict(feed)
    return {each.name: _made_up(each, sizes, rng) for each in arguments if not each.proto.HasField("optional_type")}


class Model:
    """Without `values` it is only timed, unless its timing depends on them, as a gather's does."""

    def __init__(self, model: Any, feed: Arrays, dtype: str | None, values: bool) -> None:
        self._model, self._feed, self._dtype, self._values = model, feed, dtype, values

    def load(self, device: str) -> Session:
        return onnx.load(self._model, device=device, dtype=self._dtype)

    def record(self, chip: Chip, tilings: Tilings) -> Recording:
        try:
            return self._record(chip, tilings)
        except NeedsValues:
            self._values = True
            return self._record(chip, tilings)

    def _record(self, chip: Chip, tilings: Tilings) -> Recording:
        with processor().running(chip, values=self._values, tilings=tilings) as everything:
            session = self.load("dlp")
            start = len(everything)  # What is computed from the weights alone is no part of a run.
            with origin.named("(copies)"):
                results = session.computed(self._feed)
            traces, names = everything[start:], [each.name for each in session.get_outputs()]
            outputs = dict(zip(names, session.downloaded(results), strict=True)) if self._values else {}
        require_layers(tilings, tiled := tiled_layers(traces))
        return Recording(traces, parts_of(traces), self._values, outputs, tiled)


class Program:
    def __init__(self, path: Path, feed: Arrays) -> None:
        self._path, self._feed = path, feed
        try:
            self._text = path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise KernelError(f"{path} is not text in UTF-8: {error}.") from None

    def record(self, chip: Chip, tilings: Tilings) -> Recording:
        require_layers(tilings, ())
        with processor().running(chip) as traces:
            outputs = run_program(self._text, self._feed, str(self._path))
        part = Part(self._path.stem, [], sum(trace.figures.macs.total() for trace in traces), list(range(len(traces))))
        return Recording(traces, [part], True, outputs)
