"""Data parallelism: every rank along the data axis has the same weights, and its own part of each batch."""

import functools
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from pentad.errors import ArgumentError, DTypeError, ShapeError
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
from pentad.tensor.tree import flatten, outline, unflatten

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
    if optimizer._exchange:
        raise ArgumentError("This optimizer is sharded already.")
    if (group := checked_mesh("shard_optimizer", mesh).data).size == 1:
        return
    owners, loads = dict[Parameter, int](), [0] * group.size
    for parameter in sorted(optimizer._model.parameters(), key=lambda x: (not x.requires_grad, -x.size)):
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


# Batches


def batch_size(name: str, batch: Any) -> int:
    """The length of the first axis, which all of a batch's arrays share."""
    flatten(batch, leaves := list[Any]())
    for x in leaves:
        if not isinstance(x, Tensor | np.ndarray | None):
            raise DTypeError(
                f"{name} takes tensors or NumPy arrays, in any tuples and dictionaries, not {type_name(x)}."
            )
    shapes = [x.shape for x in leaves if x is not None]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
        raise ShapeError(f"{name} needs arrays whose first axes have one length, not the shapes {shapes}.")
    return shapes[0][0]


def rows(batch: Tree, key: Any) -> Tree:
    structure = flatten(batch, leaves := list[Any]())
    return unflatten(structure, (None if x is None else x[key] for x in leaves))


def split_batch(batch: Tree, mesh: Mesh) -> Tree:
    """This rank's rows of each tensor or NumPy array. They must share out evenly, or the means would be wrong."""
    group, size = checked_mesh("split_batch", mesh).data, batch_size("split_batch", batch)
    if size % group.size:
        raise ShapeError(f"split_batch cannot share a batch of {size} evenly among {group.size} ranks.")
    return rows(batch, slice(size // group.size * group.rank, size // group.size * (group.rank + 1)))


def map_batch(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """For inference: each rank applies `function` to its rows of the arguments, and all get the whole result."""
    group = checked_mesh("map_batch", mesh).data
    if not callable(function):
        raise ArgumentError(f"map_batch takes a function, not {type_name(function)}.")

    @functools.wraps(function, updated=())
    def shared_out(*args: Any, **kwargs: Any) -> Any:
        size = batch_size("map_batch", (args, kwargs))
        share = -(-size // group.size)
        own = np.arange(share * group.rank, share * (group.rank + 1))
        # Past the end, the last row stands in, so that every rank has the same shapes.
        key = np.minimum(own, size - 1) if size % group.size else slice(share * group.rank, share * (group.rank + 1))
        args, kwargs = rows((args, kwargs), key)
        structure = flatten(function(*args, **kwargs), results := list[Any]())
        if strays := [x for x in results if x is not None and not (isinstance(x, Tensor) and x.shape[:1] == (share,))]:
            what = f"the shape {strays[0].shape}" if isinstance(strays[0], Tensor) else type_name(strays[0])
            raise ShapeError(f"map_batch needs results with a row for each of the {share} rows given, not {what}.")
        return unflatten(structure, (None if x is None else group.all_gather(x)[:size] for x in results))

    return shared_out
