"""`pentad generate`."""

import sys
import time
from typing import Annotated

import typer

from pentad.cli.options import DeviceOption, JsonOption, print_json
from pentad.errors import ArgumentError, ModelError
from pentad.ir.types import as_dtype
from pentad.targets import get_device
from pentad.tensor import random


def generate(
    model: Annotated[str, typer.Argument(help="A model's name on Hugging Face, or a folder.")],
    prompt: Annotated[str, typer.Argument(help="The text to continue, or with --chat to answer.")],
    max_tokens: Annotated[int, typer.Option(min=0, help="The most new tokens.")] = 64,
    chat: Annotated[bool, typer.Option("--chat", help="Put the prompt into the model's chat template.")] = False,
    system: Annotated[str | None, typer.Option(help="A system message before the prompt. Implies --chat.")] = None,
    temperature: Annotated[
        float | None,
        typer.Option(min=0, help="Above 0, draw tokens at random.", show_default="0, or 1 with --top-k or --top-p"),
    ] = None,
    top_k: Annotated[int | None, typer.Option(min=1, help="Draw from so many of the likeliest tokens.")] = None,
    top_p: Annotated[
        float | None, typer.Option(min=0, max=1, help="Draw from the fewest tokens that make up this probability.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Make those draws repeatable.")] = None,
    dtype: Annotated[str, typer.Option(help="float32, bfloat16, float16 or float64.")] = "float32",
    int8: Annotated[bool, typer.Option("--int8", help="Round the linear layers' weights to int8.")] = False,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Continue a text with a GPT-2 or a Llama. It takes the likeliest token each time, unless told to draw."""
    from pentad.models import files, generation, loading
    from pentad.models.chat import chat_prompt

    # The weights come last, so that no other fault waits for their download.
    chosen, chat = get_device(device), chat or system is not None
    if seed is not None:
        random.seed(seed)
    if temperature is None:
        temperature = 0.0 if top_k is None and top_p is None else 1.0
    settings, tokenizer, ends = files.read_config(model), files.read_tokenizer(model), files.end_tokens(model)
    try:  # A template writes the special tokens itself.
        ids = tokenizer.encode(chat_prompt(model, prompt, system) if chat else prompt, add_special_tokens=not chat).ids
    except TypeError:
        raise ArgumentError("The prompt is not valid UTF-8.") from None
    ids = ids or [settings.get("bos_token_id", -1)]
    network = loading.load_decoder(model, chosen, as_dtype(dtype), int8)
    if not all(isinstance(token, int) and 0 <= token < network.lm_head.out_features for token in ids):
        raise ModelError(f"The tokenizer of {model} gives the prompt no tokens, or ones that the model lacks.")

    # Some tokenizers drop the space that starts a text, so a continuation is decoded behind its prompt.
    context = [] if chat else ids
    start = len(tokenizer.decode(context))
    stream = generation.generate(network, ids, max_tokens, temperature, top_k, 1.0 if top_p is None else top_p)
    tokens, times, shown = list[int](), list[float](), ""
    show = (lambda text: None) if as_json else (lambda text: print(text, end="", flush=True))
    show("" if chat else prompt)
    for token in stream:
        tokens.append(token)
        times.append(time.perf_counter())
        # A token may hold only some of a character's bytes. Those wait for the next.
        text = tokenizer.decode(context + tokens)[start:].rstrip("\ufffd")
        show(text[len(shown) :])
        shown = max(shown, text, key=len)
        if token in ends:
            break
    text = tokenizer.decode(context + tokens)[start:]
    show(text[len(shown) :] + "\n")
    speed = (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None
    if as_json:
        print_json({"text": text, "tokens": tokens, "tokens_per_second": speed})
    elif speed:
        print(f"{len(tokens)} tokens, {speed:.1f} tokens/s on {chosen}", file=sys.stderr)
