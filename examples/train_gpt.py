"""Trains GPT-2 on a text file.

    python examples/train_gpt.py --tiny --steps 5
    python examples/train_gpt.py book.txt --precision bfloat16 --checkpoint run.safetensors

It fine-tunes the published model, or with --scratch starts from random weights. --tiny trains a small model on the
file's bytes, and downloads nothing. Run it again with the same --checkpoint, and it goes on from there.
"""

import argparse
from pathlib import Path

import numpy as np

import pentad as pt
from pentad import nn, optim

TINY = {"vocab_size": 256, "n_positions": 64, "n_embd": 64, "n_layer": 2, "n_head": 4}


def model_and_tokens(args):
    if args.tiny:
        return pt.models.create("gpt2", **TINY), np.frombuffer(args.text.read_bytes(), np.uint8)
    tokens = pt.models.load_tokenizer(args.model).encode(args.text.read_text(encoding="utf-8-sig")).ids
    return pt.models.create("gpt2") if args.scratch else pt.models.load(args.model).train(), np.int32(tokens)


def next_token_loss(model, windows):
    logits = model(windows[:, :-1])
    return nn.functional.cross_entropy(logits.mT, windows[:, 1:])


def make_step(model, lr, dtype=pt.float32):
    """The compiled step, and all that a checkpoint must hold."""
    vectors = [parameter for parameter in model.parameters() if parameter.ndim == 1]
    groups, schedule = [{"params": vectors, "weight_decay": 0}], optim.warmup_schedule(10)
    optimizer = optim.AdamW(model, lr, (0.9, 0.95), weight_decay=0.1, param_groups=groups, schedule=schedule)
    scaler = optim.GradScaler(enabled=dtype is pt.float16)

    @pt.jit
    def step(windows):
        with pt.autocast(dtype):
            loss, gradients = scaler.value_and_grad(next_token_loss)(model, windows)
        gradients, _ = optim.clip_grad_norm(gradients, 1.0)
        scaler.update(optimizer, gradients)
        return loss

    return step, {"model": model, "optimizer": optimizer, "scaler": scaler}


def train(args):
    pt.random.seed(args.seed)
    model, tokens = model_and_tokens(args)
    context = args.context or (TINY["n_positions"] if args.tiny else 256)
    if len(tokens) <= context:
        raise SystemExit(f"{args.text} has {len(tokens)} tokens. Give a longer text, or a --context below that.")
    step, parts = make_step(model, 3e-3 if args.tiny else 1e-4, getattr(pt, args.precision))
    resumes = args.checkpoint and args.checkpoint.exists()
    done = pt.load_checkpoint(args.checkpoint, **parts)["step"] if resumes else 0
    if args.lr is not None:  # After loading, which restores the rate too.
        parts["optimizer"].lr = args.lr

    tokens = pt.asarray(tokens)
    for number in range(done + 1, args.steps + 1):
        starts = pt.random.integers(0, len(tokens) - context, (args.batch, 1))
        loss = step(tokens[starts + pt.arange(context + 1)])
        print(f"step {number} loss {loss:.4f}", flush=True)
        if args.checkpoint and (number % args.save_every == 0 or number == args.steps):
            pt.save_checkpoint(args.checkpoint, **parts, step=number)


def count(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, default=Path(__file__), help="UTF-8; by default, this program")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--tiny", action="store_true", help="a small model of bytes, from random weights")
    start.add_argument("--scratch", action="store_true", help="the full model, from random weights")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--steps", type=count, default=200, help="in all, with those before a resume")
    parser.add_argument("--batch", type=count, default=8, help="windows of text in a step")
    parser.add_argument("--context", type=count, help="tokens in a window; 256, or 64 with --tiny")
    parser.add_argument("--lr", type=float, help="the learning rate; the checkpoint's, else 1e-4, or 3e-3 with --tiny")
    parser.add_argument("--precision", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from if it is there")
    parser.add_argument("--save-every", type=count, default=100, metavar="STEPS")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    args = parser.parse_args(argv)
    if args.checkpoint and (args.checkpoint.is_dir() or not args.checkpoint.parent.is_dir()):
        raise SystemExit(f"{args.checkpoint} cannot be written. Name a file in a folder that exists.")
    try:
        with pt.device(args.device):
            train(args)
    except UnicodeDecodeError as error:
        raise SystemExit(f"{args.text} is not UTF-8 text: {error}.") from None
    except (OSError, pt.errors.PentadError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
