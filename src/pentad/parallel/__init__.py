"""Training and inference on several ranks, over MPI and NCCL.

docs/parallel.md is the guide.

job, channel, nccl   waiting and failing; collectives on arrays
ops, group, mesh     the same as ops of the graph, and as functions of tensors; the grid of ranks
data, batch_norm     data parallelism, whose rows `batches` shares out
layers, classes      tensor parallelism
pipeline             pipeline parallelism
clipping, saving     what must see a whole model
guards, mixing       refuse what would silently train another model
"""

from pentad.parallel.batch_norm import sync_batch_norm
from pentad.parallel.batches import map_batch, split_batch
from pentad.parallel.classes import VocabParallelEmbedding, vocab_parallel_cross_entropy
from pentad.parallel.clipping import clip_grad_norm
from pentad.parallel.data import average_gradients, average_parameters, shard_optimizer
from pentad.parallel.group import Group
from pentad.parallel.layers import (
    ColumnParallelConv2d,
    ColumnParallelLinear,
    ParallelSelfAttention,
    RowParallelConv2d,
    RowParallelLinear,
)
from pentad.parallel.mesh import Mesh
from pentad.parallel.pipeline import Pipeline
from pentad.parallel.saving import load_checkpoint, save_checkpoint

__all__ = [
    "ColumnParallelConv2d",
    "ColumnParallelLinear",
    "Group",
    "Mesh",
    "ParallelSelfAttention",
    "Pipeline",
    "RowParallelConv2d",
    "RowParallelLinear",
    "VocabParallelEmbedding",
    "average_gradients",
    "average_parameters",
    "clip_grad_norm",
    "load_checkpoint",
    "map_batch",
    "save_checkpoint",
    "shard_optimizer",
    "split_batch",
    "sync_batch_norm",
    "vocab_parallel_cross_entropy",
]
