"""A model of a GPT's training step on many GPUs. Its results are predictions, and are labelled so."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

RANKS = [8 << i for i in range(8)]
SEQUENCES_A_RANK = 2
_FLOAT = 4  # Bytes. Ranks add in float32, and pass on the residual stream, which mixed precision leaves so.


@dataclass(frozen=True)
class Gpt:
    layers: int
    width: int
    heads: int
    vocabulary: int
    context: int

    @property
    def weights(self) -> int:
        """Those of the products. Biases, norms and positions are next to nothing."""
        return (12 * self.layers * self.width + self.vocabulary) * self.width

    @property
    def flops_a_token(self) -> int:
        """Two forward and four backward, for each weight and for the causal half of attention."""
        return 6 * (self.weights + self.layers * self.context * self.width)


GPT3 = Gpt(layers=96, width=12288, heads=96, vocabulary=50257, context=2048)


@dataclass(frozen=True)
class Network:
    gpus_a_host: int
    host_gbytes: float  # A second, for each GPU and direction.
    network_gbytes: float  # The same between hosts.
    latency_microseconds: float

    def message(self, nbytes: float, span: int, ports: int = 1) -> float:
        """Seconds, in a group that stretches over `span` neighbouring ranks."""
        rate = self.host_gbytes if span <= self.gpus_a_host else min(self.host_gbytes, ports * self.network_gbytes)
        return self.latency_microseconds * 1e-6 + nbytes / (rate * 1e9)

    def all_reduce(self, nbytes: float, ranks: int, span: int) -> float:
        """A ring: a reduce-scatter and an all-gather, each of which passes on all parts but one.

        A ring leaves a host only once. So there are as many as the group has members on a host, one for each port.
        """
        return 2 * (ranks - 1) * self.message(nbytes / ranks, span, max(1, self.gpus_a_host * ranks // span))


class Layout(NamedTuple):
    data: int = 1
    tensor: int = 1
    pipeline: int = 1

    @property
    def ranks(self) -> int:
        return self.data * self.tensor * self.pipeline


def step_seconds(model: Gpt, layout: Layout, flops: float, network: Network) -> float:
    """A micro-batch is one sequence. As in a mesh, the tensor axis has the nearest ranks, and then the data axis."""
    data, tensor, pipeline = layout
    activations = model.context * model.width * _FLOAT
    computing = model.context * model.flops_a_token / (tensor * pipeline * flops)
    adding = 4 * model.layers / pipeline * network.all_reduce(activations, tensor, tensor)  # Twice in each direction.
    passing = 2 * network.message(activations, layout.ranks) * (pipeline > 1)
    turns = SEQUENCES_A_RANK * tensor * pipeline + pipeline - 1  # A pipeline has to fill and to drain.
    averaging = network.all_reduce(model.weights * _FLOAT / (tensor * pipeline), data, data * tensor)
    # Gradients are whole only in the last backward pass, so that alone hides their journey.
    return turns * (computing + adding + passing) + max(0, averaging - 2 / 3 * computing)


def state_bytes(model: Gpt, layout: Layout) -> int:
    """A rank's weights, gradients and two moments of Adam, without activations."""
    return 4 * _FLOAT * model.weights // (layout.tensor * layout.pipeline)


def layouts(model: Gpt, network: Network, ranks: int) -> Iterator[tuple[str, Layout]]:
    """An axis takes as many ranks as divide the heads or the layers, and leaves the rest to the data axis."""

    def most(count: int, limit: int) -> int:
        return max(n for n in range(1, limit + 1) if count % n == limit % n == 0)

    within_a_host = most(model.heads, most(ranks, network.gpus_a_host))
    for name, tensor, pipeline in (
        ("data", 1, 1),
        ("tensor", most(model.heads, ranks), 1),
        ("pipeline", 1, most(model.layers, ranks)),
        ("all three", within_a_host, most(model.layers, most(ranks // within_a_host, 8))),
    ):
        yield name, Layout(ranks // (tensor * pipeline), tensor, pipeline)
