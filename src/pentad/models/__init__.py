"""Models: new, or pretrained from the Hugging Face hub or from a folder that `transformers` saved.

loading, families, settings, files    from a name or a config.json to a module
model, saving                         what all families share, and writing one back
gpt2, llama, rotary, bert, resnet     the families
decoder, generation, chat, quantized  the cache of keys and values, and writing text with it
splitting                             GPT-2 on a mesh
"""

from pentad.models.loading import create, load, load_tokenizer
from pentad.models.saving import save

__all__ = ["create", "load", "load_tokenizer", "save"]
