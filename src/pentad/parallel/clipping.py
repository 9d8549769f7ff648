"""Clipping by the norm of a whole model's gradients, of which a rank has only some."""

import math
from collections.abc import Mapping

from pentad.nn.module import Module
from pentad.nn.shards import mesh_of, placement
from pentad.optim import gradients as plain
from pentad.optim.state import by_parameter, checked_model
from pentad.tensor.creation import astype, zeros
from pentad.tensor.functions import maximum
from pentad.tensor.handle import Tensor


def clip_grad_norm(
    model: Module, gradients: Mapping[str, Tensor], max_norm: float, norm_type: float = 2.0
) -> tuple[Mapping[str, Tensor], Tensor]:
    """`optim.clip_grad_norm` for a model that may be split along the tensor and pipeline axes."""
    name = "clip_grad_norm"
    found = by_parameter(name, checked_model(name, model), gradients)
    if (mesh := mesh_of(model.parameters())) is None:
        return plain.clip_grad_norm(gradients, max_norm, norm_type)
    max_norm, order = plain.positive(name, "max_norm", max_norm), plain.positive(name, "norm_type", norm_type)
    dtype = plain.widened(next(model.parameters())).dtype

    def total(is_split: bool) -> Tensor:
        own = (x for p, x in found.items() if bool(placement(p).shard) is is_split and not is_copy(p))
        leaves = [plain.widened(x) for x in own if x.size]
        if not leaves:
            return zeros((), dtype=dtype, device=mesh.device)
        return astype(plain.sum_of_powers(leaves, order), dtype)

    def is_copy(parameter: Tensor) -> bool:
        return placement(parameter).is_tied and mesh.pipeline.rank > 0

    op = "max" if order == math.inf else "sum"
    split, whole = mesh.tensor.all_reduce(total(True), op), total(False)
    stage = maximum(split, whole) if order == math.inf else split + whole
    return plain.clipped(gradients, mesh.pipeline.all_reduce(stage, op), max_norm, order)
