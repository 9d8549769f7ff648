"""Trains a residual CNN on Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research.

    apt-get install dataset-fashion-mnist
    python examples/fashion_mnist.py

It reads the data set's four .gz files from that package's folder, or from one that you name.
"""

import argparse
import gzip
import math
import time
import zlib
from pathlib import Path

import numpy as np

import pentad as pt
from pentad import nn, optim
from pentad.nn import functional as F


def read_idx(path, rank):
    """An idx file of bytes: 0, 0, 8, the rank, each size in four bytes with the highest first, and the elements."""
    try:
        data = gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error) as error:
        raise SystemExit(f"{path} cannot be read: {error}") from None
    shape = [int.from_bytes(data[4 * i : 4 * i + 4]) for i in range(1, rank + 1)]
    if data[:4] != bytes([0, 0, 8, rank]) or len(data) != 4 + 4 * rank + math.prod(shape):
        raise SystemExit(f"{path} is not a whole idx file of bytes with {rank} axes.")
    return pt.asarray(np.frombuffer(data, np.uint8, offset=4 + 4 * rank).reshape(shape))


def read_split(folder, name):
    images, labels = (
        read_idx(folder / f"{name}-images-idx3-ubyte.gz", 3),
        read_idx(folder / f"{name}-labels-idx1-ubyte.gz", 1),
    )
    if not len(images) == len(labels) > 0:
        raise SystemExit(f"In {folder}, `{name}` has {len(images)} images and {len(labels)} labels.")
    return images, labels


def normalised_conv(inputs, outputs, size=3, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        self.first, self.second = normalised_conv(inputs, outputs, 3, stride), normalised_conv(outputs, outputs)
        self.shortcut = nn.Identity() if stride == 1 else normalised_conv(inputs, outputs, 1, stride)

    def forward(self, x):
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


def resnet(width):
    blocks = Block(width, width, 1), Block(width, 2 * width, 2), Block(2 * width, 4 * width, 2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4 * width, 10)
    return nn.Sequential(normalised_conv(1, width), nn.ReLU(), *blocks, *head)


def make_step(model, steps, dtype=pt.float32):
    schedule = optim.warmup_schedule(steps // 5, optim.linear_schedule(steps - steps // 5))
    optimizer = optim.SGD(model, 0.2, momentum=0.9, weight_decay=5e-4, nesterov=True, schedule=schedule)

    @pt.jit
    @pt.autocast(dtype)
    def step(x, labels):
        loss, gradients = pt.value_and_grad(lambda m: F.cross_entropy(m(x), labels, label_smoothing=0.1))(model)
        optimizer.update(gradients)
        return loss

    return step


def scaled(images):
    return pt.astype(images[:, None], pt.float32) / 128 - 1


def train(args):
    (images, labels), (test_images, test_labels) = read_split(args.folder, "train"), read_split(args.folder, "t10k")
    batches = len(images) // max(args.batch, 1)
    if min(args.epochs, args.width, args.batch, batches) < 1:
        raise SystemExit(f"--epochs, --width and --batch must be positive, and --batch at most {len(images)}.")
    pt.random.seed(args.seed)
    model = resnet(args.width)
    step = make_step(model, args.epochs * batches, getattr(pt, args.precision))
    step_on = pt.jit(lambda chosen: step(scaled(images[chosen]), labels[chosen]))
    count_right = pt.jit(lambda x, y: pt.sum(pt.argmax(model(scaled(x)), axis=1) == y))

    for epoch in range(1, args.epochs + 1):
        start, order = time.perf_counter(), pt.random.permutation(len(images))
        model.train()
        loss = sum(step_on(chosen) for chosen in pt.reshape(order[: batches * args.batch], (batches, -1))) / batches
        model.eval()
        parts = (slice(i, i + 500) for i in range(0, len(test_images), 500))
        accuracy = int(sum(count_right(test_images[part], test_labels[part]) for part in parts)) / len(test_images)
        print(
            f"epoch {epoch} loss {loss:.4f} test accuracy {accuracy:.2%} in {time.perf_counter() - start:.1f} s",
            flush=True,
        )
    return accuracy


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--width", type=int, default=32, help="the channels of the first block")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    args = parser.parse_args(argv)
    try:
        with pt.device(args.device):
            return train(args)
    except pt.errors.PentadError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
