"""Losses as layers. Their weights are buffers, so they are saved and moved with the model."""

from pentad.nn import functional
from pentad.nn.activation_layers import FunctionLayer
from pentad.tensor.handle import Tensor


class _Loss(FunctionLayer):
    def __init__(self, *, reduction: str = "mean") -> None:
        self._keep(reduction=reduction)

    def _keep_buffers(self, **buffers: Tensor | None) -> None:
        self._settings += tuple(buffers)
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return self._call(input, target)


class MSELoss(_Loss, of=functional.mse_loss): ...


class L1Loss(_Loss, of=functional.l1_loss): ...


class HuberLoss(_Loss, of=functional.huber_loss):
    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        self._keep(reduction=reduction, delta=delta)


class SmoothL1Loss(_Loss, of=functional.smooth_l1_loss):
    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        self._keep(reduction=reduction, beta=beta)


class KLDivLoss(_Loss, of=functional.kl_div):
    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        self._keep(reduction=reduction, log_target=log_target)


class CrossEntropyLoss(_Loss, of=functional.cross_entropy):
    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self._keep(ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing)
        self._keep_buffers(weight=weight)


class NLLLoss(_Loss, of=functional.nll_loss):
    def __init__(self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        self._keep(ignore_index=ignore_index, reduction=reduction)
        self._keep_buffers(weight=weight)


class BCELoss(_Loss, of=functional.binary_cross_entropy):
    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        self._keep(reduction=reduction)
        self._keep_buffers(weight=weight)


class BCEWithLogitsLoss(_Loss, of=functional.binary_cross_entropy_with_logits):
    def __init__(
        self, weight: Tensor | None = None, *, reduction: str = "mean", pos_weight: Tensor | None = None
    ) -> None:
        self._keep(reduction=reduction)
        self._keep_buffers(weight=weight, pos_weight=pos_weight)
