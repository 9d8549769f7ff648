"""Checkpoints: all that a run of training needs to go on, in one safetensors file."""

from pentad.saving.checkpoint import load_checkpoint, save_checkpoint

__all__ = ["load_checkpoint", "save_checkpoint"]
