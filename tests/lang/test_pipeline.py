"""Asynchronous copies give the same elements on every device, and use the hardware's where they can."""

import numpy as np
import pytest

from pentad import lang as pl
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.kernels import launch, traced
from support.ptxas import assemble


@pl.thread_kernel
def reverse_rows(x, out, start, COUNT: pl.const, PENDING: pl.const = 0):
    """Each thread copies one run of a row, or zeros for thread 5, and reads another thread's."""
    staged, i = pl.shared((32, 16), x.dtype), pl.thread_idx.x
    pl.memcpy_async(staged, (i, 0), x, (i, start), COUNT, mask=i != 5)
    pl.pipeline_commit()
    pl.pipeline_wait_prior(PENDING)
    pl.sync_threads()
    for j in range(COUNT):
        out[i, j] = staged[31 - i, j]


@pytest.mark.sampled(opencl=1)
@pytest.mark.every_device
@pytest.mark.parametrize("width", [32, 19])
@pytest.mark.parametrize(("dtype", "count"), [(np.float16, 8), (np.float32, 2), (np.int8, 4)])
def test_copies_arrive_with_zeros_for_what_is_missing(device, rng, dtype, count, width):
    x = rng.integers(1, 100, (29, width)).astype(dtype)
    padded = np.pad(x, ((0, 3), (8, 40)))
    padded[5] = 0
    for start in (16, 3, -1, width - 1, 32):
        found = launch(reverse_rows[(1,), (32,)], device, x, np.ones((32, count), dtype), start, count)[1]
        np.testing.assert_array_equal(found, padded[::-1, 8 + start :][:, :count])


@pytest.mark.parametrize(("architecture", "in_background"), [("sm_75", False), ("sm_80", True)])
def test_the_copy_is_asynchronous_where_the_target_can(architecture, in_background):
    target, x = cuda_target(architecture), np.zeros((32, 32), np.float16)
    ptx = to_ptx(traced(reverse_rows, target, x, x, 0, 8, threads=32), target)
    assert ("cp.async.cg" in ptx) == in_background
    assemble(ptx, architecture)


def test_the_emulator_finds_a_read_before_the_wait():
    x = np.ones((32, 32), np.float16)
    with pytest.raises(pl.KernelError, match=r"out\[i, j\] = staged"):
        launch(reverse_rows[(1,), (32,)], "emulator", x, x, 0, 8, 1)


@pl.thread_kernel
def misuse(x, fault):
    fault(x, pl.shared((8,), pl.float32))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x, s: pl.memcpy_async(x, 0, s, 0, 4), "to an array from pl.shared"),
        (lambda x, s: pl.memcpy_async(s, 0, x, 0, 3), "4, 8 or 16 bytes, not 3 of float32"),
        (lambda x, s: pl.memcpy_async(s, (0, 0), x, 0, 4), "needs 1 indices, not 2"),
        (lambda x, s: pl.memcpy_async(pl.shared((8,), pl.int32), 0, x, 0, 4), "cannot convert float32 to int32"),
        (lambda x, s: pl.pipeline_wait_prior(x.shape[0]), "known at compile time"),
    ],
)
def test_a_fault_is_named_with_its_line(fault, message):
    with pytest.raises(pl.KernelError, match=rf"(?s){message}.*test_pipeline.py:\d+"):
        misuse[(1,), (32,)](np.zeros(8, np.float32), fault)
