"""Kernels that together have every part of the text form."""

import math

import numpy as np

from pentad import lang as pl
from pentad.ir.expand import expand
from pentad.library.gemm import hopper
from pentad.library.gemm.problem import Product
from pentad.library.operands import Fused
from pentad.runtime.view import View
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.simt import to_threads
from support.kernels import traced
from support.samples import reverse, softmax

H100 = cuda_target("sm_90a")
X = np.zeros((4, 16), np.float32)


@pl.kernel
def assorted(x, n):
    total = pl.full((4, 4), -0.0, pl.float32)
    for i in range(n):
        tile = pl.load(x, (0, i), (4, 4), fill=math.nan)
        if i % 2:
            total = pl.dot(tile, tile.T, total)
    while n > 0:
        n -= 1
    assert n == 0, "quotes ' and \", a (bracket) @ 'x':1, a\nnew line, and ü"
    pl.scatter(x, (pl.arange(0, 4)[:, None], pl.arange(0, 4)), total * -math.inf)


def hopper_product():
    a, b, out = (View.empty((4096, 4096), pl.float16) for _ in range(3))
    return hopper.schedule(H100, Product(a, b, Fused.store(out)))[0].kernel


KERNELS = {
    "tiles": lambda: traced(softmax, H100, X, X, WIDTH=16),
    "control flow": lambda: traced(assorted, H100, X, 3),
    "threads": lambda: traced(reverse, H100, X[0], threads=256),
    "lowered": lambda: to_threads(expand(traced(assorted, H100, X, 3), H100.features), H100),
    "hopper": hopper_product,
}
