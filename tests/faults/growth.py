"""Measures how much a process grows once its caches are full, and fails at 20 MB.

    python tests/faults/growth.py [DEVICE]

`test_growth` runs the same work briefly, with small caches.
"""

import os
import sys
from pathlib import Path

import numpy as np
import onnx.parser

import pentad as pt
from pentad import lang as pl
from pentad import nn, optim
from pentad.lang import call, launcher
from pentad.tensor import eager

STEPS, SHAPES, LIMIT = 10_000, 2_000, 20e6


def training(wrap):
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4))
    optimizer, x, y = optim.AdamW(model), np.ones((4, 8), np.float32), pt.arange(4)

    @wrap
    def step(x):
        loss, gradients = pt.value_and_grad(lambda m: nn.functional.cross_entropy(m(x), y))(model)
        optimizer.update(gradients)
        return loss

    return lambda i: float(step(pt.asarray(x) * (1 + i / 1e6)))


def rows(i):
    return np.ones((70 + i, 8), np.float32)


def shapes(wrap):
    weight = pt.asarray(np.ones((8, 8), np.float32))
    function = wrap(lambda x: pt.sum(nn.functional.softmax(x @ weight, -1), axis=1))
    return lambda i: function(pt.asarray(rows(i))).numpy()


def session():
    graph = "g (float[n, 8] x) => (y) { turned = Transpose(x) square = MatMul(turned, x) y = Relu(square) }"
    loaded = pt.onnx.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}'))
    return lambda i: loaded.run(None, {"x": rows(i)})


def kernel():
    @pl.kernel
    def increment(x):
        x[pl.program_id(0), 0] += 1

    return lambda i: increment[70 + i](pt.asarray(rows(i)))


def constants():
    """Each value compiles a kernel of its own."""

    @pl.kernel
    def shift(x, BY: pl.const):
        x[0] += BY

    x = pt.zeros(1)
    return lambda i: shift[1](x, i)


def unchanged(function):
    return function


# For each, what makes its work, the calls that fill its caches, and the calls to measure.
CASES = {
    "steps under jit": (lambda: training(pt.jit), 100, STEPS),
    "eager steps": (lambda: training(unchanged), 100, STEPS),
    "shapes under jit": (lambda: shapes(pt.jit), 600, SHAPES),
    "shapes of an ONNX session": (session, 600, SHAPES),
    "shapes of a kernel": (kernel, call._MOST_PLANS, SHAPES),
    "eager shapes": (lambda: shapes(unchanged), eager._MOST_CACHED // 2, SHAPES),
    "constants of a kernel": (constants, launcher._MOST_CALLS + 100, SHAPES),
}


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def highest(work, calls):
    """A cache that is emptied when it is full makes the size rise and fall."""
    most = 0
    for i in calls:
        work(i)
        most = max(most, resident_bytes())
    return most


if __name__ == "__main__":
    with pt.device(*sys.argv[1:]):
        found = []
        for name, (make, filling, measured) in CASES.items():
            before = highest(work := make(), range(filling))
            found.append(highest(work, range(filling, filling + measured)) - before)
            print(f"{measured:6,} {name:26} {found[-1] / 1e6:6.1f} MB on top of {before / 1e6:.0f} MB", flush=True)
    sys.exit(max(found) >= LIMIT)
