"""Batch norm by the statistics of the whole batch, whose rows lie on several ranks."""

import functools
from typing import TypeVar

from pentad.errors import ArgumentError, ShapeError
from pentad.graph.promotion import require_float
from pentad.nn.module import Module
from pentad.nn.norm_layers import BatchNorm
from pentad.optim.gradients import widened
from pentad.parallel.group import Group
from pentad.parallel.mesh import Mesh, checked_mesh
from pentad.tensor.creation import astype, full_like
from pentad.tensor.functions import reshape, sqrt, stack, stop_gradient, sum, unstack
from pentad.tensor.handle import Tensor, type_name

Model = TypeVar("Model", bound=Module)


def sync_batch_norm(model: Model, mesh: Mesh) -> Model:
    """Makes the model's batch norms, in training, use all the rows along the data axis. It returns the model."""
    if not isinstance(model, Module):
        raise ArgumentError(f"sync_batch_norm takes a module, not {type_name(model)}.")
    if (group := checked_mesh("sync_batch_norm", mesh).data).size > 1:
        for layer in model.modules():
            if isinstance(layer, BatchNorm):
                layer._over_ranks = functools.partial(_batch_norm, group)
    return model


def _batch_norm(
    group: Group,
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    require_float("batch_norm", input)  # type: ignore[arg-type]
    x, channels = widened(input), input.shape[1]
    if sizes := [y.size for y in (running_mean, weight) if y is not None and y.size != channels]:
        raise ShapeError(f"batch_norm has {sizes[0]} channels, but its input has the shape {x.shape}.")
    axes, column, count = (0, *range(2, x.ndim)), (channels, *[1] * (x.ndim - 2)), x.size // max(channels, 1)

    # Each rank centres on its own mean. Sums of plain squares would cancel where the mean is far from 0.
    own_mean = sum(x, axis=axes) / max(count, 1)
    own = stack([full_like(own_mean, count), own_mean, sum((x - reshape(own_mean, column)) ** 2, axis=axes)])
    counts, means, squares = unstack(group._collective("batch_norm", "gather", own), axis=1)
    total = sum(counts, axis=0)
    mean = sum(counts * means, axis=0) / total
    deviations = sum(squares + counts * (means - mean) ** 2, axis=0)

    for running, new in ((running_mean, mean), (running_var, deviations / (total - 1))):
        if running is not None:
            running[...] = widened(running) * (1 - momentum) + stop_gradient(new) * momentum
    scale = 1 / sqrt(deviations / total + eps) * (1 if weight is None else astype(weight, x.dtype))
    result = (x - reshape(mean, column)) * reshape(scale, column)
    return astype(result if bias is None else result + reshape(astype(bias, x.dtype), column), input.dtype)
