"""Bugs planted in the library's own Hopper product: each takes one instruction out of its kernel."""

from dataclasses import replace

import numpy as np
import pytest

from pentad import lang as pl
from pentad.ir.text import parse, to_text
from pentad.library.gemm import hopper
from pentad.library.gemm.problem import Product
from pentad.library.operands import Fused
from support.launching import Bench


def blocks(block):
    yield block
    for instruction in block.instructions:
        for inner in instruction.blocks:
            yield from blocks(inner)


def without(kernel, op):
    kernel = parse(to_text(kernel))
    assert any(each.op == op for each in kernel.body.walk())
    for block in blocks(kernel.body):
        block.instructions[:] = [each for each in block.instructions if each.op != op]
    return kernel


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("mbarrier_wait", "data race|unwritten|has had all its arrivals"),
        ("mbarrier_init", "which nothing has initialised"),
        ("mbarrier_arrive", "deadlock"),
        ("tma_load", "deadlock"),
        ("wgmma_fence", "no wgmma_fence before it"),
        ("wgmma_commit", "data race.* a wgmma started by"),
        ("fence_async", "tma_store may not see"),
        ("tma_wait", "data race|may still be reading"),
        ("release_registers", "claim_registers"),
    ],
)
def test_a_missing_instruction_is_noticed(rng, op, message):
    bench = Bench("emulator")
    a, b = (bench.put(rng.standard_normal(shape).astype(np.float16)) for shape in ((128, 640), (640, 256)))
    product = Product(a, b, Fused.store(bench.poisoned((128, 256), pl.float16)))
    config = next(each for each in hopper.candidates(bench.target, 1) if each.cluster == 1)
    (launch,) = hopper.schedule(bench.target, product, config)
    bench.run([launch])
    with pytest.raises(pl.KernelError, match=message):
        bench.run([replace(launch, kernel=without(launch.kernel, op))])
