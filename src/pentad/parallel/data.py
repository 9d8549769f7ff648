"""Data parallelism: every rank along the data axis has the same weights, and its own part of each batch."""

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from pentad.errors import ArgumentError
from pentad.ir.types import DType
from pentad.nn.module import Module, Parameter
from pentad.optim.gradients import float_leaves, mapped, widened
from pentad.optim.optimizer import Optimizer
from pentad.parallel.group import Group
from pentad.parallel.guards import require_ranks_count_alike, require_same_weights
from pentad.parallel.mesh import Mesh, checked_mesh
from pentad.tensor.arguments import integer
from pentad.tensor.creation import astype, zeros
from pentad.tensor.functions import concat, reshape
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.trace import active
from pentad.tensor.tree import flatten, outline

Tree = TypeVar("Tree")


def _buckets(tensors: Sequence[Tensor], limit: int) -> Iterator[list[int]]:
    """Positions, from the last, since a backward pass ends with the first layer. A large tensor needs no packing."""
    unfinished: dict[DType, list[int]] = {}
    filled: dict[DType, int] = {}
    for i, x in reversed(list(enumerate(tensors))):
        if (nbytes := x.size * x.dtype.itemsize) >= limit:
            yield [i]
            continue
        unfinished.setdefault(x.dtype, []).append(i)
        filled[x.dtype] = filled.get(x.dtype, 0) + nbytes
        if filled[x.dtype] >= limit:
            del filled[x.dtype]
            yield unfinished.pop(x.dtype)
    yield from unfinished.values()


def _in_buckets(
    group: Group, tensors: Sequence[Tensor], limit: int | None, collective: Callable[[str, Tensor], Tensor]
) -> list[Tensor]:
    """A collective of each tensor, in few calls. `collective` is also given a note on what its operand holds."""
    # Beside the cost of a call, packing is nearly free on a GPU, and dear on a CPU.
    limit = limit or (1 << 19 if group._device.shares_host_memory else 25 << 20)
    results = list(tensors)
    for places in _buckets(tensors, limit):
        members = [tensors[i] for i in places]
        packed = concat([reshape(x, (x.size,)) for x in members]) if len(members) > 1 else members[0]
        layout = zlib.crc32(repr([(i, tensors[i].shape) for i in places]).encode())
        note = f"tensors {places[-1]} to {places[0]}, layout {layout:08x}"
        result = reshape(collective(note, packed), (packed.size,))
        for i, x, end in zip(places, members, itertools.accumulate(x.size for x in members), strict=True):
            results[i] = reshape(result[end - x.size : end], x.shape)
    return results


def _carrier(mesh: Mesh) -> Group:
    return mesh.data if active.trace and active.trace.differentiating else mesh._beside


def _averaged(name: str, tensors: Sequence[Tensor], mesh: Mesh, limit: int | None, names: str = "") -> list[Tensor]:
    text = f"{name} (names {zlib.crc32(names.encode()):08x}, "  # Another order might have the same shapes.
    group = _carrier(mesh)
    wide = [widened(group._operand(name, x)) for x in tensors]
    sums = _in_buckets(group, wide, limit, lambda note, x: group._collective(f"{text}{note})", "sum", x))
    return [astype(total * (1 / group.size), x.dtype) for total, x in zip(sums, tensors, strict=True)]


def average_gradients(gradients: Tree, mesh: Mesh, *, bucket_bytes: int | None = None) -> Tree:
    """The mean of each gradient along the data axis. Under `jit`, a bucket travels while the backward pass goes on."""
    name = "average_gradients"
    leaves = float_leaves(name, gradients)
    if bucket_bytes is not None and integer(name, "bucket_bytes", bucket_bytes) < 1:
        raise ArgumentError(f"{name}: bucket_bytes is at least 1, not {bucket_bytes}.")
    if checked_mesh(name, mesh).data._channel is None:
        return gradients
    if mesh.data.size > 1:
        require_same_weights(mesh.data, gradients)
        require_ranks_count_alike(_carrier(mesh))
    means = iter(_averaged(name, leaves, mesh, bucket_bytes, outline(flatten(gradients, []))))
    return mapped(lambda _: next(means), gradients)


def average_parameters(model: Module, mesh: Mesh) -> None:
    """Replaces the trained parameters, and the buffers of floats, by their means along the data axis."""
    name = "average_parameters"
    if not isinstance(model, Module):
        raise ArgumentError(f"{name} takes a module, not {type_name(model)}.")
    if checked_mesh(name, mesh).data.size > 1:
        trained = (x for x in model.parameters() if x.requires_grad)
        tensors = [x for x in (*trained, *model.buffers()) if x.dtype.is_float]
        for tensor, mean in zip(tensors, _averaged(name, tensors, mesh, None), strict=True):
            tensor[...] = mean


def shard_optimizer(optimizer: Optimizer, mesh: Mesh) -> None:
    """From now on, one rank along the data axis keeps a parameter's state, moves it, and sends it to the others."""
    if not isinstance(optimizer, Optimizer):
        raise ArgumentError(f"shard_optimizer takes an optimizer, not {type_name(optimizer)}.")
    if optimizer.is_sharded:
        raise ArgumentError("This optimizer is sharded already.")
    if (group := checked_mesh("shard_optimizer", mesh).data).size == 1:
        return
    owners, loads = dict[Parameter, int](), [0] * group.size
    for parameter in sorted(optimizer.model.parameters(), key=lambda x: (not x.requires_grad, -x.size)):
        owners[parameter] = lightest = loads.index(min(loads))
        loads[lightest] += parameter.size

    def exchange(moved: list[Parameter]) -> None:
        for root in range(group.size):

            def broadcast(note: str, x: Tensor) -> Tensor:
                x = x if root == group.rank else zeros(x.shape, dtype=x.dtype, device=x.device)
                return group._collective(f"a sharded optimizer's step ({note})", "broadcast", x, None, root)

            own = [x for x in moved if owners.get(x) == root]
            for parameter, new in zip(own, _in_buckets(group, own, None, broadcast), strict=True):
                if root != group.rank:
                    parameter[...] = new

    optimizer.share_out(frozenset(x for x, owner in owners.items() if owner != group.rank), exchange)
