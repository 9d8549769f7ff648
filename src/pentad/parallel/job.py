"""This process among the others that a launcher has started: how it waits for them, and how the job ends.

Every call into MPI that could wait is a nonblocking one, which is then polled. So a rank that waits gives its core
away, notices when a peer has left, and has a time limit.
"""

from __future__ import annotations

import atexit
import functools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pentad.errors import ParallelError
from pentad.extras import install_command
from pentad.runtime import observer

_EAGER_SECONDS, _POLL_SECONDS = 3e-4, 5e-4
_MEANWHILE_SECONDS = 2e-3  # Each of these polls interrupts a kernel, unless there is a core to spare.
_GRACE_SECONDS = 3  # A rank that has left may have done its part, and its message may still be on the way.


class Step(NamedTuple):
    requests: list[Any]
    moves_data: bool = False  # If not, it waits for the peers to arrive.


class Task:
    """One collective. Each of its steps is taken when the requests of the one before are complete."""

    def __init__(self, text: str, peers: Sequence[int], steps: Iterator[Step]) -> None:
        self.text, self.peers, self.steps, self.step = text, peers, steps, Step([])
        self.is_done = False
        self.error: Exception | None = None


def launched_ranks() -> int | None:
    """How many the launcher says that it has started. Slurm's single task is a program like any other."""
    for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"):
        if name in os.environ:
            return int(os.environ[name])
    return tasks if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1 else None


@functools.cache
def joined() -> Job | None:
    """None for a process that runs alone, which needs no MPI."""
    if (launched := launched_ranks()) is None:
        return None
    if (job := Job()).size == 1 < launched:
        raise ParallelError(
            f"The launcher started {launched} ranks, but MPI sees each alone. Use the mpiexec of the MPI library that "
            "mpi4py loads or, under Slurm, srun's option --mpi."
        )
    job.guard()
    return job


def _fail_early(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """Until a rank has joined, MPICH's launcher heeds a signal, but lets the others wait on after an exit status."""
    sys.stdout.flush()
    sys.stderr.write(f"{_account(error)}Rank {os.environ['PMI_RANK']} raised {kind.__name__}. The job ends.\n")
    sys.stderr.flush()
    os.kill(os.getpid(), signal.SIGTERM)


def _account(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


if "PMI_RANK" in os.environ:
    sys.excepthook = _fail_early


class Job:
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # The second, if it finds no MPI library.
            raise ParallelError(f"Several ranks need MPI ({error}): {install_command('mpi')}") from None
        self.mpi: Any = MPI
        self.world = MPI.COMM_WORLD.Dup()  # The program's own use of MPI stays apart.
        self.rank, self.size, self.host = self.world.rank, self.world.size, socket.gethostname()
        self.timeout = 1800.0
        self._lock, self._has_work = threading.Lock(), threading.Event()
        self._queues: dict[Any, deque[Task]] = {}  # Those of one channel run in the order in which they came.
        self._is_lost = False  # Whether a wait was given up. The collective is still queued, and bars its channel.
        self._left: dict[int, float] = {}  # When each peer was seen to have ended.
        threading.Thread(target=self._advance_meanwhile, name="pentad collectives", daemon=True).start()

    def __str__(self) -> str:
        return f"Rank {self.rank} of {self.size}, on {self.host},"

    # Tasks

    def start(self, channel: Any, task: Task, is_awaited: bool = False) -> Task:
        with self._lock:
            self._queues.setdefault(channel, deque()).append(task)
        if self._advance() and not is_awaited:
            self._has_work.set()
        return task

    def _advance(self) -> bool:
        """Whether anything is left to do."""
        with self._lock:
            for channel, tasks in list(self._queues.items()):
                while tasks and self._finishes(tasks[0]):
                    tasks.popleft().is_done = True
                if not tasks:
                    del self._queues[channel]
            return bool(self._queues)

    def _finishes(self, task: Task) -> bool:
        try:
            while self.mpi.Request.Testall(task.step.requests):
                task.step = next(task.steps)
        except StopIteration:
            return True
        except Exception as error:  # It belongs to whoever waits for this task.
            task.error = error
            return True
        return False

    def _advance_meanwhile(self) -> None:
        """MPI moves data only inside its calls, so somebody has to make them while the kernels run."""
        while self._has_work.wait():
            self._has_work.clear()
            time.sleep(_MEANWHILE_SECONDS)
            while self._advance():
                time.sleep(_MEANWHILE_SECONDS)

    def wait(self, task: Task) -> None:
        began = time.monotonic()
        with observer.span("wait", f"wait for {task.text}"):
            while not task.is_done:
                self._advance()
                waited = time.monotonic() - began
                if waited > _GRACE_SECONDS:
                    self._require_hope(task, waited)
                if waited < _EAGER_SECONDS or task.step.moves_data:
                    os.sched_yield()
                elif not task.is_done:
                    time.sleep(min(waited / 16, _POLL_SECONDS))
        if task.error:
            raise task.error

    def _require_hope(self, task: Task, waited: float) -> None:
        now = self._note_farewells()
        gone = [rank for rank in task.peers if now - self._left.get(rank, now) > _GRACE_SECONDS]
        self._is_lost |= bool(gone and not task.step.moves_data) or waited > self.timeout
        if gone and not task.step.moves_data:
            raise ParallelError(f"Rank {gone[0]} has ended, while rank {self.rank} waits for it in {task.text}.")
        if waited > self.timeout:
            raise ParallelError(
                f"Rank {self.rank} has waited {waited:.0f} s in {task.text}. Either the others are in another "
                "collective, or the mesh needs a longer timeout."
            )

    # Ending

    def guard(self) -> None:
        """From now on, this rank's failure ends the job and names the rank, and its end is told to the others."""
        self._farewells = self.world.Dup()
        # A killed process can say nothing, and MPICH's launcher names only its id. This shell outlives it to speak.
        # It keeps the launcher's pipes open until then, and dies with the process group when the launcher cleans up.
        script = 'read _ || echo "$0 was killed. The job ends." >&2'
        self._witness = subprocess.Popen(["/bin/sh", "-c", script, str(self)], stdin=subprocess.PIPE, close_fds=False)
        self._process = os.getpid()
        sys.excepthook = self._abort
        atexit.register(self._leave)

    def _abort(self, kind: type[BaseException], error: BaseException, trace: Any) -> None:
        self._end_all(f"{_account(error)}{self} raised {kind.__name__}.")

    def _end_all(self, reason: str) -> None:
        sys.stdout.flush()
        sys.stderr.write(f"{reason} The job ends.\n")
        sys.stderr.flush()
        self._witness.communicate(b"\n")
        time.sleep(0.2)  # A launcher that is told to abort drops the output that it has not yet passed on.
        self.mpi.COMM_WORLD.Abort(1)

    def _note_farewells(self) -> float:
        while self._farewells.Iprobe(status=(status := self.mpi.Status())):
            self._farewells.Recv(bytearray(), status.source)
            self._left[status.source] = time.monotonic()
        return time.monotonic()

    def _leave(self) -> None:
        """MPI's own ending would wait, without a word, for a peer that is waiting for this rank."""
        if os.getpid() != self._process:
            return
        if self._is_lost:
            self._end_all(f"{self} has given up a collective.")
        sys.stdout.flush()
        sent = [] if self.mpi.Is_finalized() else [self._farewells.Isend(b"", rank) for rank in range(self.size)]
        while sent and not (self.mpi.Request.Testall(sent) and len(self._left) == self.size):
            self._note_farewells()
            time.sleep(4 * _POLL_SECONDS)
        self._lock.acquire()  # The other thread must stay out of MPI from here on.
        self._witness.communicate(b"\n")
