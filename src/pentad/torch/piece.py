"""A stretch of an ATen graph that runs as one plan. This is the path of a warm call, so it does little."""

import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from pentad.runtime.view import ALIGNMENT
from pentad.torch.ops.products import float32_method
from pentad.torch.plan import Outline, PiecePlan
from pentad.torch.values import fake

_MOST_PLANS = 256
_address, _strides, _shape, _item = torch.Tensor.data_ptr, torch.Tensor.stride, torch.Tensor.size, torch.Tensor.item


def _has_fixed_shape(call: fx.Node) -> bool:
    """Dynamo and autograd check the shapes of a graph's arguments."""
    return call.op == "placeholder" and all(isinstance(size, int) for size in fake(call).shape)


class Piece:
    """Its `inputs` are tensors on its device, then scalar tensors on the host, and then numbers."""

    def __init__(
        self, device: Any, calls: Sequence[fx.Node], outputs: Sequence[fx.Node], unseen: Collection[fx.Node]
    ) -> None:
        inside = set(calls)
        used = list(dict.fromkeys(x for call in calls for x in call.all_input_nodes if x not in inside))
        tensors = [x for x in used if isinstance(fake(x), torch.Tensor)]
        arrays = sorted((x for x in tensors if fake(x).device == device), key=_has_fixed_shape)
        scalars = [x for x in tensors if fake(x).device != device]
        self.inputs = [*arrays, *scalars, *(x for x in used if not isinstance(fake(x), torch.Tensor))]
        self._outline = Outline(device, self.inputs, len(arrays), calls, outputs, unseen, float32_method(device))
        self._ends = sum(not _has_fixed_shape(x) for x in arrays), len(arrays), len(tensors)
        self._complex = [i for i, x in enumerate(arrays) if fake(x).is_complex()]
        self._plans: dict[Any, PiecePlan] = {}

    def function(self) -> Callable[..., list[Any]]:
        """FX can call only what has a name of its own."""

        def piece(*arguments: Any) -> list[Any]:
            gpu = self._outline.device.index
            if gpu is None or torch._C._cuda_getDevice() == gpu:
                return self._run(arguments)
            with torch.cuda.device(gpu):
                return self._run(arguments)

        return piece

    def _run(self, arguments: tuple[Any, ...]) -> list[Any]:
        varying, arrays, tensors = self._ends
        given = arguments[:arrays]
        addresses = list(map(_address, given))
        is_askew = functools.reduce(operator.or_, addresses, 0) % ALIGNMENT
        key = (
            *map(_strides, given),
            *map(_shape, arguments[:varying]),
            *arguments[tensors:],
            *[(arguments[i].is_conj(), arguments[i].is_neg()) for i in self._complex],
            is_askew and tuple(address % ALIGNMENT == 0 for address in addresses),
        )
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _MOST_PLANS:
                self._plans.pop(next(iter(self._plans)), None)
            plan = self._plans[key] = PiecePlan(self._outline, arguments)
        return plan.run(given, addresses, list(map(_item, arguments[arrays:tensors])))
