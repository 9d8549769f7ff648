"""`Mesh`: the job's ranks as a grid, each with its device."""

from __future__ import annotations

import functools
import math
import os
import warnings
from typing import Any

import numpy as np

from pentad import targets
from pentad.errors import ArgumentError, TraceError
from pentad.nn import tally
from pentad.parallel.channel import Channel
from pentad.parallel.group import Group
from pentad.parallel.job import Job, joined
from pentad.parallel.nccl import NcclChannel
from pentad.runtime.device import Device, chosen_devices
from pentad.targets import get_device
from pentad.targets.cpu.host import worker_count
from pentad.tensor import streams
from pentad.tensor.arguments import integer, number
from pentad.tensor.creation import zeros
from pentad.tensor.trace import active


class Mesh:
    """Joins the ranks that a launcher has started, or stands for one process without it.

    By default `data` takes the ranks that the other axes leave. Each rank gets its host's next GPU, or its share of the
    cores, as the default device, and rank 0's random state. `timeout` is the longest wait for other ranks, in seconds.

    It has this `rank` and the job's `size`, this rank's `device`, and the `transport`: "nccl", "mpi" or "none". `world`
    is the group of all ranks. `data`, `tensor` and `pipeline` are those that differ from this one only along that axis.
    """

    def __init__(
        self,
        data: int | None = None,
        tensor: int = 1,
        pipeline: int = 1,
        *,
        device: str | Device | None = None,
        timeout: float = 1800,
    ) -> None:
        if active.trace:
            raise TraceError("A mesh cannot be made under `jit` or `grad`. Make it when the program starts.")
        if not number("Mesh", "timeout", timeout) > 0:
            raise ArgumentError(f"Mesh: timeout is a positive number of seconds, not {timeout}.")
        job = joined()
        self.rank, self.size = (job.rank, job.size) if job else (0, 1)
        self._shape = _shape(self.size, data, tensor, pipeline)
        if job is None:
            self.device = get_device(device)
            self.world = self.data = self.tensor = self.pipeline = self._beside = Group(self.device, None)
            self.transport = "none"
        else:
            job.timeout = timeout
            self._join(job, device)
        if get_device() is not self.device:
            os.environ["PENTAD_DEVICE"] = self.device.name

    def _join(self, job: Job, device: str | Device | None) -> None:
        everyone = _everyone(job)
        everyone.agree(repr(self))
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
        places = everyone.gather_values("Mesh", [job.host, cores])
        neighbours = [rank for rank, (host, _) in enumerate(places) if host == job.host]
        _share_cores(sum(not set(cores).isdisjoint(places[rank][1]) for rank in neighbours))
        self.device = _own_device(device, neighbours.index(job.rank))

        gpus = everyone.gather_values("Mesh", (card := self.device.card) and f"{job.host} {card}")
        self.transport = "nccl" if all(gpus) and len(set(gpus)) == job.size else "mpi"
        on_gpu = self.device if self.transport == "nccl" else None

        def group(shape: tuple[int, ...], axis: int, apart: bool = False) -> Group:
            # A job of one rank is started to try the transport, so its data axis uses that.
            is_used = shape[axis] > 1 or (job.size == 1 and axis == len(shape) // 2)
            channel = _channel(job, shape, axis, on_gpu, apart) if is_used else None
            return Group(self.device, channel, zeros((), device=self.device) if apart else None)

        self.world = group((job.size,), 0)
        self.pipeline, self.data, self.tensor = (group(self._shape, axis) for axis in range(3))
        # The data axis again, with an order of its own. So a bucket of gradients can overtake other collectives.
        self._beside = group(self._shape, 1, apart=True)

        states = everyone.gather_values("Mesh", random_state(self))
        drawn = ([x for name, x in state["devices"].items() if x[1] and "/" not in name] for state in states)
        if len({repr(sorted(each)) for each in drawn}) > 1:
            warnings.warn(
                "The ranks have drawn different random numbers, so a model that they have made differs among them. "
                "Make the mesh first.",
                stacklevel=3,
            )
        restore_random(states[0], self)
        streams.set_rank(job.rank - self.tensor.rank)
        tally.has_replicas |= self.data.size > 1

    def __repr__(self) -> str:
        return "Mesh(data={1}, tensor={2}, pipeline={0})".format(*self._shape)

    def __deepcopy__(self, memo: dict[int, Any]) -> Mesh:
        return self


def checked_mesh(name: str, mesh: Any) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise ArgumentError(f"{name} takes a parallel.Mesh, not {type(mesh).__name__}.")
    return mesh


def _shape(size: int, data: int | None, tensor: int, pipeline: int) -> tuple[int, int, int]:
    """The last axis runs fastest, so that the ranks which talk most are neighbours on one host."""
    given = {"data": 1 if data is None else data, "tensor": tensor, "pipeline": pipeline}
    for name, count in given.items():
        if integer("Mesh", name, count) < 1:
            raise ArgumentError(f"Mesh: {name} is a number of ranks, at least 1, not {count}.")
    shape = int(pipeline), int(max(1, size // (tensor * pipeline)) if data is None else data), int(tensor)
    if math.prod(shape) != size:
        raise ArgumentError(
            f"A mesh of data={shape[1]}, tensor={tensor} and pipeline={pipeline} needs {math.prod(shape)} "
            f"rank{'s' * (math.prod(shape) > 1)}, but the job has {size}. Start it with mpiexec -n {math.prod(shape)}."
        )
    return shape


@functools.cache
def _everyone(job: Job) -> Channel:
    return Channel(job, job.world, range(job.size))


@functools.cache
def _channel(job: Job, shape: tuple[int, ...], axis: int, on_gpu: Device | None, apart: bool = False) -> Channel:
    """Among the ranks that differ from this one only along `axis`. MPI has few communicators, so meshes share them.

    With `apart`, the cache gives a second one among the same ranks.
    """
    grid = np.moveaxis(np.arange(job.size).reshape(shape), axis, -1).reshape(-1, shape[axis])
    (ranks,) = (row for row in grid.tolist() if job.rank in row)
    _everyone(job).agree("Mesh")  # A split would wait for ever for a rank that has ended.
    comm = job.world.Split(ranks[0], job.rank)
    return NcclChannel(job, comm, ranks, on_gpu) if on_gpu else Channel(job, comm, ranks)


def _share_cores(sharers: int) -> None:
    share = os.environ.setdefault("PENTAD_THREADS", str(max(1, worker_count() // sharers)))
    if (cpu := targets.if_open("cpu")) and str(cpu.units) != share:
        warnings.warn(
            f"This rank keeps {cpu.units} workers, though its share of the cores is {share}. "
            "Make the mesh before any tensor.",
            stacklevel=4,
        )


def _own_device(asked: str | Device | None, place: int) -> Device:
    """A kind of device without a number means this rank's own."""
    asked = asked or next(reversed(chosen_devices.get()), None) or os.environ.get("PENTAD_DEVICE")
    asked = asked or targets.best_present()
    if isinstance(asked, str) and asked in targets.BACK_ENDS:
        return get_device(f"{asked}:{place % max(1, targets.back_end(asked).count())}")
    return get_device(asked)


def random_state(mesh: Mesh) -> dict[str, Any]:
    return streams.snapshot() | {"own": mesh.device.name}


def restore_random(state: dict[str, Any], mesh: Mesh) -> None:
    """The state may be that of a rank with another GPU."""
    devices, own = state["devices"], state["own"]
    renamed = {
        mesh.device.name + name.removeprefix(own): x for name, x in devices.items() if name.partition("/")[0] == own
    }
    others = {name: x for name, x in devices.items() if name.partition("/")[0] != mesh.device.name}
    streams.restore({"seed": state["seed"], "devices": others | renamed})
