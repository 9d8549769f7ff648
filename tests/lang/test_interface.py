"""The two kernels that introduce the language, on each kind of array, eagerly and under jit."""

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.targets.cuda.architectures import ARCHITECTURES, cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.kernels import launch, traced
from support.ptxas import assemble
from support.samples import exact_softmax, reverse, softmax

shapes = pytest.mark.parametrize("shape", [(1, 1), (7, 997), (3, 1000), (0, 5), (5, 0)], ids=str)


def assert_softmax(found, x):
    np.testing.assert_allclose(found, exact_softmax(x), rtol=2e-6)


@shapes
@pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])
def test_softmax_of_tensors(device, rng, shape, wrap):
    @wrap
    def run(x):
        out = pt.zeros(shape)
        softmax[(shape[0],)](x, out, WIDTH=1000)
        return out

    inputs = [rng.standard_normal(shape, np.float32) for _ in range(3)]
    for x, out in zip(inputs, [run(pt.asarray(x)) for x in inputs], strict=True):
        assert_softmax(out.numpy(), x)


@shapes
def test_softmax_writes_numpy_arrays_in_place(rng, shape):
    x, out = rng.standard_normal(shape, np.float32), np.zeros(shape, np.float32)
    softmax[(shape[0],)](x, out, WIDTH=1000)
    assert_softmax(out, x)


def test_softmax_writes_pytorch_arrays_in_place(device, rng):
    torch = pytest.importorskip("torch")
    x = rng.standard_normal((7, 997), np.float32)
    out = torch.zeros(x.shape, device=device)
    softmax[(7,)](torch.tensor(x, device=device), out, WIDTH=1000)
    assert_softmax(out.cpu().numpy(), x)


def test_softmax_of_a_masked_row_is_zeros_then_one(device):
    x = np.array([[-np.inf] * 999 + [0]], np.float32)
    assert launch(softmax[(1,)], device, x, x, WIDTH=1000)[1].tolist() == [[0] * 999 + [1]]


@pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])
def test_writing_a_tensor_changes_no_other(device, rng, wrap):
    values = rng.standard_normal((7, 997), np.float32)
    x = pt.asarray(values)
    view = x[1:]
    wrap(lambda: softmax[(7,)](x, x, WIDTH=1000))()
    assert_softmax(x.numpy(), values)
    np.testing.assert_array_equal(view.numpy(), values[1:])


@pytest.mark.parametrize("blocks", [0, 1, 7])
@pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])
def test_reverse(device, rng, blocks, wrap):
    values = rng.standard_normal(blocks * 256, np.float32)
    x = pt.asarray(values)
    wrap(lambda: reverse[(blocks,), (256,)](x))()
    np.testing.assert_array_equal(x.numpy(), values.reshape(blocks, 256)[:, ::-1].ravel())


@pl.thread_kernel
def coordinates(out):
    thread, block, size = pl.thread_idx, pl.block_idx, pl.block_dim
    if thread.x % 3 == 2:
        return
    place = block.z * size.z + thread.z, block.y * size.y + thread.y, block.x * size.x + thread.x
    out[place] = pl.grid_dim.x + 10 * pl.grid_dim.y + 100 * pl.grid_dim.z + 1000 * sum(place)


def test_each_thread_knows_its_place_and_may_return_alone(device):
    (out,) = launch(coordinates[(2, 3, 4), (6, 5, 2)], device, np.zeros((8, 15, 12), np.int32))
    z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out, np.where(x % 3 == 2, 0, 432 + 1000 * (x + y + z)))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_they_assemble_without_spills(architecture):
    target, x = cuda_target(architecture), np.zeros((4, 1000), np.float32)
    for kernel in (
        traced(softmax, target, x, x, WIDTH=1000),
        traced(reverse, target, x[0], threads=256),
        traced(coordinates, target, np.zeros((2, 2, 2), np.int32)),
    ):
        assert " 0 bytes spill stores" in assemble(to_ptx(kernel, target), architecture)
