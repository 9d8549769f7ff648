"""An index out of range raises, and touches no memory. The two simulated devices would see it if it did."""

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.errors import IndexingError, KernelError
from pentad.models.decoder import attend
from pentad.nn import functional
from pentad.runtime.view import Scalar
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.kernels import traced
from support.onnx_calls import call
from support.ptxas import assemble

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
NOT_OPENCL = pytest.mark.every_device(but="opencl")  # It has the emulator's kernels, and builds each for a second.


def assigned(x, key):
    x[key] = 0
    return x


def cached(x, positions):
    keys, new = x[None, None], x[None, None, :2]
    return attend(new, new, new, positions, None, (keys, keys + 0), 0.0)


USES = {
    "rows": lambda x, i: x[i],
    "pairs": lambda x, i: x[i, i],
    "along": lambda x, i: pt.take_along_axis(x, i[:, None], axis=0),
    "slice": lambda x, i: x[i[1] + pt.arange(2)],
    "assignment": assigned,
    "embedding": lambda x, i: functional.embedding(i, x),
    "its gradient": lambda x, i: pt.grad(lambda x: pt.sum(functional.embedding(i, x)))(x),
    "labels": lambda x, i: functional.cross_entropy(x[:2], i),
    "their gradient": lambda x, i: pt.grad(lambda x: functional.cross_entropy(x[:2], i))(x),
    "cache": cached,
}


@NOT_OPENCL
@pytest.mark.parametrize("name", USES)
def test_ops(device, name):
    for bad in (4, -5, 1 << 32, -(1 << 63)):
        x = pt.asarray(TABLE)
        with pytest.raises(IndexingError):
            pt.jit(USES[name])(x, pt.asarray([0, bad])).numpy()
        assert x.numpy().tolist() == TABLE.tolist()


@NOT_OPENCL
def test_onnx_ops(device):
    image, bad = TABLE[None, None], np.array([[1 << 40]])
    for each in (
        call("Gather", TABLE, bad),
        call("GatherElements", TABLE, bad),
        call("GatherND", TABLE, bad),
        call("ScatterElements", TABLE, bad, TABLE[:1, :1]),
        call("ScatterND", TABLE, bad, TABLE[:1]),
        call("TensorScatter", image, image[:, :, :2], [3], opset=24),
        call("ReverseSequence", TABLE, [1, 2, 5]),
        call("MaxUnpool", image[..., :1, :1], bad[None, None], kernel_shape=[2, 2]),
        call("NegativeLogLikelihoodLoss", TABLE[:1], bad[0]),
    ):
        with pytest.raises(IndexingError):
            each.run()


@pl.thread_kernel
def stray(x, row, column, HOW: pl.const):
    if HOW == "write":
        x[row, column] = 7
    elif HOW == "read":
        x[0, 0] = x[row][column] * 0
    elif HOW == "atomic":
        pl.atomic_add(x, (row, column), 7)
    else:
        pl.store_vector(x, (row, column - 1), (7, 7))


HOWS = pytest.mark.parametrize("how", ["write", "read", "atomic", "vector"])


@NOT_OPENCL
@HOWS
def test_a_users_thread_kernel(device, how):
    x = pt.asarray(np.zeros((4, 4), np.float32))
    for row, column in ((4, 1), (-1, 1), (1, 5), (1 << 40, 1)):
        with pytest.raises(KernelError, match="`x`"):
            stray[1, 1](x, row, column, how)
            x.numpy()
        assert not x.numpy().any()
    stray[1, 1](x, 3, 3, how)
    assert x.numpy()[3, 3] == 7 * (how != "read")


@pl.thread_kernel
def stray_on_chip(x, out, row, column, HOW: pl.const):
    """The arrays before and after the one that it indexes hold ones, and must still do so at the end."""
    lane = pl.thread_idx.x
    before, middle, after = (pl.shared((2, 16, 16), x.dtype) for _ in range(3))
    own = pl.local((2, 16), x.dtype)
    for i in range(16):
        before[lane // 16, lane % 16, i] = middle[lane // 16, lane % 16, i] = after[lane // 16, lane % 16, i] = 1
        own[0, i] = own[1, i] = 1
    pl.sync_threads()
    if HOW == "shared":
        if lane == 0:
            middle[row, 0, column] = 7
    elif HOW == "local":
        own[row, column] = 7
        out[2, lane] = own[1, 0]
    elif HOW == "constant":
        out[2, lane] = pl.constant(np.ones((2, 16)), x.dtype)[row, column]
    elif HOW == "copy":
        if lane == 0:
            pl.memcpy_async(middle, (row, 0, column), x, (0, 0), 8)
        pl.pipeline_commit()
        pl.pipeline_wait_prior(0)
    else:
        out[2, lane] = pl.fragment("a", (16, 16), x.dtype).load(middle, (row, 0, column)).values[0]
    pl.sync_threads()
    out[0, lane], out[1, lane] = before[1, 0, lane % 16], after[0, 0, lane % 16]


ON_CHIP = pytest.mark.parametrize("how", ["shared", "local", "constant", "copy", "fragment"])


@NOT_OPENCL
@ON_CHIP
def test_its_shared_local_and_constant_arrays(device, how):
    x, out = pt.asarray(np.full((2, 16), 7, np.float16)), pt.asarray(np.ones((3, 32), np.float16))
    for row, column in ((2, 0), (-1, 0), (1, 16), (1 << 20, 0), (0, -(1 << 20))):
        with pytest.raises(KernelError, match=r"outside|out of bounds"):
            stray_on_chip[1, 32](x, out, row, column, how)
            out.numpy()
        assert (out.numpy()[:2] == 1).all()
    stray_on_chip[1, 32](x, out, 1, 0, how)
    assert (out.numpy()[2] == (7 if how == "local" else 1)).all()


@ON_CHIP
def test_those_are_checked_in_a_gpus_code(how):
    target, x = cuda_target("sm_90a"), np.zeros((2, 16), np.float16)
    kernel = traced(stray_on_chip, target, x, x, Scalar(pl.int32), Scalar(pl.int32), threads=32, HOW=how)
    checked = {each.operands[0].type.space for each in kernel.body.walk() if each.op == "bounds"}
    assert checked >= {"shared", "local", *["constant"] * (how == "constant")}
    assemble(to_ptx(kernel, target), "sm_90a")


@HOWS
def test_its_checks_assemble(how):
    target, x = cuda_target("sm_90a"), np.zeros((4, 4), np.float32)
    numbers = [Scalar(pl.int64), Scalar(pl.int32)]
    kernel = traced(stray, target, x, *numbers, threads=1, HOW=how)
    assert any(instruction.op == "bounds" for instruction in kernel.body.walk())
    assemble(to_ptx(kernel, target), "sm_90a")
