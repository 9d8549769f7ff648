"""Random ops. Each call of a graph takes one seed from PyTorch's generator, and the rest is a function of that.

So they follow `torch.manual_seed`, they fuse like any elementwise op, and a backward pass that computes a mask again
gets the same one.
"""

from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from pentad.graph import random
from pentad.graph.elementwise import astype
from pentad.graph.node import Node
from pentad.ir.types import DType, uint64
from pentad.library.attention.dropout import boost
from pentad.torch.ops.table import decomposes, lowers
from pentad.torch.values import OUR_DTYPES, fake

_STREAM_BITS = 44  # Each draw of a graph has so many bits of the counter to itself.

torch.library.define("pentad::seed", "(Device device) -> Tensor", tags=[torch.Tag.nondeterministic_seeded])
torch.library.define(
    "pentad::draw", "(Tensor seed, int? stream, bool normal, SymInt[] shape, *, ScalarType dtype) -> Tensor"
)
SEED, DRAW = torch.ops.pentad.seed.default, torch.ops.pentad.draw.default


def _new_seed(device: Any) -> Any:
    """It stays on the device, so the host does not wait, and a plan's arguments stay the same."""
    return torch.empty((), dtype=torch.int64, device=device).random_().view(torch.uint64)


torch.library.impl("pentad::seed", "CompositeExplicitAutograd", _new_seed)
torch.library.register_fake("pentad::draw", lambda seed, _, normal, shape, *, dtype: seed.new_empty(shape, dtype=dtype))


def share_one_seed(module: fx.GraphModule) -> fx.GraphModule:
    """A new draw has an empty tensor for a seed. This gives it that of the graph, and a stream of its own."""
    graph, seeds = module.graph, dict[Any, fx.Node]()
    draws = [call for call in graph.find_nodes(op="call_function", target=DRAW) if call.args[1] is None]
    for stream, call in enumerate(draws):
        blank, device = call.args[0], fake(call).device
        if device not in seeds:
            with graph.inserting_before(blank):
                seeds[device] = graph.call_function(SEED, (device,))
            seeds[device].meta.update(blank.meta, recompute=CheckpointPolicy.MUST_SAVE)
        call.args = (seeds[device], stream, *call.args[2:])
        graph.erase_node(blank)
    return module


@lowers("pentad.draw")
def draw(seed: Node, stream: int, normal: bool, shape: Any, *, dtype: DType) -> Node:
    counter = astype(stream << _STREAM_BITS, uint64)
    if dtype is uint64:
        return random.bits(seed, counter, tuple(shape))
    return (random.normal if normal else random.uniform)(seed, counter, tuple(shape), dtype)


def _drawn(normal: bool, shape: Any, dtype: Any, device: Any, generator: Any = None, **rest: Any) -> Any:
    dtype, device = dtype or torch.get_default_dtype(), torch.device(device or "cpu")
    is_ours = dtype in OUR_DTYPES and dtype.is_floating_point and device.type in ("cpu", "cuda")
    if not is_ours or generator is not None or rest.get("pin_memory"):
        return NotImplemented
    return DRAW(torch.empty((), dtype=torch.uint64, device=device), None, normal, shape, dtype=dtype)


def new_seeds(shape: Any, device: Any) -> Any:
    return DRAW(torch.empty((), dtype=torch.uint64, device=device), None, False, shape, dtype=torch.uint64)


def _laid_out(result: Any, like: Any, **options: Any) -> Any:
    return torch.ops.aten.copy(torch.empty_like(like, **options), result)


def _enter(name: str, in_place: str, normal: bool) -> None:
    @decomposes(name)
    def new(shape: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Any:
        return _drawn(normal, shape, dtype, device, **options)

    @decomposes(f"{name}_like")
    def like(x: Any, **options: Any) -> Any:
        result = _drawn(normal, x.shape, options.get("dtype") or x.dtype, options.get("device") or x.device)
        return result if result is NotImplemented else _laid_out(result, x, **options)

    @decomposes(in_place)
    def between(x: Any, a: float = 0.0, b: float = 1.0, *, generator: Any = None) -> Any:
        """A mean and a deviation, or two bounds."""
        result = _drawn(normal, x.shape, x.dtype, x.device, generator)
        return result if result is NotImplemented else _laid_out(a + (b if normal else b - a) * result, x)


_enter("rand", "uniform", normal=False)
_enter("randn", "normal_functional", normal=True)


@decomposes("bernoulli.p bernoulli.Tensor bernoulli")
def bernoulli(x: Any, p: Any = None, *, generator: Any = None) -> Any:
    uniform = _drawn(False, x.shape, torch.float32, x.device, generator)
    return uniform if uniform is NotImplemented else _laid_out(uniform < (x if p is None else p), x)


@decomposes("randint randint.low")
def integers(*bounds_and_shape: Any, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    """From 53 random bits, which are even enough for up to 2³² values."""
    low, high, shape = (0, *bounds_and_shape)[-3:]
    uniform = _drawn(False, shape, torch.float64, device, **options) if 0 < high - low <= 1 << 32 else NotImplemented
    return uniform if uniform is NotImplemented else ((uniform * (high - low)).long() + low).to(dtype or torch.int64)


@decomposes("randperm")
def permutation(count: Any, *, dtype: Any = None, device: Any = None, **options: Any) -> Any:
    uniform = _drawn(False, [count], torch.float64, device, **options)
    return uniform if uniform is NotImplemented else uniform.sort().indices.to(dtype or torch.int64)


@decomposes("native_dropout")
def dropout(x: Any, p: float, training: bool | None) -> Any:
    if training is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if (uniform := _drawn(False, x.shape, torch.float32, x.device)) is NotImplemented:
        return uniform
    kept = uniform >= p
    return x * kept * boost(p), kept
