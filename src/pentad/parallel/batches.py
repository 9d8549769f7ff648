"""Shares out the rows of a batch, which is any tree of arrays, among ranks or micro-batches."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.parallel.mesh import Mesh, checked_mesh
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.tree import flatten, unflatten

Tree = TypeVar("Tree")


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
