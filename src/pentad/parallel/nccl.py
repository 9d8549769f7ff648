"""The same collectives on NCCL, for ranks that each have a GPU of their own. MPI still carries their agreement."""

import atexit
import math
from collections.abc import Callable, Sequence
from typing import Any

from pentad.errors import ParallelError
from pentad.extras import install_command
from pentad.parallel.channel import Channel, Transfer
from pentad.parallel.job import Job
from pentad.runtime.array import Array
from pentad.runtime.device import Device


def _library() -> Any:
    """nccl4py's bindings take plain addresses. Its upper layer would look for PyTorch and CuPy at every call."""
    try:
        from nccl.bindings import nccl

        nccl.get_version()
    except (ImportError, RuntimeError) as error:  # The second, if it finds no NCCL library.
        raise ParallelError(f"Several GPUs need NCCL ({error}): {install_command('nccl')}") from None
    return nccl


class NcclChannel(Channel):
    """It has a queue of its own. Queues order themselves by the memory that they use, so a wait has nothing to do."""

    def __init__(self, job: Job, comm: Any, ranks: Sequence[int], device: Device) -> None:
        super().__init__(job, comm, ranks)
        self._nccl, self._device = _library(), device
        self._handle: Any = None
        self._queue: Any = None

    def _connect(self) -> None:
        """At the first collective, since a communicator takes memory on the GPU."""
        nccl = self._nccl
        self._queue = self._device.take_queue()
        self._queue.enter()
        own = bytes(nccl.get_unique_id()).hex() if self.rank == 0 else None
        identity = bytearray.fromhex(self.gather_values("the start of NCCL", own)[0])
        self._handle = nccl.comm_init_rank_scalable(self.size, self.rank, 1, identity, 0)
        atexit.register(self._device.finish, self._queue)  # Its peers need this rank's last collective to be run.

    def start(self, transfer: Transfer, x: Array, is_donated: bool) -> Callable[[], Array]:
        # The host waits here, while the GPU works off its queue. So all ranks launch their collectives in one order.
        self._run(transfer.text, *self._check(transfer, x.form))
        if self._handle is None:
            self._connect()
        result = Array.empty(self._device, transfer.result)
        self._queue.enter()
        with self._queue.lock, self._device.using(self._queue, [x.buffer], [result.buffer]):
            try:
                self._launch(transfer, x, result)
            except self._nccl.NCCLError as error:
                raise ParallelError(f"NCCL failed in {transfer.text}: {error}") from None
        return lambda: result

    def _launch(self, transfer: Transfer, x: Array, result: Array) -> None:
        nccl, last = self._nccl, (self._handle, int(self._queue.stream))
        given, wanted = (math.prod(each.form.shape) * each.form.dtype.itemsize for each in (x, result))
        byte = int(nccl.DataType.Uint8)
        if transfer.kind in ("sum", "scatter_sum"):
            dtype = int(getattr(nccl.DataType, str(x.form.dtype).capitalize()))
            function = nccl.all_reduce if transfer.kind == "sum" else nccl.reduce_scatter
            function(x.address, result.address, math.prod(result.form.shape), dtype, int(nccl.RedOp.Sum), *last)
        elif transfer.kind == "gather":
            nccl.all_gather(x.address, result.address, given, byte, *last)
        elif transfer.kind == "broadcast":
            nccl.broadcast(x.address, result.address, given, byte, transfer.source, *last)
        else:
            if transfer.kind == "all_to_all":
                given = wanted = given // self.size
                sends = receives = [(peer, peer * given) for peer in range(self.size)]
            else:
                sends, receives = ([] if peer is None else [(peer, 0)] for peer in (transfer.to, transfer.source))
            nccl.group_start()  # One after the other, each rank's send would wait for a receive behind another send.
            for peer, offset in sends:
                nccl.send(x.address + offset, given, byte, peer, *last)
            for peer, offset in receives:
                nccl.recv(result.address + offset, wanted, byte, peer, *last)
            nccl.group_end()
