"""Training a GPT on one rank and on all, beside PyTorch's DistributedDataParallel. Every rank brings its own batch."""

import socket
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import pentad as pt
from pentad import optim, parallel
from pentad.bench import prediction
from pentad.bench.prediction import GPT3, Gpt, Layout, Network
from pentad.bench.timing import torch_for
from pentad.parallel import Mesh

SIZES = {
    "tiny": Gpt(layers=2, width=64, heads=4, vocabulary=256, context=64),
    "small": Gpt(layers=4, width=256, heads=8, vocabulary=8192, context=128),
    "gpt2": Gpt(layers=12, width=768, heads=12, vocabulary=50257, context=1024),
}
SPLITS = ("none", "data", "tensor", "pipeline")
_TURN_SECONDS, _MICRO_BATCHES_A_STAGE = 0.5, 4


@dataclass(frozen=True)
class Row:
    source: str  # "measured" or "predicted".
    library: str
    split: str
    ranks: int
    data: int
    tensor: int
    pipeline: int
    tokens_per_second: float
    speedup: float  # Over one rank of the same library.
    state_gib: float | None = None


class _Contender(NamedTuple):
    library: str
    split: str
    layout: Layout
    step: Callable[[], Any]  # It gives the loss. Those of one rank run on rank 0, while the others rest.


def _settings(size: Gpt) -> dict[str, Any]:
    shape = {"n_layer": size.layers, "n_embd": size.width, "n_head": size.heads, "n_positions": size.context}
    return shape | {"vocab_size": size.vocabulary} | dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0)


def _windows(size: Gpt, rows: int, seed: int) -> Any:
    return np.random.default_rng(seed).integers(size.vocabulary, size=(rows, size.context + 1))


def _ours(size: Gpt, batch: int, mesh: Mesh, averages: bool) -> Callable[[], Any]:
    model = pt.models.create("gpt2", mesh=mesh, **_settings(size))
    optimizer, stages = optim.AdamW(model, 1e-4), mesh.pipeline.size
    rows = batch * mesh.size // mesh.data.size
    pipeline = parallel.Pipeline(model, mesh, int(np.gcd(rows, _MICRO_BATCHES_A_STAGE * stages)) if stages > 1 else 1)
    windows = pt.asarray(_windows(size, rows, mesh.data.rank))

    def loss_of(logits: pt.Tensor, following: pt.Tensor) -> pt.Tensor:
        return parallel.vocab_parallel_cross_entropy(logits, following, size.vocabulary, mesh)

    @pt.jit
    def step() -> pt.Tensor:
        with pt.autocast(enabled=not mesh.device.shares_host_memory):
            loss, gradients = pipeline.value_and_grad(loss_of, windows[:, :-1], windows[:, 1:])
        optimizer.update(parallel.average_gradients(gradients, mesh) if averages else gradients)
        return loss

    return step


def _torch_gpt(torch: Any, size: Gpt) -> Any:
    """The same model, on PyTorch's fused attention and GELU. That of `transformers` spells GELU out, and is slower."""
    nn, width = torch.nn, size.width

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.into = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.out = nn.Linear(width, width)
            layers = nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
            self.feed = nn.Sequential(nn.LayerNorm(width), *layers)

        def forward(self, x: Any) -> Any:
            heads = (each.unflatten(2, (size.heads, -1)).transpose(1, 2) for each in self.into(x).split(width, 2))
            mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + self.out(mixed.transpose(1, 2).flatten(2))
            return x + self.feed(x)

    class Model(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.table, self.places = (
                nn.Parameter(0.02 * torch.randn(n, width)) for n in (size.vocabulary, size.context)
            )
            self.body = nn.Sequential(*(Block() for _ in range(size.layers)), nn.LayerNorm(width))

        def forward(self, tokens: Any) -> Any:
            return nn.functional.linear(
                self.body(nn.functional.embedding(tokens, self.table) + self.places), self.table
            )

    return Model()


def _theirs(torch: Any, size: Gpt, batch: int, mesh: Mesh, averages: bool) -> Callable[[], Any]:
    model = _torch_gpt(torch, size).to(device := torch.device(mesh.device.name))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    if averages:
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    windows = torch.tensor(_windows(size, batch, mesh.rank), device=device)

    def step() -> Any:
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type != "cpu"):
            logits = model(windows[:, :-1])
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


def _join_torch(torch: Any, mesh: Mesh, ending: ExitStack) -> str:
    """The name of its back end."""
    distributed, host = torch.distributed, socket.gethostname()
    store = distributed.TCPStore(host, 0, mesh.size, True, wait_for_workers=False) if mesh.rank == 0 else None
    address = mesh.world._values("PyTorch's store", store and [host, store.port])[0]
    back_end = "nccl" if mesh.transport == "nccl" else "gloo"
    store = store or distributed.TCPStore(*address, mesh.size)
    distributed.init_process_group(back_end, store=store, rank=mesh.rank, world_size=mesh.size)
    ending.callback(distributed.destroy_process_group)
    return back_end


def _contenders(
    size: Gpt, batch: int, mesh: Mesh, splits: list[str], peers: bool, ending: ExitStack
) -> Iterator[_Contender]:
    ranks = mesh.size
    yield _Contender("Pentad", "one rank", Layout(), alone := _ours(size, batch, mesh, averages=False))
    fits = {"tensor": size.heads % ranks == 0, "pipeline": size.layers % ranks == 0}
    for split in (split for split in splits if ranks > 1 and fits.get(split, True)):
        layout = Layout(**{"data" if split == "none" else split: ranks})
        step = alone if split == "none" else _ours(size, batch, Mesh(*layout), averages=True)
        yield _Contender("Pentad", split, layout, step)
    if peers and (torch := torch_for(mesh.device)):
        yield _Contender("PyTorch", "one rank", Layout(), _theirs(torch, size, batch, mesh, False))
        if ranks > 1:
            library = f"PyTorch DDP ({_join_torch(torch, mesh, ending)})"
            yield _Contender(library, "data", Layout(ranks), _theirs(torch, size, batch, mesh, True))


def _turn(contender: _Contender, mesh: Mesh, steps: int) -> float:
    """The slowest rank's seconds for a step."""
    mesh.world.barrier()
    start = time.perf_counter()
    if mesh.rank < contender.layout.ranks:
        float([contender.step() for _ in range(steps)][-1])
        mesh.device.synchronize()
    return max(mesh.world._values("a turn", (time.perf_counter() - start) / steps))


def measure(mesh: Mesh, size: Gpt, batch: int, splits: list[str], rounds: int, peers: bool) -> list[Row]:
    with ExitStack() as ending:
        contenders = list(_contenders(size, batch, mesh, splits, peers, ending))
        # The first step compiles, and DDP arranges its buckets in the second.
        fastest = min(min(_turn(each, mesh, 1) for _ in range(3)) for each in contenders)
        steps, turns = max(2, min(20, round(_TURN_SECONDS / fastest))), [list[float]() for _ in contenders]
        for place in ((i + number) % len(contenders) for number in range(rounds) for i in range(len(contenders))):
            turns[place].append(_turn(contenders[place], mesh, steps))
    rows = []
    for (library, split, layout, _), times in zip(contenders, turns, strict=True):
        rate = layout.ranks * batch * size.context / statistics.median(times)
        if split == "one rank":
            of_one = rate
        rows.append(Row("measured", library, split, layout.ranks, *layout, rate, rate / of_one))
    return rows


def predict(flops: float, network: Network) -> Iterator[Row]:
    """For GPT-3, on ranks that each keep up `flops`."""
    for ranks in prediction.RANKS:
        for split, layout in prediction.layouts(GPT3, network, ranks):
            tokens = ranks * prediction.SEQUENCES_A_RANK * GPT3.context
            rate = tokens / prediction.step_seconds(GPT3, layout, flops, network)
            state = prediction.state_bytes(GPT3, layout) / 2**30
            yield Row("predicted", "Pentad", split, ranks, *layout, rate, rate * GPT3.flops_a_token / flops, state)
