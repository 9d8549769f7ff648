"""Folders with a GPT-2 of random weights, as `transformers` saves them. They need no network."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SMALL = {"vocab_size": 257, "n_positions": 96, "n_embd": 24, "n_layer": 2, "n_head": 3}


def save_gpt2(folder, dtype=torch.float32, **settings):
    """Returns the model, in float64. Its tokens are the 256 bytes, and the end of a text."""
    torch.manual_seed(0)
    settings = SMALL | {"bos_token_id": 256, "eos_token_id": 256} | settings
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**settings))
    for name, parameter in model.named_parameters():  # As initialised, biases are 0 and attention is uniform.
        parameter.data.normal_(float("ln_" in name and "weight" in name), 1.5 * settings["n_embd"] ** -0.5)
    model.to(dtype).save_pretrained(folder)

    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return model.double().eval()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def greedy(model, prompt, count):
    """The likeliest tokens by `transformers`, without stopping at the end of a text."""
    tokens, cache = [torch.tensor([prompt])], None
    with torch.inference_mode():
        for _ in range(count):
            output = model(tokens[-1], past_key_values=cache, use_cache=True)
            cache = output.past_key_values
            tokens.append(output.logits[:, -1:].argmax(-1))
    return [int(token) for token in tokens[1:]]
