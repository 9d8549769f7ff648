"""The optimizers' formulas, which are PyTorch's."""

import math

from pentad.errors import ArgumentError
from pentad.nn.module import Module
from pentad.optim.groups import Group
from pentad.optim.optimizer import Groups, Moments, Optimizer
from pentad.optim.schedules import Schedule
from pentad.tensor.functions import expm1, maximum, sqrt, where
from pentad.tensor.handle import Tensor


class SGD(Optimizer):
    """Gradient descent, with momentum and weight decay."""

    _always_kept, _maybe_kept = (), ("momentum_buffer",)

    def __init__(
        self,
        model: Module,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        param_groups: Groups = (),
        schedule: Schedule | None = None,
    ) -> None:
        settings = {"momentum": momentum, "dampening": dampening, "weight_decay": weight_decay, "nesterov": nesterov}
        super().__init__(model, param_groups, schedule, lr=lr, **settings)
        if nesterov and (dampening or not momentum):
            raise ArgumentError("Nesterov's method needs a momentum above 0, and no dampening.")

    def _coefficients(self, group: Group, rate: Tensor, count: Tensor) -> list[Tensor]:
        return [rate, where(count > 1, 1 - group["dampening"], count)]  # The first gradient counts in full.

    def _next(
        self, group: Group, weights: Tensor, gradient: Tensor, moments: Moments, rate: Tensor, share: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if group["weight_decay"]:
            gradient = gradient + group["weight_decay"] * weights
        if not (momentum := group["momentum"]):
            return weights - rate * gradient, {}
        velocity = momentum * moments("momentum_buffer") + share * gradient
        direction = gradient + momentum * velocity if group["nesterov"] else velocity
        return weights - rate * direction, {"momentum_buffer": velocity}


class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient."""

    _always_kept, _maybe_kept = ("exp_avg", "exp_avg_sq"), ("max_exp_avg_sq",)
    _decays_apart = False

    def __init__(
        self,
        model: Module,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        param_groups: Groups = (),
        schedule: Schedule | None = None,
    ) -> None:
        settings = {"betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(model, param_groups, schedule, lr=lr, **settings)

    def _coefficients(self, group: Group, rate: Tensor, count: Tensor) -> list[Tensor]:
        # Both moments start at 0, which after t steps leaves them short by a factor of 1 - beta ** t.
        first, second = (-expm1(count * (math.log(beta) if beta else -math.inf)) for beta in group["betas"])
        return [1 - rate * group["weight_decay"], rate / first, 1 / sqrt(second)]

    def _next(
        self, group: Group, weights: Tensor, gradient: Tensor, old: Moments, keep: Tensor, size: Tensor, scale: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if group["weight_decay"] and self._decays_apart:
            weights = weights * keep
        elif group["weight_decay"]:
            gradient = gradient + group["weight_decay"] * weights
        first, second = group["betas"]
        mean = old("exp_avg") + (1 - first) * (gradient - old("exp_avg"))
        square = second * old("exp_avg_sq") + (1 - second) * gradient * gradient  # No inf - inf, ever.
        new = {"exp_avg": mean, "exp_avg_sq": square}
        if group["amsgrad"]:
            square = new["max_exp_avg_sq"] = maximum(old("max_exp_avg_sq"), square)
        return weights - size * mean / (sqrt(square) * scale + group["eps"]), new


class AdamW(Adam):
    """Adam, with weight decay apart from the gradient."""

    _decays_apart = True

    def __init__(
        self,
        model: Module,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        param_groups: Groups = (),
        schedule: Schedule | None = None,
    ) -> None:
        super().__init__(model, lr, betas, eps, weight_decay, amsgrad, param_groups=param_groups, schedule=schedule)
