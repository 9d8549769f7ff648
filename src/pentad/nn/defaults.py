"""First values of parameters, as PyTorch chooses them. Internal."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pentad.graph.views import checked_shape
from pentad.ir.types import DType, Shape
from pentad.nn.module import Parameter
from pentad.tensor import random
from pentad.tensor.creation import DeviceLike, full
from pentad.tensor.functions import broadcast_to
from pentad.tensor.handle import Tensor

_skipping = ContextVar("skipping", default=False)


@contextmanager
def skipped() -> Iterator[None]:
    """Layers made in here get zeros that take no memory, for when their weights are about to be loaded."""
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


def _parameter(draw: Callable[..., Tensor], shape: Shape, device: DeviceLike, dtype: DType | None) -> Parameter:
    shape = checked_shape("A layer", shape)
    if _skipping.get():
        return Parameter(broadcast_to(full((), 0.0, dtype=dtype, device=device), shape))
    return Parameter(draw(shape, dtype=dtype, device=device))


def uniform(shape: Shape, fan_in: int, device: DeviceLike, dtype: DType | None) -> Parameter:
    """Within ±1/√fan_in."""
    checked_shape("A layer", shape)
    bound = 1 / math.sqrt(max(fan_in, 1))
    return _parameter(lambda *a, **k: (2 * random.uniform(*a, **k) - 1) * bound, shape, device, dtype)


def normal(shape: Shape, device: DeviceLike, dtype: DType | None) -> Parameter:
    return _parameter(random.normal, shape, device, dtype)


def constant(shape: Shape, value: float, device: DeviceLike, dtype: DType | None) -> Parameter:
    return Parameter(full(shape, value, dtype=dtype, device=device))
