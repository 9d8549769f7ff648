"""Pretrained models, from the Hugging Face hub or from a folder that `transformers` saved."""

from pentad.models.loading import load

__all__ = ["load"]
