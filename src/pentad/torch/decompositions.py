"""The ATen ops that AOTAutograd spells out in simpler ones while it traces. Most of the recipes are PyTorch's."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from pentad.torch.ops.table import DECOMPOSITIONS, LOWERINGS

# Beyond those that lead to PyTorch's core set.
_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d addmv batch_norm_backward bucketize
    dist elu grid_sampler_2d hardtanh leaky_relu linalg_vector_norm narrow_copy
    native_group_norm new_empty_strided permute_copy unbind_copy upsample_bicubic2d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d view_copy
"""


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER.split()])
    theirs = {**core_aten_decompositions(), **further}
    return {op: recipe for op, recipe in theirs.items() if op not in LOWERINGS} | DECOMPOSITIONS
