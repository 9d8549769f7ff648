"""Causal attention, forward and backward, and decoding against a long cache."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pentad as pt
from pentad.bench.ops import Case, for_torch, on_host, random
from pentad.bench.timing import torch_for
from pentad.graph.attention import Attention, FusedAttention
from pentad.graph.node import Node
from pentad.graph.parts import created_by
from pentad.nn import functional
from pentad.runtime.device import Device
from pentad.tensor.handle import apply


def _exact(q: Any, k: Any, v: Any, g: Any, causal: bool) -> tuple[Any, Any]:
    """The result and the queries' gradient, of the first head."""
    q, k, v, g = (on_host(x[0, 0]) for x in (q, k, v, g))
    weights = np.exp(q @ k.T / np.sqrt(q.shape[-1]))
    weights = np.tril(weights) if causal else weights
    weights /= weights.sum(axis=1, keepdims=True)
    out = weights @ v
    return out, weights * (g @ v.T - (g * out).sum(axis=1, keepdims=True)) @ k / np.sqrt(q.shape[-1])


def _peers(device: Device) -> dict[str, Callable[[], Any]]:
    """For each, what makes PyTorch use it."""
    if not (torch := torch_for(device)) or device == "cpu":
        return {"PyTorch": contextlib.nullcontext} if torch else {}
    kinds, choose = torch.nn.attention.SDPBackend, torch.nn.attention.sdpa_kernel
    return {"cuDNN": lambda: choose(kinds.CUDNN_ATTENTION), "PyTorch's flash": lambda: choose(kinds.FLASH_ATTENTION)}


def _backward(q: Any, k: Any, v: Any, g: Any) -> Callable[[], Any]:
    """The three gradients, from what a forward pass has saved."""
    fused = FusedAttention(Attention(q.shape[-1] ** -0.5, True), False)

    def saved(*nodes: Any) -> Node:
        return created_by(fused, *nodes[:3])[nodes[3]]

    def share(*nodes: Any) -> Node:
        return fused.shares(nodes[:3], *nodes[3:6])[nodes[6]]

    out, logs = (apply(saved, (q, k, v), i) for i in range(2))
    step = pt.jit(lambda: [apply(share, (q, k, v, out, logs, g), i) for i in range(3)])
    return lambda: step()[0]


def _cases(device: Device, shape: tuple[int, int, int, int], queries: int, dtype: Any) -> Iterator[Case]:
    causal, torch = queries > 1, torch_for(device)
    q, k, v, g = (random(device, (*shape[:2], n, shape[3]), dtype) for n in (queries, shape[2], shape[2], queries))

    def attend(q: Any, k: Any, v: Any) -> Any:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    @pt.custom_vjp
    def seed(out: Any) -> Any:
        return pt.zeros((), device=device)

    seed.defvjp(lambda out: (seed(out), None), lambda *_: (g,))
    step = pt.jit(pt.grad(lambda *xs: seed(attend(*xs)), (0, 1, 2)))
    forward, both = {"Pentad": lambda: attend(q, k, v)}, {"Pentad": lambda: step(q, k, v)[0]}
    backward = {"Pentad": _backward(q, k, v, g)} if causal else {}
    for name, chosen in _peers(device).items():
        leaves, gradient = [for_torch(x).requires_grad_() for x in (q, k, v)], for_torch(g)

        def theirs(chosen: Any = chosen, leaves: Any = leaves) -> Any:
            with chosen():
                return torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=causal)

        forward[name] = torch.no_grad()(theirs)
        both[name] = lambda run=theirs, xs=leaves: torch.autograd.grad(run(), xs, gradient)[0]  # type: ignore[misc]
        kept = theirs()
        backward[name] = lambda y=kept, xs=leaves: torch.autograd.grad(y, xs, gradient, True)[0]  # type: ignore[misc]
    (out, by_q), name = _exact(q, k, v, g, causal), "×".join(map(str, shape))
    if not causal:
        yield Case(f"decoding {name}", dtype, 2e-9 * k.size * dtype.itemsize, "GB/s", forward, out, lambda x: x[0, 0])
        return
    work = 2e-9 * k.size * queries
    yield Case(f"forward {name}", dtype, work, "GFLOP/s", forward, out, lambda x: x[0, 0])
    yield Case(f"backward {name}", dtype, 2.5 * work, "GFLOP/s", backward, by_q, lambda x: x[0, 0])
    yield Case(f"forward and backward {name}", dtype, 3.5 * work, "GFLOP/s", both, by_q, lambda x: x[0, 0])


def attention(device: Device) -> Iterator[Case]:
    if device == "cpu":
        yield from _cases(device, (1, 12, 1024, 64), 1024, pt.float32)
        yield from _cases(device, (1, 12, 8192, 64), 1, pt.float32)
        return
    for shape in ((4, 16, 4096, 128), (8, 12, 1024, 64), (2, 8, 3001, 256)):
        yield from _cases(device, shape, shape[2], pt.bfloat16)
    yield from _cases(device, (1, 32, 32768, 128), 1, pt.bfloat16)
