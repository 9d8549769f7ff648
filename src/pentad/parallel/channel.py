"""A communicator, and the collectives on it. On MPI, they move host memory.

Before any data moves, the ranks compare what they are about to do. If they differ, all raise the same error, and the
channel is still fit for use. MPI and NCCL themselves would hang, or deliver wrong bytes.
"""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pentad.compiler.copies import on_host
from pentad.errors import ParallelError
from pentad.parallel.job import Job, Step, Task
from pentad.runtime.array import Array
from pentad.runtime.queue import HostArray
from pentad.runtime.view import Form

_TEXT_BYTES = 512
_OF_INTENT, _OF_DATA = 0, 1  # MPI's tags.


class Transfer(NamedTuple):
    """What a channel is asked to do with an array."""

    kind: str  # sum, gather, scatter_sum, all_to_all, broadcast or shift.
    text: str  # For people. Ranks agree if their texts and their operands' shapes and dtypes do.
    result: Form
    source: int | None = None  # Of a broadcast or a shift.
    to: int | None = None  # Of a shift.


def described(form: Form) -> str:
    return f"{form.dtype}{list(form.shape)}"


def _padded(text: str) -> bytes:
    return text.encode()[:_TEXT_BYTES].ljust(_TEXT_BYTES)


def _unpadded(data: bytes | bytearray) -> str:
    return data.decode(errors="replace").rstrip()


@functools.lru_cache(4096)
def _fingerprint(text: str) -> HostArray:
    """A number and its negative, so that one maximum over the ranks shows whether all have the same."""
    number = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
    return np.array([number, -number])


def _bytes(array: HostArray) -> HostArray:
    return array.reshape(-1).view(np.uint8)


class Channel:
    """`ranks` has each member's rank in the job."""

    def __init__(self, job: Job, comm: Any, ranks: Sequence[int]) -> None:
        self.job, self.comm, self.ranks = job, comm, ranks
        self.rank, self.size = comm.rank, comm.size

    def __repr__(self) -> str:
        return f"ranks {', '.join(map(str, self.ranks))}"

    def _run(self, text: str, steps: Iterator[Step], peers: Sequence[int] | None = None) -> None:
        self.job.wait(self.job.start(self, Task(text, peers or self.ranks, steps), is_awaited=True))

    # Agreeing

    def _agreement(self, text: str) -> Iterator[Step]:
        yield Step([self.comm.Iallreduce(_fingerprint(text), most := np.empty(2, np.int64), self.job.mpi.MAX)])
        if most[0] != -most[1]:
            yield Step([self.comm.Iallgather(_padded(text), found := bytearray(_TEXT_BYTES * self.size))])
            first: dict[str, int] = {}
            for i, rank in enumerate(self.ranks):
                first.setdefault(_unpadded(found[i * _TEXT_BYTES : (i + 1) * _TEXT_BYTES]), rank)
            lines = "".join(f"\n  rank {rank}: {each}" for each, rank in first.items())
            raise ParallelError(f"The ranks disagree on their next collective.{lines}")

    def _handshake(self, transfer: Transfer, x: Form) -> Iterator[Step]:
        """Each end of a shift tells the other what it sends and what it expects."""
        own, heard, requests = {}, {}, []
        for peer in {transfer.to, transfer.source} - {None}:
            sent = described(x) if peer == transfer.to else "nothing"
            own[peer] = sent, described(transfer.result) if peer == transfer.source else "nothing"
            heard[peer] = bytearray(_TEXT_BYTES)
            requests.append(self.comm.Irecv(heard[peer], peer, _OF_INTENT))
            requests.append(self.comm.Isend(_padded("|".join(own[peer])), peer, _OF_INTENT))
        yield Step(requests)
        for peer, (sent, expected) in own.items():
            comes, _, wanted = _unpadded(heard[peer]).partition("|")
            if peer is not None and (comes, wanted) != (expected, sent):
                raise ParallelError(
                    f"The ranks disagree on what passes between them.\n"
                    f"  rank {self.job.rank} sends {sent} and expects {expected}\n"
                    f"  rank {self.ranks[peer]} sends {comes} and expects {wanted}"
                )

    def _check(self, transfer: Transfer, x: Form) -> tuple[Iterator[Step], Sequence[int]]:
        """The steps that compare the ranks' intents, and the ranks that take part."""
        if transfer.kind == "shift":
            peers = [self.ranks[i] for i in (transfer.to, transfer.source) if i is not None]
            return self._handshake(transfer, x), peers
        operand = "" if described(x) in transfer.text else f", as {described(x)}"
        return self._agreement(transfer.text + operand), self.ranks

    def agree(self, text: str) -> None:
        """Waits until all members are here, with the same text."""
        self._run(text, self._agreement(text))

    # Small values, at once

    def gather_values(self, text: str, value: Any) -> list[Any]:
        """Every member's value. They travel as JSON."""
        own, sizes, found = json.dumps(value).encode(), np.empty(self.size, np.int64), bytearray()

        def steps() -> Iterator[Step]:
            yield from self._agreement(text)
            yield Step([self.comm.Iallgather(np.array([len(own)], np.int64), sizes)])
            found.extend(bytes(int(sizes.sum())))
            yield Step([self.comm.Iallgatherv(own, [found, sizes.tolist()])], moves_data=True)

        self._run(text, steps())
        return [json.loads(found[end - size : end]) for size, end in zip(sizes, sizes.cumsum(), strict=True)]

    def send_text(self, what: str, text: str, to: int) -> None:
        self._run(what, iter([Step([self.comm.Isend(_padded(text), to, _OF_DATA + 1)])]), [self.ranks[to]])

    def receive_text(self, what: str, source: int) -> str:
        request = self.comm.Irecv(found := bytearray(_TEXT_BYTES), source, _OF_DATA + 1)
        self._run(what, iter([Step([request])]), [self.ranks[source]])
        return _unpadded(found)

    # Arrays

    def start(self, transfer: Transfer, x: Array, is_donated: bool) -> Callable[[], Array]:
        """What waits for the result. A device with memory of its own goes through the host's."""
        device, form = x.device, transfer.result
        operand, result = on_host(x), None
        if transfer.kind == "sum" and ((is_donated and x.form == form) or not device.shares_host_memory):
            # MPI would begin by copying the operand. A download is a copy already.
            target, result = operand, x if device.shares_host_memory else None
        elif device.shares_host_memory:
            target = on_host(result := Array.empty(device, form))
        else:
            target = np.empty(form.shape, form.dtype.numpy)
        check, peers = self._check(transfer, x.form)

        def steps(operand: HostArray, target: HostArray) -> Iterator[Step]:
            yield from check
            yield Step(self._requests(transfer, operand, target), moves_data=True)

        task = self.job.start(self, Task(transfer.text, peers, steps(operand, target)))

        def wait() -> Array:
            self.job.wait(task)
            task.step = Step([])  # Its requests may hold the operand, which could then not be overwritten.
            return result or Array.of(device, target)

        return wait

    def _requests(self, transfer: Transfer, x: HostArray, result: HostArray) -> list[Any]:
        comm = self.comm
        match transfer.kind:
            case "sum":
                return [comm.Iallreduce(self.job.mpi.IN_PLACE if x is result else x.reshape(-1), result.reshape(-1))]
            case "scatter_sum":
                return [comm.Ireduce_scatter_block(x.reshape(-1), result.reshape(-1))]
            case "gather":
                return [comm.Iallgather(_bytes(x), _bytes(result))]
            case "all_to_all":
                return [comm.Ialltoall(_bytes(x), _bytes(result))]
            case "broadcast":
                if self.rank == transfer.source:
                    result[...] = x
                return [comm.Ibcast(_bytes(result), transfer.source)]
        received = [] if transfer.source is None else [comm.Irecv(_bytes(result), transfer.source, _OF_DATA)]
        return received + ([] if transfer.to is None else [comm.Isend(_bytes(x), transfer.to, _OF_DATA)])
