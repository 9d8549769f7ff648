"""Models: new, or pretrained from the Hugging Face hub or from a folder that `transformers` saved."""

from pentad.models.loading import create, load, load_tokenizer
from pentad.models.saving import save

__all__ = ["create", "load", "load_tokenizer", "save"]
