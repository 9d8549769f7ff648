"""Kernels that several test files use."""

import math

import numpy as np

from pentad import lang as pl


@pl.kernel
def softmax(x, out, WIDTH: pl.const):
    at = (pl.program_id(0), 0)
    v = pl.load(x, at, shape=(1, WIDTH), fill=-math.inf)
    e = pl.exp(v - pl.max(v, axis=1, keepdims=True))
    pl.store(out, at, e / pl.sum(e, axis=1, keepdims=True))


@pl.thread_kernel
def reverse(x):
    staged = pl.shared((256,), pl.float32)
    i = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    staged[pl.thread_idx.x] = x[i]
    pl.sync_threads()
    x[i] = staged[255 - pl.thread_idx.x]


@pl.kernel
def apply_each(functions: pl.const, outs, inputs):
    """Many functions in one kernel, which compiles far sooner than one kernel for each."""
    start = pl.program_id(0) * 16
    tiles = [pl.load(x, start, (16,)) for x in inputs]
    for function, out in zip(functions, outs, strict=True):
        pl.store(out, start, function(*tiles))


@pl.kernel
def double(x, out):
    start = pl.program_id(0) * 64
    pl.store(out, start, 2 * pl.load(x, start, (64,)))


def exact_softmax(x):
    e = np.exp(x.astype(np.float64) - x.max(axis=1, keepdims=True, initial=-np.inf))
    return e / e.sum(axis=1, keepdims=True)
