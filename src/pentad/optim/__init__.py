"""Optimizers, and what goes with them in a step of training. They follow PyTorch's formulas and defaults."""

from pentad.optim.gradients import GradientAccumulator, clip_grad_norm, clip_grad_value
from pentad.optim.optimizer import Optimizer
from pentad.optim.rules import SGD, Adam, AdamW
from pentad.optim.scaling import GradScaler
from pentad.optim.schedules import cosine_schedule, linear_schedule, step_schedule, warmup_schedule

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "GradScaler",
    "GradientAccumulator",
    "Optimizer",
    "clip_grad_norm",
    "clip_grad_value",
    "cosine_schedule",
    "linear_schedule",
    "step_schedule",
    "warmup_schedule",
]
