"""What can be checked of the lowering to threads without a GPU: layouts, barriers and the width of accesses."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest

from pentad import lang as pl
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from pentad.targets.simt import to_threads
from pentad.targets.simt.dot import result_layout
from pentad.targets.simt.layout import Layout
from support.kernels import traced

TARGET = cuda_target("sm_80")


def holders(layout, threads):
    """How many of the threads that are no copy of another hold each element."""

    def first(thread, axis):
        index = 0
        for size, step in layout.digits[axis]:
            index = index * size + (thread // step % size if step else 0)
        return index

    originals = [thread for thread in range(threads) if not thread & ~layout.thread_bits()]
    firsts = np.array([[first(thread, axis) for axis in range(len(layout.shape))] for thread in originals])
    places = (firsts[:, None] + np.array(layout.offsets)).reshape(-1, len(layout.shape))
    return Counter(map(tuple, places[(places < layout.shape).all(axis=1)].tolist()))


@pytest.mark.parametrize("threads", [32, 128, 1024])
def test_a_layout_gives_each_element_to_one_thread(threads):
    for shape in [(1000,), (2, 3, 5), *itertools.product((1, 3, 16, 40, 67), repeat=2)]:
        layouts = [Layout.blocked(shape, threads, axis, run) for axis in range(len(shape)) for run in (1, 4)]
        for layout in layouts + ([result_layout(shape, threads)] if len(shape) == 2 else []):
            held = holders(layout, threads)
            assert len(held) == held.total() == math.prod(shape), layout


@pl.kernel
def copy(x, out, START: pl.const):
    pl.store(out, 0, pl.load(x, START, (512,)))


def aligned(size):
    x = np.zeros(size + 4, np.float32)
    return x[-x.ctypes.data % 16 // 4 :][:size]


@pytest.mark.parametrize(
    ("x", "start", "width"),
    [
        (aligned(512), 0, 4),
        (aligned(512), 2, 2),
        (aligned(511), 0, 1),
        (aligned(513)[1:], 0, 1),
        (aligned(16)[::2], 0, 1),
    ],
    ids=["aligned", "start of 2", "odd length", "odd address", "strided"],
)
def test_loads_are_as_wide_as_alignment_and_edges_allow(x, start, width):
    kernel = to_threads(traced(copy, TARGET, x, aligned(512), START=start), TARGET)
    assert {instruction["count"] for instruction in kernel.body.walk() if instruction.op == "load"} == {width}


@pl.kernel
def shift_in_place(x, n):
    for _ in range(n):
        pl.store(x, 1, pl.load(x, 0, (128,)))


def accesses(kernel):
    return [i.op for i in to_threads(kernel, TARGET).body.walk() if i.op in ("load", "store", "sync_threads")]


def test_threads_wait_only_between_accesses_that_may_meet():
    x = aligned(129)
    assert accesses(traced(copy, TARGET, x, x.copy(), START=0, threads=512)) == ["load", "store"]
    assert accesses(traced(shift_in_place, TARGET, x, 2)) == ["sync_threads", "load", "sync_threads", "store"]


def test_too_much_shared_memory_names_the_line():
    @pl.thread_kernel
    def greedy(x):
        x[0] = pl.shared((1 << 16,), pl.float32)[0]

    with pytest.raises(pl.KernelError, match=r"(?s)262,144 bytes of shared memory.*x\[0\] = pl.shared"):
        to_ptx(traced(greedy, TARGET, aligned(4)), TARGET)
