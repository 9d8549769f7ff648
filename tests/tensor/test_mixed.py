"""`autocast`: which dtype each op gets, its values against PyTorch's, and its place in the key of `jit`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import nn
from pentad.errors import DTypeError
from pentad.nn import functional
from support.comparing import assert_close, normal
from support.twins import twins

NARROW = [
    lambda x: x @ x,
    lambda x: pt.matmul(x, x),
    lambda x: functional.linear(x, x, x[0]),
    lambda x: functional.conv1d(x, x[..., None]),
    lambda x: functional.conv_transpose1d(x, x[..., None]),
    lambda x: functional.scaled_dot_product_attention(x, x, x, x),
]
WIDE = [
    lambda x: functional.softmax(x, 0),
    lambda x: functional.layer_norm(x, 4),
    lambda x: functional.rms_norm(x, 4),
    lambda x: functional.group_norm(x, 2),
    lambda x: functional.cross_entropy(x, x),
    lambda x: functional.mse_loss(x, x),
]


def dtypes(functions, dtype):
    found = set()  # Tracing alone gives them, and compiles nothing.
    pt.jit(lambda x: found.update(function(x).dtype for function in functions))(pt.ones((4, 4), dtype=dtype))
    return found


@pytest.mark.parametrize("dtype", [pt.bfloat16, pt.float16], ids=str)
def test_products_narrow_and_statistics_widen_but_float64_and_integers_stay(dtype):
    with pt.autocast(dtype):
        assert dtypes(NARROW, pt.float32) == {dtype}
        assert dtypes(WIDE, dtype) == {pt.float32}
        assert dtypes(NARROW + WIDE, pt.float64) == {pt.float64}
        assert dtypes(NARROW[:2], pt.int32) == {pt.int32}
        with pt.autocast(enabled=False):
            assert dtypes(NARROW, pt.float32) == {pt.float32}
        assert ThreadPoolExecutor().submit(dtypes, NARROW, pt.float32).result() == {pt.float32}
    assert dtypes(NARROW + WIDE, dtype) == {dtype}


@pytest.mark.parametrize("dtype", [pt.bfloat16, pytest.param(pt.float16, marks=pytest.mark.gpu)], ids=str)
def test_the_loss_and_float32_gradients_are_those_of_pytorchs_autocast(device, rng, dtype):
    ours, theirs = twins(
        lambda nn: nn.Sequential(nn.Conv1d(3, 4, 3), nn.GELU(), nn.Flatten(), nn.Linear(20, 5)), torch.float32
    )
    x, labels = normal(rng, (16, 3, 7)), rng.integers(5, size=16)
    with torch.autocast("cpu", getattr(torch, str(dtype))):
        expected = torch.nn.functional.cross_entropy(theirs(torch.tensor(x)), torch.tensor(labels))
    expected.backward()
    with pt.autocast(dtype):
        loss, gradients = pt.jit(pt.value_and_grad(lambda m: functional.cross_entropy(m(x), labels)))(ours)
    assert {loss.dtype, *(x.dtype for x in (*gradients.values(), *ours.parameters()))} == {pt.float32}
    assert_close(pt.astype(loss, dtype), expected)
    for name, parameter in theirs.named_parameters():
        assert_close(pt.astype(gradients[name], dtype), parameter.grad)


def test_a_compiled_function_and_an_eager_op_follow_the_block_that_they_are_called_in(device):
    x, traces = pt.full((1, 1), 1 + 2.0**-10), []

    @pt.jit
    def product(x):
        traces.append(x.shape)
        return x @ pt.ones((1, 1))

    for dtype, expected in [(pt.float32, 1 + 2.0**-10), (pt.bfloat16, 1), (pt.float16, 1 + 2.0**-10)] * 2:
        with pt.autocast(dtype):
            assert [(y.dtype, float(y)) for y in (product(x), x @ pt.ones((1, 1)))] == [(dtype, expected)] * 2
    assert len(traces) == 3


def test_a_mask_keeps_its_range_and_a_recurrent_state_its_precision(device):
    with pt.autocast(pt.float16):
        x = pt.ones((2, 4))
        np.testing.assert_array_equal(functional.scaled_dot_product_attention(x, x, x, pt.full((2, 2), -1e9)), x)
        assert nn.LSTMCell(4, 4)(x)[1].dtype is pt.float32


@pytest.mark.parametrize("bad", ["cuda", pt.int8, torch.float16])
def test_other_dtypes_are_refused(bad):
    with pytest.raises(DTypeError, match=r"autocast takes pentad\.bfloat16"), pt.autocast(bad):
        pass
