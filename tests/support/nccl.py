"""Stands in for nccl4py's bindings, on host memory and MPI, with the meaning that NCCL's manual gives each call."""

import ctypes
import enum

import numpy as np
from mpi4py import MPI


class NcclOnHost:
    DataType = enum.IntEnum("DataType", "Int8 Uint8 Int32 Uint32 Int64 Uint64 Float16 Float32 Float64", start=0)
    RedOp = enum.IntEnum("RedOp", "Sum", start=0)
    NCCLError = type("NCCLError", (Exception,), {})

    def __init__(self, comm):
        self._comm, self._grouped = comm, None

    def _at(self, address, count, datatype):
        dtype = np.dtype(self.DataType(datatype).name.lower())
        return np.frombuffer((ctypes.c_byte * (count * dtype.itemsize)).from_address(address), dtype)

    def get_unique_id(self):
        return np.random.bytes(128)

    def comm_init_rank_scalable(self, nranks, myrank, n_id, comm_ids, config):
        assert (nranks, myrank, len(comm_ids)) == (self._comm.size, self._comm.rank, 128 * n_id)
        assert self._comm.allgather(comm_ids) == [comm_ids] * nranks
        return self._comm

    def all_reduce(self, sendbuff, recvbuff, count, datatype, op, comm, stream):
        comm.Allreduce(self._at(sendbuff, count, datatype), self._at(recvbuff, count, datatype))

    def reduce_scatter(self, sendbuff, recvbuff, recvcount, datatype, op, comm, stream):
        given = self._at(sendbuff, recvcount * comm.size, datatype)
        comm.Reduce_scatter_block(given, self._at(recvbuff, recvcount, datatype))

    def all_gather(self, sendbuff, recvbuff, sendcount, datatype, comm, stream):
        comm.Allgather(self._at(sendbuff, sendcount, datatype), self._at(recvbuff, sendcount * comm.size, datatype))

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, comm, stream):
        self._at(recvbuff, count, datatype)[:] = comm.bcast(self._at(sendbuff, count, datatype), root)

    def group_start(self):
        self._grouped = []

    def send(self, sendbuff, count, datatype, peer, comm, stream):
        self._grouped.append(comm.Isend(self._at(sendbuff, count, datatype), peer))

    def recv(self, recvbuff, count, datatype, peer, comm, stream):
        self._grouped.append(comm.Irecv(self._at(recvbuff, count, datatype), peer))

    def group_end(self):
        MPI.Request.Waitall(self._grouped)
        self._grouped = None
