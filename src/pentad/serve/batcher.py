"""Gathers a model's waiting requests into batches. The oldest request always goes next, with those of its kind."""

import asyncio
import contextlib
import time
from collections.abc import Hashable
from concurrent.futures import Executor
from dataclasses import dataclass

from pentad.serve.metrics import Metrics
from pentad.serve.model import Arrays, Model, log, rows
from pentad.serve.protocol import Refusal


@dataclass(eq=False)
class _Waiting:
    arrays: Arrays
    kind: Hashable | None
    deadline: float  # Until when it may wait for company.
    result: asyncio.Future[Arrays | Refusal]


class Batcher:
    def __init__(self, model: Model, delay: float, worker: Executor, metrics: Metrics) -> None:
        self.model, self._delay, self._worker, self._metrics = model, delay, worker, metrics
        self._waiting: list[_Waiting] = []
        self._arrived = asyncio.Event()

    async def infer(self, arrays: Arrays) -> Arrays:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(arrays, self.model.kind(arrays), time.monotonic() + self._delay, future))
        self._arrived.set()
        if isinstance(result := await future, Refusal):
            raise result
        return result

    def _next(self) -> tuple[list[_Waiting], bool]:
        """The batch that would run now, and whether it has no room left."""
        if (kind := self._waiting[0].kind) is None:
            return self._waiting[:1], True
        batch, room = list[_Waiting](), self.model.max_batch
        for each in (each for each in self._waiting if each.kind == kind):
            if rows(each.arrays) > room:
                return batch, True
            batch.append(each)
            room -= rows(each.arrays)
        return batch, not room

    async def _gather(self) -> list[_Waiting]:
        while True:
            seconds = None
            if self._waiting:
                batch, is_full = self._next()
                if is_full or (seconds := batch[0].deadline - time.monotonic()) <= 0:
                    self._waiting = [each for each in self._waiting if each not in batch]
                    return batch
            self._arrived.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._arrived.wait()

    async def run_for_ever(self) -> None:
        loop, name = asyncio.get_running_loop(), self.model.name
        while batch := await self._gather():
            self._metrics.batch_requests.labels(name).observe(len(batch))
            try:
                with self._metrics.batch_seconds.labels(name).time():
                    results = await loop.run_in_executor(self._worker, self.model.run, [x.arrays for x in batch])
            except Exception as error:  # A fault of ours must not leave every later request waiting.
                log.exception("%s failed.", name)
                results = [Refusal(f"{type(error).__name__}: {error}", 500) for _ in batch]
            for each, result in zip(batch, results, strict=True):
                if not each.result.done():
                    each.result.set_result(result)
