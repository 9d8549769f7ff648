"""Runs a schedule on a GPU as one CUDA graph. Launches whose addresses have changed are patched."""

import ctypes
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pentad.errors import KernelError
from pentad.ir import TensorMap
from pentad.runtime.device import Plan
from pentad.runtime.launch import REPORT, Launch, Schedule, Word
from pentad.runtime.view import View
from pentad.targets.cuda.driver import Owned, call, cu
from pentad.targets.cuda.queue import CudaQueue

_FEWEST_FOR_GRAPH = 3  # Below this, launching directly is quicker than patching.
_GRID_LIMIT = 65535  # Along y and z.


@dataclass(frozen=True, eq=False)
class Function:
    module: Owned
    handle: Any
    shared_bytes: int


class _Node:
    """A launch, with its arguments laid out as the driver reads them."""

    def __init__(self, launch: Launch, function: Function, schedule: Schedule) -> None:
        if max(launch.grid[1:]) > _GRID_LIMIT:
            raise KernelError(f"On cuda, a grid's y and z are at most {_GRID_LIMIT:,}, not {launch.grid}. Use x.")
        self.words = [*map(schedule.word, launch.arguments), Word(REPORT, 0)]
        self._values = (ctypes.c_uint64 * len(self.words))()
        first = ctypes.addressof(self._values)
        self._pointers = (ctypes.c_uint64 * len(self.words))(*range(first, first + 8 * len(self.words), 8))
        self._maps = {
            i: (parameter.type, argument)
            for i, (parameter, argument) in enumerate(zip(launch.kernel.parameters, launch.arguments, strict=True))
            if isinstance(parameter.type, TensorMap) and isinstance(argument, View)
        }
        self._encoded: dict[int, Any] = {}
        self._configuration = (function.handle, *launch.grid, *launch.kernel.threads, function.shared_bytes)

    def set(self, position: int, table: Sequence[int]) -> None:
        entry, addend = self.words[position]
        self._values[position] = table[entry] + addend
        if position in self._maps:
            self._encoded[position] = encode_tensor_map(*self._maps[position], table[entry] + addend)
            self._pointers[position] = self._encoded[position].getPtr()

    def launch(self, stream: Any) -> None:
        call(cu.cuLaunchKernel, *self._configuration, stream, ctypes.addressof(self._pointers), 0)

    def graph_parameters(self) -> Any:
        p = cu.CUDA_KERNEL_NODE_PARAMS()
        p.func, p.gridDimX, p.gridDimY, p.gridDimZ, *block, p.sharedMemBytes = self._configuration
        p.blockDimX, p.blockDimY, p.blockDimZ = block
        p.kernelParams = ctypes.addressof(self._pointers)
        return p


class CudaPlan(Plan):
    def __init__(self, queue: CudaQueue, schedule: Schedule, functions: list[Function]) -> None:
        self._queue, self._arena_bytes, self._functions = queue, schedule.arena_bytes, functions
        self._nodes = [_Node(launch, f, schedule) for launch, f in zip(schedule.launches, functions, strict=True)]
        self._readers: defaultdict[int, list[tuple[_Node, int]]] = defaultdict(list)  # By table entry.
        for node in self._nodes:
            for position, word in enumerate(node.words):
                self._readers[word.entry].append((node, position))
        self._table: Sequence[int | None] = ()
        self._graph: Owned | None = None

    def _run(self, queue: CudaQueue, bindings: Sequence[int]) -> None:
        queue.enter()
        changed = self._bind((0, queue.arena(self._arena_bytes), queue.report_address, *bindings))
        if len(self._nodes) < _FEWEST_FOR_GRAPH:
            for node in self._nodes:
                node.launch(queue.stream)
            return
        if self._graph is None:
            self._graph = self._build_graph()
        else:
            for node in changed:
                call(
                    cu.cuGraphExecKernelNodeSetParams,
                    self._graph.handle,
                    self._handles[node],
                    node.graph_parameters(),
                )
        call(cu.cuGraphLaunch, self._graph.handle, queue.stream)

    def _bind(self, table: Sequence[int]) -> set[_Node]:
        changed = set()
        if table != self._table:
            for entry, (old, new) in enumerate(zip(self._table or [None] * len(table), table, strict=True)):
                for node, position in self._readers[entry] if old != new else ():
                    node.set(position, table)
                    changed.add(node)
            self._table = table
        return changed

    def _build_graph(self) -> Owned:
        context = self._queue.context
        # It owns the nodes' handles.
        self._source = Owned(context, call(cu.cuGraphCreate, 0), cu.cuGraphDestroy)
        self._handles: dict[_Node, Any] = {}
        before: list[Any] = []
        for node in self._nodes:
            before = [call(cu.cuGraphAddKernelNode, self._source.handle, before, len(before), node.graph_parameters())]
            self._handles[node] = before[0]
        return Owned(context, call(cu.cuGraphInstantiate, self._source.handle, 0), cu.cuGraphExecDestroy)


def encode_tensor_map(type_: TensorMap, view: View, address: int) -> Any:
    """The driver lists axes from the fastest to the slowest, and leaves out the first stride."""
    itemsize = view.dtype.itemsize
    kinds = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}  # It only moves bits, and fills with zeros.
    swizzle = f"{type_.swizzle}B" if type_.swizzle else "NONE"
    # An axis of size 1 has no stride of its own, but the driver wants a positive multiple of 16 bytes.
    strides = [max(stride * itemsize, 16) for stride in view.strides[-2::-1]]
    return call(
        cu.cuTensorMapEncodeTiled,
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kinds[itemsize]}"),
        view.ndim,
        address,
        [cu.cuuint64_t(size) for size in view.shape[::-1]],
        [cu.cuuint64_t(stride) for stride in strides],
        [cu.cuuint32_t(size) for size in type_.box[::-1]],
        [cu.cuuint32_t(1)] * view.ndim,
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
