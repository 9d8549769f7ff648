"""Tensor parallelism, as in Megatron-LM (Shoeybi et al., 2019): layers whose weights are split over ranks.

A column-parallel layer takes an input that all ranks hold, and gives each its own outputs. A row-parallel layer takes
those, and adds up the ranks' products. So the pair has one all-reduce in each direction. From one seed, a layer gets
its part of the very weights that the whole layer would get, and never makes the rest.
"""

import math
from contextlib import AbstractContextManager

from pentad import nn
from pentad.errors import ArgumentError, ShapeError
from pentad.ir.types import DType
from pentad.nn import defaults, functional, init
from pentad.nn.functional import Sizes
from pentad.nn.layers import fraction
from pentad.nn.module import Parameter
from pentad.nn.shards import Shard, drawn, place, placement, whole_shape
from pentad.parallel.group import Group, joined
from pentad.parallel.guards import require_split_parameters, require_unmixed_features
from pentad.parallel.mesh import Mesh, checked_mesh
from pentad.tensor import streams
from pentad.tensor.arguments import tensors
from pentad.tensor.creation import astype
from pentad.tensor.functions import moveaxis, pad, permute_dims, reshape
from pentad.tensor.handle import Tensor, rebind

# Between what all ranks hold, and what each has for itself. The gradient of the former is also held by all.


def fanned_out(x: Tensor, group: Group) -> Tensor:
    """For each rank to use in its own way. The gradient is the sum of theirs."""
    return group._collective("a split layer's input", "keep", group._operand("A split layer", x), "sum")


def added_up(x: Tensor, group: Group) -> Tensor:
    require_split_parameters(x, group)
    require_unmixed_features(x, group)
    return group._collective("a split layer's sum", "sum", x, "keep")


def stacked(x: Tensor, group: Group) -> Tensor:
    require_split_parameters(x, group)
    return group._collective("a split layer's output", "gather", x, "pick")


def _padded(x: Tensor, axis: int, length: int) -> Tensor:
    widths = [(0, length - size if i == axis else 0) for i, size in enumerate(x.shape)]
    return x if x.shape[axis] == length else pad(x, widths)


def _up_to(x: Tensor, axis: int, length: int) -> Tensor:
    return x[(*[slice(None)] * axis, slice(length))]


def _gathered(x: Tensor, axis: int, length: int, group: Group) -> Tensor:
    axis %= x.ndim
    return _up_to(joined(stacked(_padded(x, axis, -(-length // group.size)), group), axis), axis, length)


def _scattered(name: str, x: Tensor, axis: int, length: int, group: Group) -> Tensor:
    x = group._operand(name, x)
    if x.ndim < -axis or x.shape[axis] != length:
        raise ShapeError(f"{name} takes all {length} inputs along axis {axis}, not the shape {x.shape}.")
    axis %= x.ndim
    parts = group._parts(name, _padded(x, axis, -(-length // group.size) * group.size), axis)
    return _up_to(group._collective("a split layer's input", "pick", parts, "gather"), axis, len(share(length, group)))


# Parameters


def share(length: int, group: Group) -> range:
    """This rank's of so many rows. Only the last rank may have fewer than the others."""
    each = -(-length // group.size)
    if each * (group.size - 1) >= length:
        raise ArgumentError(f"{length} features or classes are too few to split over {group.size} ranks.")
    return range(length)[each * group.rank : each * (group.rank + 1)]


def keep_only(parameter: Parameter, mesh: Mesh, shard: Shard) -> None:
    """For a parameter that has no memory yet. Otherwise its part would keep the whole alive."""
    rebind(parameter, shard.of(parameter, reshape))
    place(parameter, mesh=mesh, shard=shard, is_tied=False)


def split(parameter: Parameter | None, mesh: Mesh, axis: int, blocks: int = 1) -> None:
    if parameter is not None and mesh.tensor.size > 1 and not placement(parameter).shard:
        own = share(parameter.shape[axis] // blocks, mesh.tensor)
        keep_only(parameter, mesh, Shard(parameter.shape, axis, own.start, own.stop, blocks))


def _split_and_draw(layer: nn.Linear | nn.Conv2d, mesh: Mesh, axis: int) -> None:
    split(layer.weight, mesh, axis)
    split(layer.bias if axis == 0 else None, mesh, 0)
    bound = 1 / math.sqrt(max(math.prod(whole_shape(layer.weight)[1:]), 1))
    for parameter in layer.parameters():
        values = drawn("uniform", parameter, parameter.dtype)
        values *= 2  # In place, so that there is never a second buffer of this size.
        values -= 1
        values *= bound
        rebind(parameter, values)


def own_dropout(group: Group) -> AbstractContextManager[None]:
    """Elsewhere, the ranks along the tensor axis hold the same values, and must drop the same ones."""
    return streams.in_split_layer(group.rank)


def with_bias(x: Tensor, bias: Tensor | None, positions: int = 0) -> Tensor:
    return x if bias is None else x + reshape(astype(bias, x.dtype), (-1, *[1] * positions))


class ColumnParallelLinear(nn.Linear):
    """A `Linear` of which each rank computes some outputs. With `gather_output`, all get them all."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        mesh: Mesh,
        bias: bool = True,
        *,
        gather_output: bool = False,
        dtype: DType | None = None,
    ) -> None:
        self._group, self.gather_output = checked_mesh(type(self).__name__, mesh).tensor, gather_output
        with defaults.skipped():
            super().__init__(in_features, out_features, bias, device=mesh.device, dtype=dtype)
        _split_and_draw(self, mesh, 0)

    def forward(self, input: Tensor) -> Tensor:
        result = super().forward(fanned_out(input, self._group))
        return _gathered(result, -1, self.out_features, self._group) if self.gather_output else result


class RowParallelLinear(nn.Linear):
    """A `Linear` of which each rank takes some inputs. Unless `input_is_parallel`, it picks them from the whole."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        mesh: Mesh,
        bias: bool = True,
        *,
        input_is_parallel: bool = True,
        dtype: DType | None = None,
    ) -> None:
        self._group, self.input_is_parallel = checked_mesh(type(self).__name__, mesh).tensor, input_is_parallel
        with defaults.skipped():
            super().__init__(in_features, out_features, bias, device=mesh.device, dtype=dtype)
        _split_and_draw(self, mesh, 1)

    def forward(self, input: Tensor) -> Tensor:
        if not self.input_is_parallel:
            input = _scattered(type(self).__name__, input, -1, self.in_features, self._group)
        return with_bias(added_up(functional.linear(input, self.weight), self._group), self.bias)


class ColumnParallelConv2d(nn.Conv2d):
    """A `Conv2d` of which each rank computes some output channels. With `gather_output`, all get them all."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        mesh: Mesh,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        bias: bool = True,
        *,
        gather_output: bool = False,
        dtype: DType | None = None,
    ) -> None:
        self._group, self.gather_output = checked_mesh(type(self).__name__, mesh).tensor, gather_output
        sizes = kernel_size, stride, padding, dilation
        with defaults.skipped():
            super().__init__(in_channels, out_channels, *sizes, bias=bias, device=mesh.device, dtype=dtype)
        _split_and_draw(self, mesh, 0)

    def forward(self, input: Tensor) -> Tensor:
        result = super().forward(fanned_out(input, self._group))
        return _gathered(result, -3, self.out_channels, self._group) if self.gather_output else result


class RowParallelConv2d(nn.Conv2d):
    """A `Conv2d` of which each rank takes some input channels. Unless `input_is_parallel`, it picks them itself."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        mesh: Mesh,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        bias: bool = True,
        *,
        input_is_parallel: bool = True,
        dtype: DType | None = None,
    ) -> None:
        self._group, self.input_is_parallel = checked_mesh(type(self).__name__, mesh).tensor, input_is_parallel
        sizes = kernel_size, stride, padding, dilation
        with defaults.skipped():
            super().__init__(in_channels, out_channels, *sizes, bias=bias, device=mesh.device, dtype=dtype)
        _split_and_draw(self, mesh, 1)

    def forward(self, input: Tensor) -> Tensor:
        if not self.input_is_parallel:
            input = _scattered(type(self).__name__, input, -3, self.in_channels, self._group)
        product = functional.conv2d(input, self.weight, None, self.stride, self.padding, self.dilation)
        return with_bias(added_up(product, self._group), self.bias, 2)


class ParallelSelfAttention(nn.Module):
    """Self-attention over (batch, length, features), of which each rank computes some heads.

    Its parameters are those of `nn.MultiheadAttention`, and so are the names and the first values.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        mesh: Mesh,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        dtype: DType | None = None,
    ) -> None:
        name = type(self).__name__
        self._group = group = checked_mesh(name, mesh).tensor
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads or num_heads % group.size:
            raise ArgumentError(
                f"{name} needs heads that divide the {embed_dim} features, and that {group.size} ranks share evenly, "
                f"not {num_heads}."
            )
        self.embed_dim, self.num_heads, self.dropout = embed_dim, num_heads, fraction(name, "dropout", dropout)
        with defaults.skipped():
            self.in_proj_weight = defaults.normal((3 * embed_dim, embed_dim), mesh.device, dtype)
            self.in_proj_bias = defaults.normal((3 * embed_dim,), mesh.device, dtype) if bias else None
        for parameter in (self.in_proj_weight, self.in_proj_bias):
            split(parameter, mesh, 0, blocks=3)
        init.xavier_uniform_(self.in_proj_weight)
        self.out_proj = RowParallelLinear(embed_dim, embed_dim, mesh, bias=False, dtype=dtype)
        self.out_proj.bias = defaults.constant((embed_dim,), 0.0, mesh.device, dtype) if bias else None

    def forward(self, input: Tensor, attn_mask: Tensor | None = None, is_causal: bool = False) -> Tensor:
        """The mask is that of `scaled_dot_product_attention`, and the same for all heads."""
        name, group = type(self).__name__, self._group
        x, _, mask = tensors(name, input, self.in_proj_weight, optional=[attn_mask])
        if x.ndim != 3 or x.shape[2] != self.embed_dim:
            raise ShapeError(f"{name} takes (batch, length, {self.embed_dim}), not the shape {x.shape}.")
        if mask is not None and mask.shape[-3:-2] not in ((), (1,)):
            raise ShapeError(f"{name} takes one mask for all heads, of (batch, 1, queries, keys), not {mask.shape}.")
        mask = fanned_out(mask, group) if mask is not None and mask.dtype.is_float else mask
        projected = functional.linear(fanned_out(x, group), self.in_proj_weight, self.in_proj_bias)
        by_head = (*x.shape[:2], 3, self.num_heads // group.size, self.embed_dim // self.num_heads)
        q, k, v = permute_dims(reshape(projected, by_head), (2, 0, 3, 1, 4))
        with own_dropout(group):
            mixed = functional.scaled_dot_product_attention(q, k, v, mask, self.dropout * self.training, is_causal)
        return self.out_proj(reshape(moveaxis(mixed, 1, 2), (*x.shape[:2], self.embed_dim // group.size)))
