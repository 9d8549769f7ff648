"""Trains GPT-2 on a text file.

    python examples/train_gpt.py --tiny --steps 5
    python examples/train_gpt.py book.txt --precision bfloat16 --checkpoint run.safetensors
    mpiexec -n 4 python examples/train_gpt.py --tiny --steps 5 --data 2 --tensor 2

It fine-tunes the published model, or with --scratch starts from random weights. --tiny trains a small model on the
file's bytes, and downloads nothing. Run it again with the same --checkpoint, and it goes on from there, on any
number of ranks. Alone, it needs no MPI, and the functions of `parallel` add nothing to its step.
"""

import argparse
import math
from pathlib import Path

import numpy as np

import pentad as pt
from pentad import optim, parallel

TINY = {"vocab_size": 256, "n_positions": 64, "n_embd": 64, "n_layer": 2, "n_head": 4}
DROPOUTS = "embd_pdrop", "attn_pdrop", "resid_pdrop"


def model_and_tokens(args, mesh):
    """The model is this rank's part."""
    if args.tiny:
        model = pt.models.create("gpt2", mesh=mesh, **TINY, **dict.fromkeys(DROPOUTS, args.dropout))
        return model, np.frombuffer(args.text.read_bytes(), np.uint8)
    tokens = np.int32(pt.models.load_tokenizer(args.model).encode(args.text.read_text(encoding="utf-8-sig")).ids)
    if args.scratch:
        return pt.models.create("gpt2", mesh=mesh, **dict.fromkeys(DROPOUTS, args.dropout)), tokens
    return pt.models.load(args.model, mesh=mesh).train(), tokens


def make_step(model, lr, dtype=pt.float32, mesh=None, micro_batches=1, local=False):
    """The compiled step, and all that a checkpoint must hold."""
    mesh = mesh or parallel.Mesh()
    vectors = [parameter for parameter in model.parameters() if parameter.ndim == 1]
    groups, schedule = [{"params": vectors, "weight_decay": 0}], optim.warmup_schedule(10)
    optimizer = optim.AdamW(model, lr, (0.9, 0.95), weight_decay=0.1, param_groups=groups, schedule=schedule)
    scaler = optim.GradScaler(enabled=dtype is pt.float16)
    pipeline = parallel.Pipeline(model, mesh, micro_batches)

    def next_token_loss(logits, following):
        return parallel.vocab_parallel_cross_entropy(logits, following, model.lm_head.out_features, mesh)

    @pt.jit
    def step(windows):
        windows = parallel.split_batch(windows, mesh)
        with pt.autocast(dtype):
            loss, gradients = pipeline.value_and_grad(next_token_loss, windows[:, :-1], windows[:, 1:], scaler=scaler)
        if not local:
            gradients = parallel.average_gradients(gradients, mesh)
        gradients, _ = parallel.clip_grad_norm(model, gradients, 1.0)
        scaler.update(optimizer, gradients)
        return mesh.data.all_reduce(loss, "mean")

    return step, {"model": model, "optimizer": optimizer, "scaler": scaler}


def train(args, mesh):
    """Yields each step's number and loss."""
    pt.random.seed(args.seed)
    model, tokens = model_and_tokens(args, mesh)
    context = args.context or (TINY["n_positions"] if args.tiny else 256)
    if len(tokens) <= context:
        raise SystemExit(f"{args.text} has {len(tokens)} tokens. Give a longer text, or a --context below that.")
    micro_batches = args.micro_batches or (1 if args.pipeline == 1 else math.gcd(args.batch // mesh.data.size, 4))
    lr, dtype = 3e-3 if args.tiny else 1e-4, getattr(pt, args.precision)
    step, parts = make_step(model, lr, dtype, mesh, micro_batches, local=args.local_steps > 1)
    if args.shard_optimizer:
        parallel.shard_optimizer(parts["optimizer"], mesh)
    resumes = args.checkpoint and args.checkpoint.exists()
    done = parallel.load_checkpoint(args.checkpoint, mesh, **parts)["step"] if resumes else 0
    if args.lr is not None:  # After loading, which restores the rate too.
        parts["optimizer"].lr = args.lr

    tokens = pt.asarray(tokens)
    for number in range(done + 1, args.steps + 1):
        starts = pt.random.integers(0, len(tokens) - context, (args.batch, 1))  # The same on every rank.
        yield number, float(step(tokens[starts + pt.arange(context + 1)]))
        saves = args.checkpoint and (number % args.save_every == 0 or number == args.steps)
        if args.local_steps > 1 and (saves or number % args.local_steps == 0):
            parallel.average_parameters(model, mesh)
        if saves:
            parallel.save_checkpoint(args.checkpoint, mesh, **parts, step=number)


def count(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def options(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, default=Path(__file__), help="UTF-8; by default, this program")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--tiny", action="store_true", help="a small model of bytes, from random weights")
    start.add_argument("--scratch", action="store_true", help="the full model, from random weights")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--steps", type=count, default=200, help="in all, with those before a resume")
    parser.add_argument("--batch", type=count, default=8, help="windows of text in a step, on all ranks together")
    parser.add_argument("--context", type=count, help="tokens in a window; 256, or 64 with --tiny")
    parser.add_argument("--lr", type=float, help="the learning rate; the checkpoint's, else 1e-4, or 3e-3 with --tiny")
    parser.add_argument("--dropout", type=float, default=0.0, help="of a model from random weights")
    parser.add_argument("--precision", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from if it is there")
    parser.add_argument("--save-every", type=count, default=100, metavar="STEPS")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    ranks = parser.add_argument_group("under mpiexec or srun")
    ranks.add_argument("--data", type=count, help="ranks that share out the batch; all that the others leave")
    ranks.add_argument("--tensor", type=count, default=1, help="ranks that share out each layer")
    ranks.add_argument("--pipeline", type=count, default=1, help="stages that share out the layers")
    ranks.add_argument("--micro-batches", type=count, help="parts of a rank's batch; up to 4 in a pipeline, else 1")
    thrift = ranks.add_mutually_exclusive_group()
    thrift.add_argument("--shard-optimizer", action="store_true", help="share out its state along the data axis")
    thrift.add_argument("--local-steps", type=count, default=1, help="steps between two averages of the weights")
    args = parser.parse_args(argv)
    if args.dropout and not (args.tiny or args.scratch):
        parser.error("--dropout is for --tiny and --scratch. A pretrained model keeps its own.")
    if args.checkpoint and (args.checkpoint.is_dir() or not args.checkpoint.parent.is_dir()):
        raise SystemExit(f"{args.checkpoint} cannot be written. Name a file in a folder that exists.")
    return args


def main(argv=None):
    args = options(argv)
    try:
        mesh = parallel.Mesh(args.data, args.tensor, args.pipeline, device=args.device)
        for number, loss in train(args, mesh):
            if mesh.rank == 0:
                print(f"step {number} loss {loss:.5f}", flush=True)
    except UnicodeDecodeError as error:
        raise SystemExit(f"{args.text} is not UTF-8 text: {error}.") from None
    except (OSError, pt.errors.PentadError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
