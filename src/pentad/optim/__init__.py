"""Optimizers. Each follows PyTorch's formulas and defaults, and updates a module from `grad`'s dictionary."""

from pentad.optim.optimizers import SGD, AdamW, Optimizer

__all__ = ["SGD", "AdamW", "Optimizer"]
