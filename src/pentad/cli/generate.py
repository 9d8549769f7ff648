"""`pentad generate`."""

import sys
import time
from typing import Annotated

import typer

from pentad.cli.options import DeviceOption, JsonOption, print_json
from pentad.errors import ArgumentError, ModelError
from pentad.targets import get_device
from pentad.tensor import random


def generate(
    model: Annotated[str, typer.Argument(help="A model's name on Hugging Face, or a folder.")],
    prompt: Annotated[str, typer.Argument(help="The text to continue.")],
    max_tokens: Annotated[int, typer.Option(min=0, help="The most new tokens.")] = 64,
    temperature: Annotated[float, typer.Option(min=0, help="Above 0, draw tokens at random.")] = 0.0,
    seed: Annotated[int | None, typer.Option(min=0, help="Make those draws repeatable.")] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue a text with GPT-2. It takes the likeliest token each time, unless there is a temperature."""
    # Imported here, because the hub and the tokenizers would slow the start of every other command.
    from pentad import models
    from pentad.models import files, generation

    # The weights come last, so that no other fault waits for their download.
    chosen = get_device(device)
    if seed is not None:
        random.seed(seed)
    settings, tokenizer = files.read_config(model), files.read_tokenizer(model)
    network = models.load(model, device=chosen)
    try:
        ids = tokenizer.encode(prompt).ids or [settings.get("bos_token_id", -1)]
    except TypeError:
        raise ArgumentError("The prompt is not valid UTF-8.") from None
    if not all(isinstance(token, int) and 0 <= token < network.lm_head.out_features for token in ids):
        raise ModelError(f"The tokenizer of {model} gives the prompt no tokens, or ones that the model lacks.")
    ends = files.end_tokens(settings)

    stream = generation.generate(network, ids, max_tokens, temperature)
    tokens, times, shown = list[int](), list[float](), ""
    show = (lambda text: None) if as_json else (lambda text: print(text, end="", flush=True))
    show(prompt)
    for token in stream:
        tokens.append(token)
        times.append(time.perf_counter())
        # A token may hold only some of a character's bytes. Those wait for the next.
        text = tokenizer.decode(tokens).rstrip("\ufffd")
        show(text[len(shown) :])
        shown = text
        if token in ends:
            break
    text = tokenizer.decode(tokens)
    show(text[len(shown) :] + "\n")
    speed = (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None
    if as_json:
        print_json({"text": text, "tokens": tokens, "tokens_per_second": speed})
    elif speed:
        print(f"{len(tokens)} tokens, {speed:.1f} tokens/s on {chosen}", file=sys.stderr)
