"""A model as the server sees it. Only the server's one worker thread runs it."""

import logging
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pentad.errors import DeviceError, ModelError, OutOfMemoryError, PentadError
from pentad.onnx.elements import dtype_of
from pentad.onnx.graph import HostArray
from pentad.onnx.session import Argument, Session
from pentad.serve.protocol import NAMES, Refusal, Request

Arrays = dict[str, HostArray]
_TRIAL_SIZES = (16, 224, 1)  # For the axes whose sizes the model leaves open.
log = logging.getLogger("pentad.serve")


def _dtype(argument: Argument) -> np.dtype[Any]:
    code = argument.proto.tensor_type.elem_type
    if not code or dtype_of(code).numpy not in NAMES:
        raise ModelError(f"{argument.name!r} is a {argument.type}, which the protocol cannot carry.")
    return dtype_of(code).numpy


def _sizes(argument: Argument) -> list[int]:
    return [-1] if argument.shape is None else [size if isinstance(size, int) else -1 for size in argument.shape]


def rows(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


def _padded_size(size: int) -> int:
    """Each new size is planned again, so there are few: 1, 2, 3, 4, 6, 8, 12 and so on."""
    step = 1 << max(size.bit_length() - 2, 0)
    return -(-size // step) * step


def _status(error: Exception) -> int:
    """The request is at fault, unless the device is."""
    if isinstance(error, OutOfMemoryError | MemoryError):
        return 413
    return 500 if isinstance(error, DeviceError) else 400


class Model:
    def __init__(self, name: str, session: Session, max_batch: int) -> None:
        self.name, self._session, self.is_ready = name, session, False
        self.inputs = {each.name: each for each in session.get_inputs()}
        self._outputs = {each.name: each for each in session.get_outputs()}
        self.metadata: dict[str, Any] = {"name": name, "versions": ["1"], "platform": "onnx"}
        for key, arguments in (("inputs", self.inputs), ("outputs", self._outputs)):
            listed = arguments.values()
            self.metadata[key] = [{"name": x.name, "datatype": NAMES[_dtype(x)], "shape": _sizes(x)} for x in listed]
        is_open = self.inputs and all(each.shape and _sizes(each)[0] < 0 for each in self.inputs.values())
        self.max_batch = max_batch if is_open else 1

    def check(self, request: Request) -> None:
        """Before it can join a batch."""
        if unknown := [name for name in request.outputs if name not in self._outputs]:
            raise Refusal(f"{self.name} has no output {unknown[0]!r}. It has {', '.join(self._outputs)}.")
        if request.inputs.keys() != self.inputs.keys():
            raise Refusal(f"{self.name} takes the inputs {list(self.inputs)}, not {list(request.inputs)}.")
        for name, x in request.inputs.items():
            if x.dtype != (dtype := _dtype(argument := self.inputs[name])):
                raise Refusal(f"The input {name!r} takes {NAMES[dtype]}, not {NAMES[x.dtype]}.")
            if not argument.takes(x.shape):
                raise Refusal(f"The input {name!r} takes the shape {_sizes(argument)}, not {list(x.shape)}.")

    def kind(self, arrays: Arrays) -> Hashable | None:
        """Requests of one kind may share a batch. One of no kind runs alone."""
        if self.max_batch == 1 or {len(x) for x in arrays.values()} != {rows(arrays)}:
            return None
        return tuple(arrays[name].shape[1:] for name in self.inputs) if 0 < rows(arrays) < self.max_batch else None

    def _run(self, arrays: Arrays) -> Arrays:
        return dict(zip(self._outputs, self._session.run(None, arrays), strict=True))

    def _run_together(self, batch: Sequence[Arrays]) -> list[Arrays]:
        ends = np.cumsum(list(map(rows, batch)))
        extra = min(_padded_size(int(ends[-1])), self.max_batch) - ends[-1]
        joined = {
            name: np.concatenate([*(x[name] for x in batch), *[batch[0][name][:1]] * extra]) for name in self.inputs
        }
        results = self._run(joined)
        if any(x.shape[:1] != (rows(joined),) for x in results.values()):
            raise ModelError("An output's first axis is not that of the inputs.")
        return [
            {name: x[end - rows(own) : end] for name, x in results.items()}
            for own, end in zip(batch, ends, strict=True)
        ]

    def run(self, batch: Sequence[Arrays]) -> Sequence[Arrays | Refusal]:
        """If a batch fails, its requests run one by one, so that only the faulty ones fail."""
        try:
            return [self._run(batch[0])] if len(batch) == 1 else self._run_together(batch)
        except (PentadError, MemoryError) as error:
            if len(batch) > 1:
                return [self.run([arrays])[0] for arrays in batch]
            return [Refusal(str(error), _status(error))]

    def _sample(self, size: int, random: np.random.Generator) -> Arrays:
        """One row. Its integers are 0 or 1, which suits indices and masks alike."""
        arrays = {}
        for name, argument in self.inputs.items():
            shape, dtype = [n if n >= 0 else size if i else 1 for i, n in enumerate(_sizes(argument))], _dtype(argument)
            numbers = random.integers(2, size=shape) if dtype.kind in "biu" else random.uniform(size=shape)
            arrays[name] = np.asarray(numbers).astype(dtype)
        return arrays

    def warm_up(self) -> None:
        """Compiles for each size of batch, and turns batching off unless it leaves each request's result as it was."""
        random = np.random.default_rng(0)
        for size in _TRIAL_SIZES:
            samples = [self._sample(size, random) for _ in range(3)]
            alone = [x for sample in samples for x in self.run([sample]) if isinstance(x, dict)]
            if len(alone) == len(samples):
                break
        else:
            log.warning("%s takes none of the made-up inputs, so it is neither warmed up nor batched.", self.name)
            self.max_batch = 1
        for count in sorted({min(_padded_size(n), self.max_batch) for n in range(2, self.max_batch + 1)}):
            try:
                together = self._run_together((samples * count)[:count])
            except (PentadError, MemoryError):
                together = []
            if not (together and all(map(self._agree, alone, together))):
                log.warning("%s gives other results in a batch of %d, so it is not batched.", self.name, count)
                self.max_batch = 1
                break
        self.is_ready = True

    def _agree(self, alone: Arrays, together: Arrays) -> bool:
        for name, x in alone.items():
            a, b = x.astype(np.float64), together[name].astype(np.float64)
            is_narrow = self._session.dtype is not None or (x.dtype.itemsize == 2 and x.dtype.kind not in "iu")
            tolerance = (3e-2 if is_narrow else 1e-4) * np.abs(a[np.isfinite(a)]).max(initial=0)
            if a.shape != b.shape or not np.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True):
                return False
        return True
