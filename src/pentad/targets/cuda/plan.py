"""Runs a schedule on a GPU as one CUDA graph. Launches whose addresses have changed are patched."""

import ctypes
import functools
import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pentad.errors import KernelError
from pentad.ir import TensorMap
from pentad.runtime.callers import current
from pentad.runtime.device import Plan
from pentad.runtime.launch import FIRST_BINDING, REPORT, ZERO, Launch, Schedule, Word
from pentad.runtime.view import View
from pentad.targets.cuda import faults
from pentad.targets.cuda.driver import Owned, call, check, cu, direct
from pentad.targets.cuda.queue import CudaQueue

_FEWEST_FOR_GRAPH = 3  # Below this, launching directly is quicker than patching.
_GRID_LIMIT = 65535  # Along y and z.


@dataclass(frozen=True, eq=False)
class Function:
    module: Owned
    handle: Any
    shared_bytes: int


def _pointer(handle: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(int(handle))


class _Configuration(ctypes.Structure):
    """The driver's CUlaunchConfig."""

    _fields_ = (
        ("sizes", ctypes.c_uint * 7),  # The grid, the block, and the bytes of shared memory.
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class _Node:
    """A launch. The driver reads its arguments through pointers, most of which lead straight into the run's table.

    Constants lie here, and so do the `derived` arguments: addresses with an offset, and tensor maps.
    """

    def __init__(self, launch: Launch, function: Function, schedule: Schedule, table: int, stream: Any) -> None:
        self.words = [*map(schedule.word, launch.arguments), Word(REPORT, 0)]
        self._maps = {
            i: (parameter.type, argument)
            for i, (parameter, argument) in enumerate(zip(launch.kernel.parameters, launch.arguments, strict=True))
            if isinstance(parameter.type, TensorMap) and isinstance(argument, View)
        }
        self.derived = [
            i for i, (entry, addend) in enumerate(self.words) if (entry != ZERO and addend) or i in self._maps
        ]
        self._values = (ctypes.c_uint64 * len(self.words))(*[word.addend for word in self.words])
        first = ctypes.addressof(self._values)
        self._pointers = (ctypes.c_uint64 * len(self.words))(
            *[
                first + 8 * i if entry == ZERO or addend else table + 8 * entry
                for i, (entry, addend) in enumerate(self.words)
            ]
        )
        self._encoded: dict[int, Any] = {}
        self._configuration = (function.handle, *launch.grid, *launch.kernel.threads, function.shared_bytes)
        configuration = _Configuration(self._configuration[1:], int(stream))
        self.launch_arguments = (
            ctypes.byref(configuration),
            _pointer(function.handle),
            ctypes.byref(self._pointers),
            None,
        )

    def derive(self, position: int, table: Sequence[int]) -> None:
        entry, addend = self.words[position]
        self._values[position] = table[entry] + addend
        if position in self._maps:
            self._encoded[position] = encode_tensor_map(*self._maps[position], table[entry] + addend)
            self._pointers[position] = self._encoded[position].getPtr()

    def graph_parameters(self) -> Any:
        p = cu.CUDA_KERNEL_NODE_PARAMS()
        p.func, p.gridDimX, p.gridDimY, p.gridDimZ, *block, p.sharedMemBytes = self._configuration
        p.blockDimX, p.blockDimY, p.blockDimZ = block
        p.kernelParams = ctypes.addressof(self._pointers)
        return p


class CudaPlan(Plan):
    def __init__(self, schedule: Schedule, functions: list[Function]) -> None:
        for launch in schedule.launches:
            if max(launch.grid[1:]) > _GRID_LIMIT:
                raise KernelError(f"On cuda, a grid's y and z are at most {_GRID_LIMIT:,}, not {launch.grid}. Use x.")
        self._functions = functions
        # Each queue has its own: launches of one graph wait for each other, and a queue's lock guards the table.
        self._instances: dict[CudaQueue, _Instance] = {}

    def enqueue(self, queue: CudaQueue, bindings: Sequence[int]) -> None:
        if (instance := self._instances.get(queue)) is None:
            instance = self._instances[queue] = _Instance(queue, self.schedule, self._functions)
        queue.callers.unchecked[current.caller] = object()
        instance.run(bindings)


class _Instance:
    """A plan on one queue."""

    def __init__(self, queue: CudaQueue, schedule: Schedule, functions: list[Function]) -> None:
        self._queue, self._arena_bytes = queue, schedule.arena_bytes
        entries = FIRST_BINDING + len(schedule.bindings)
        self._memory = (ctypes.c_uint64 * entries)()
        self._pack_into = struct.Struct(f"{entries}Q").pack_into
        self._nodes = [
            _Node(launch, function, schedule, ctypes.addressof(self._memory), queue.stream)
            for launch, function in zip(schedule.launches, functions, strict=True)
        ]
        kernels = [launch.kernel for launch in schedule.launches]
        self._names = faults.names(kernels)
        self._each_name = [faults.names([kernel]) for kernel in kernels] if faults.one_by_one() else None
        self._is_graph = len(self._nodes) >= _FEWEST_FOR_GRAPH and not self._each_name
        # By table entry: the arguments to derive again when it changes, and the graph's nodes to patch.
        self._derived: defaultdict[int, list[tuple[_Node, int]]] = defaultdict(list)
        self._readers: defaultdict[int, set[_Node]] = defaultdict(set)
        for node in self._nodes:
            for position in node.derived:
                self._derived[node.words[position].entry].append((node, position))
            for word in node.words if self._is_graph else ():
                self._readers[word.entry].add(node)
        self._watched = sorted({*self._derived, *self._readers})
        self._table: Sequence[int | None] = [None] * entries
        self._graph: Owned | None = None
        self._enter = functools.partial(direct("cuCtxSetCurrent"), _pointer(queue.context))
        self._launch = direct("cuLaunchKernelEx")

    def run(self, bindings: Sequence[int]) -> None:
        queue = self._queue
        self._enter()  # If it fails, so does the launch.
        table = (0, self._arena_bytes and queue.arena(self._arena_bytes), queue.report_address, *bindings)
        if table != self._table:
            self._pack_into(self._memory, 0, *table)
            if self._watched:
                self._patch(table)
            self._table = table
        if self._each_name:
            self._run_one_by_one(self._each_name)
            return
        queue.unfinished.add(self._names)
        if not self._is_graph:
            for node in self._nodes:
                if code := self._launch(*node.launch_arguments):
                    check(self._launch, cu.CUresult(code))
            return
        self._graph = self._graph or self._build_graph()
        call(cu.cuGraphLaunch, self._graph.handle, queue.stream)

    def _run_one_by_one(self, names: Sequence[faults.Names]) -> None:
        for node, name in zip(self._nodes, names, strict=True):
            self._queue.unfinished.add(name)
            check(self._launch, cu.CUresult(self._launch(*node.launch_arguments)))
            self._queue.drain()

    def _patch(self, table: Sequence[int]) -> None:
        # Until all of this has succeeded, no entry counts as bound.
        before, self._table, changed = self._table, [None] * len(table), set[_Node]()
        for entry in self._watched:
            if table[entry] != before[entry]:
                changed |= self._readers[entry]
                for node, position in self._derived[entry]:
                    node.derive(position, table)
        if self._graph:
            for node in changed:
                call(
                    cu.cuGraphExecKernelNodeSetParams, self._graph.handle, self._handles[node], node.graph_parameters()
                )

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
    if type_.sweep:
        lowest, highest, steps = map(list, zip(*type_.sweep[::-1], strict=True))
        box, steps = [lowest, highest, *type_.box[::-1]], [1, *steps, 1]
    else:
        box = [[cu.cuuint32_t(size) for size in type_.box[::-1]]]
        steps = [1] * view.ndim
    return call(
        cu.cuTensorMapEncodeIm2col if type_.sweep else cu.cuTensorMapEncodeTiled,
        getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kinds[itemsize]}"),
        view.ndim,
        address,
        [cu.cuuint64_t(size) for size in view.shape[::-1]],
        [cu.cuuint64_t(stride) for stride in strides],
        *box,
        [cu.cuuint32_t(step) for step in steps],
        cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cu.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
        cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
