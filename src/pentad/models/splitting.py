"""GPT-2 spread over a mesh: its blocks split as in Megatron-LM, and shared out among a pipeline's stages."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pentad import nn
from pentad.errors import ModelError
from pentad.models import gpt2
from pentad.models.decoder import take_positions
from pentad.models.model import Model, token_ids
from pentad.nn import functional, shards
from pentad.nn.shards import Shard
from pentad.parallel.classes import look_up
from pentad.parallel.group import Group
from pentad.parallel.layers import added_up, fanned_out, keep_only, own_dropout, split, with_bias
from pentad.parallel.mesh import Mesh, checked_mesh
from pentad.tensor.handle import Tensor


class _RowProjection(gpt2.Projection):
    _mesh: Mesh

    def forward(self, x: Tensor) -> Tensor:
        return with_bias(added_up(functional.linear(x, self.weight.T), self._mesh.tensor), self.bias)


def _through(block: gpt2._Block, x: Tensor, group: Group) -> Tensor:
    with own_dropout(group):
        mixed = block.attn.forward(fanned_out(block.ln_1(x), group), take_positions(x, None), None, None)
    x = x + block.drop(mixed)
    return x + block.drop(block.mlp(fanned_out(block.ln_2(x), group)))


class Stage(nn.Module):
    """One rank's part, under the whole model's names. It takes tokens on the first stage, and otherwise the stage
    before's result. The last gives the logits of this rank's classes.
    """

    def __init__(self, whole: gpt2.GPT2, mesh: Mesh) -> None:
        self._mesh, self._config, self.transformer, self.lm_head = mesh, whole._config, whole.transformer, whole.lm_head

    def forward(self, x: Tensor) -> Tensor:
        body, group = self.transformer, self._mesh.tensor
        if self._mesh.pipeline.rank == 0:
            x = token_ids("GPT-2", x, body.wte, body.wpe.num_embeddings)
            x = body.drop(look_up(body.wte, x, group) + body.wpe(take_positions(x, None)))
        for block in body.h:
            x = _through(block, x, group)
        return x if self.lm_head is None else self.lm_head(fanned_out(body.ln_f(x), group))


def _split_blocks(model: gpt2.GPT2, mesh: Mesh) -> None:
    for parameter in {model.transformer.wte.weight, model.lm_head.weight}:
        split(parameter, mesh, 0)
    for block in model.transformer.h:
        block.attn.heads //= mesh.tensor.size
        for first, second, blocks in ((block.attn.c_attn, block.attn.c_proj, 3), (block.mlp.c_fc, block.mlp.c_proj, 1)):
            split(first.weight, mesh, 1, blocks)
            split(first.bias, mesh, 0, blocks)
            split(second.weight, mesh, 0)
            second.__class__, second._mesh = _RowProjection, mesh


def _of_other_stages(stage: Stage, mesh: Mesh) -> list[tuple[nn.Module, str]]:
    body, (number, count) = stage.transformer, (mesh.pipeline.rank, mesh.pipeline.size)
    layers, is_first, is_last = len(body.h), number == 0, number == count - 1
    # With more stages than blocks, the embedding and then the head each have a stage to themselves.
    place, sharers = number - (count > layers), min(count, layers)
    own = range(layers * place // sharers, layers * (place + 1) // sharers)
    keeps_table = is_first or (is_last and stage._config.tie_word_embeddings)
    ends = [(body, "wte", keeps_table), (body, "wpe", is_first), (body, "ln_f", is_last), (stage, "lm_head", is_last)]
    return [(body.h, str(i)) for i in range(layers) if i not in own] + [(m, name) for m, name, kept in ends if not kept]


@contextmanager
def spread(blank: Model, mesh: Mesh | None) -> Iterator[Any]:
    """Gives this rank's part of a model. In the block, the weights of `blank` are to be drawn or loaded.

    Those of other ranks are empty there, so they take no memory, and the random numbers still advance past them.
    """
    if mesh is None or checked_mesh("A model", mesh).tensor.size == mesh.pipeline.size == 1:
        yield blank
        return
    if not isinstance(blank, gpt2.GPT2):
        raise ModelError(f"Only GPT-2 can be split along the tensor and pipeline axes, not {type(blank).__name__}.")
    if (config := blank._config).n_head % mesh.tensor.size or config.n_layer + 2 < mesh.pipeline.size:
        raise ModelError(f"{config.n_head} heads and {config.n_layer} layers cannot be shared out on {mesh}.")
    stage = Stage(blank, mesh)
    others, table = _of_other_stages(stage, mesh), blank.transformer.wte.weight
    is_tied = config.tie_word_embeddings and mesh.pipeline.size > 1 and (stage.transformer, "wte") not in others
    foreign = {x for owner, name in others for x in getattr(owner, name).parameters()} - ({table} if is_tied else set())
    for parameter in foreign:
        keep_only(parameter, mesh, Shard(parameter.shape, 0, 0, 0))
    _split_blocks(blank, mesh)
    yield stage
    for owner, name in others:
        setattr(owner, name, None)
    for parameter in stage.parameters():
        shards.place(parameter, mesh=mesh, is_tied=is_tied and parameter is table)
