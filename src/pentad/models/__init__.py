"""Models: new, or pretrained from the Hugging Face hub or from a folder that `transformers` saved."""

from pentad.models.loading import create, load, load_tokenizer

__all__ = ["create", "load", "load_tokenizer"]
