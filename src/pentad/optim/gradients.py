"""What is done to gradients between `grad` and a step: clipping, and adding up those of several batches."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.ir.types import accumulator, float64
from pentad.nn.module import Module, Parameter
from pentad.nn.shards import mesh_of
from pentad.nn.states import converted, require_names
from pentad.optim.state import (
    ByParameter,
    Kept,
    Stateful,
    by_parameter,
    checked_model,
    loaded_numbers,
    saved_numbers,
    within,
)
from pentad.tensor.arguments import number
from pentad.tensor.creation import asarray, astype, zeros
from pentad.tensor.functions import max, maximum, minimum, sqrt, sum, where
from pentad.tensor.handle import Tensor, type_name
from pentad.tensor.tree import flatten, unflatten

Tree = TypeVar("Tree")


def float_leaves(name: str, gradients: Any) -> list[Tensor]:
    flatten(gradients, leaves := list[Any]())
    for x in leaves:
        if x is not None and not (isinstance(x, Tensor) and x.dtype.is_float):
            what = x.dtype if isinstance(x, Tensor) else type_name(x)
            raise DTypeError(f"{name} takes gradients as grad returns them, which are float tensors, not {what}.")
    return [x for x in leaves if x is not None]


def mapped(function: Callable[[Tensor], Tensor], gradients: Tree) -> Tree:
    structure = flatten(gradients, leaves := list[Any]())
    return unflatten(structure, (None if x is None else function(x) for x in leaves))


def widened(x: Tensor) -> Tensor:
    return astype(x, accumulator(x.dtype))


def positive(name: str, what: str, value: float) -> float:
    if not number(name, what, value) > 0:
        raise ArgumentError(f"{name}: {what} is a positive number, not {value}.")
    return float(value)


def clip_grad_norm(gradients: Tree, max_norm: float, norm_type: float = 2.0) -> tuple[Tree, Tensor]:
    """The gradients, scaled down if need be so that their norm as one vector is `max_norm`; and the norm before."""
    name = "clip_grad_norm"
    max_norm, order = positive(name, "max_norm", max_norm), positive(name, "norm_type", norm_type)
    if not (leaves := [widened(x) for x in float_leaves(name, gradients) if x.size]):
        return gradients, zeros(())
    return clipped(gradients, sum_of_powers(leaves, order), max_norm, order)


def sum_of_powers(leaves: Sequence[Tensor], order: float) -> Tensor:
    """Of all elements' magnitudes or, for an infinite order, the largest."""
    parts = (max(abs(x)) if order == math.inf else sum(x**2 if order == 2 else abs(x) ** order) for x in leaves)
    return functools.reduce(
        maximum if order == math.inf else operator.add, (x.to_device(leaves[0].device) for x in parts)
    )


def clipped(gradients: Tree, total: Tensor, max_norm: float, order: float) -> tuple[Tree, Tensor]:
    norm = total if order == math.inf else sqrt(total) if order == 2 else total ** (1 / order)
    factor = minimum(max_norm / (norm + 1e-6), 1)
    return mapped(lambda x: astype(x * factor.to_device(x.device), x.dtype), gradients), norm


def clip_grad_value(gradients: Tree, clip_value: float) -> Tree:
    """The gradients, with each element held within ±`clip_value`. NaN stays."""
    limit = positive("clip_grad_value", "clip_value", clip_value)
    float_leaves("clip_grad_value", gradients)
    return mapped(lambda x: minimum(maximum(x, -limit), limit), gradients)


class GradientAccumulator(Stateful):
    """Adds up a model's gradients over several batches, in at least float32, to take one step for them all."""

    def __init__(self, model: Module) -> None:
        self._model = checked_model("GradientAccumulator", model)
        self._sums, self._weight = ByParameter(), Kept()

    def add(self, gradients: Mapping[str, Tensor], weight: float | Tensor = 1.0) -> None:
        """Adds one batch's. Where batches differ in size, the weight is each one's number of samples."""
        found = by_parameter("add", self._model, gradients)
        total = self._total()
        share = asarray(
            weight if isinstance(weight, Tensor) else within("weight", weight), dtype=float64, device=total.device
        )
        if share.shape:
            raise ShapeError(f"A batch's weight is one number, not the shape {share.shape}.")
        total += share
        for parameter, gradient in found.items():
            so_far = self._sums.get(parameter, "sum")
            so_far += astype(gradient, so_far.dtype) * asarray(share, dtype=so_far.dtype, device=so_far.device)

    def take(self) -> dict[str, Tensor]:
        """The weighted mean of what was added, or zeros if nothing was. It then starts again."""
        total, means = self._total(), {}
        divisor = where(total == 0, 1, total)
        for name, parameter in self._model.named_parameters():
            if parameter.requires_grad or self._sums.of(parameter):
                so_far = self._sums.get(parameter, "sum")
                if parameter.requires_grad:
                    means[name] = so_far / asarray(divisor, dtype=so_far.dtype, device=so_far.device)
                so_far[...] = 0
        total[...] = 0
        return means

    def _total(self) -> Tensor:
        return self._weight.on(next(self._model.parameters()).device)

    def state_dict(self) -> dict[str, Tensor]:
        """The total weight and, unless that is 0, the sums."""
        parameters = self._model.named_parameters() if (weight := self._weight.number) else iter(())
        sums = {f"sum.{name}": asarray(x) for name, p in parameters for x in self._sums.of(p).values()}
        return saved_numbers({"weight": weight}) | sums

    def is_empty(self) -> bool:
        """Internal: whether nothing has been added since the last `take`."""
        return not self._weight.number

    def is_spread(self) -> bool:
        return mesh_of(self._model.parameters()) is not None

    def _by_key(self) -> dict[str, Parameter]:
        return {f"sum.{name}": parameter for name, parameter in self._model.named_parameters()}

    def held(self, keys: Iterable[str]) -> dict[str, Parameter | None]:
        parameters = self._by_key()
        return {key: parameters.get(key) for key in keys if key in parameters or not key.startswith("sum.")}

    def loader(self, state: Mapping[str, Any]) -> Callable[[], None]:
        parameters = self._by_key()
        unknown = [str(key) for key in state if key != "weight" and key not in parameters]
        require_names("GradientAccumulator", ["weight"] * ("weight" not in state), unknown)
        weight = within("weight", loaded_numbers(state, "weight"))
        sums = {
            key: converted(key, state[key], p, accumulator(p.dtype)) for key, p in parameters.items() if key in state
        }

        def load() -> None:
            self._weight.number = weight
            for key, parameter in parameters.items():
                self._sums.replace(parameter, {"sum": sums[key]} if key in sums else {})

        return load
