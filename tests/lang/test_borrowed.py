"""Kernels on PyTorch's tensors, which they read and write where they lie."""

import numpy as np
import pytest
import torch

from pentad import lang as pl
from pentad.errors import DTypeError
from support.samples import double


@pl.kernel
def negate(x, out):
    pl.store(out, (0, 0), -pl.load(x, (0, 0), (16, 16)))


VIEWS = {
    "plain": lambda x: x[:8, :8],
    "transposed": lambda x: x[:8, :8].T,
    "stepped": lambda x: x[1::2, ::2],
    "repeated": lambda x: x[3, 1:9].expand(8, 8),
}


@pytest.mark.sampled
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
@pytest.mark.parametrize("name", VIEWS)
def test_any_strides_need_no_copy(device, name, dtype):
    x = VIEWS[name]((100 * torch.randn(16, 16, device=device)).to(dtype))
    whole = torch.zeros(16, 24, dtype=dtype, device=device)
    negate[1](x, whole[::2, ::3].T)
    assert torch.equal(whole[::2, ::3].T, -x) and whole.count_nonzero() == x.count_nonzero()


def test_a_tensor_may_require_a_gradient_and_autograd_notices_a_write(device):
    x = torch.rand(64, device=device, requires_grad=True)
    y = x.exp()  # Its derivative needs y.
    double[1](x, y)
    assert torch.equal(y, 2 * x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_dtype_that_no_device_has():
    with pytest.raises(DTypeError, match="complex64"):
        double[1](torch.zeros(4, dtype=torch.complex64), torch.zeros(4))


@pytest.mark.gpu
def test_a_launch_joins_the_current_stream():
    x, out, stream = torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda"), torch.cuda.Stream()
    double[1](x, out)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)  # On any other stream, the kernel would run before the fill.
        x.fill_(3)
        double[1](x, out)
        found = out.cpu()
    np.testing.assert_array_equal(found, 6)


@pytest.mark.gpu
def test_a_launch_can_be_captured_in_a_cuda_graph():
    x, out, graph = torch.ones(64, device="cuda"), torch.zeros(64, device="cuda"), torch.cuda.CUDAGraph()
    double[1](x, out)
    with torch.cuda.graph(graph):
        double[1](x, out)
    x.fill_(4)
    graph.replay()
    np.testing.assert_array_equal(out.cpu(), 8)
