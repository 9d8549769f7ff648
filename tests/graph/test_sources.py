import numpy as np
import pytest
import torch

import pentad as pt
from support.comparing import check


@pytest.mark.parametrize(
    ("make", "expected", "dtype"),
    [
        (lambda: pt.zeros((2, 3)), np.zeros((2, 3)), pt.float32),
        (lambda: pt.ones(3, dtype=pt.bool), [True] * 3, pt.bool),
        (lambda: pt.ones((0, 2), dtype=pt.int8), np.ones((0, 2)), pt.int8),
        (lambda: pt.full((), 2.5), 2.5, pt.float32),
        (lambda: pt.full([2], -(2**62) - 1), [-(2**62) - 1] * 2, pt.int64),
        (lambda: pt.full(2, True), [True] * 2, pt.bool),
        (lambda: pt.full(1, 1e6, dtype=pt.float16), [np.inf], pt.float16),
        (lambda: pt.zeros_like(pt.arange(3)), [0] * 3, pt.int64),
        (lambda: pt.ones_like(np.zeros(2, np.uint8)), [1] * 2, pt.uint8),
        (lambda: pt.ones_like(pt.arange(3), dtype=pt.bfloat16), [1] * 3, pt.bfloat16),
        (lambda: pt.asarray([[1, 2.5]]), [[1, 2.5]], pt.float32),
        (lambda: pt.asarray(7), 7, pt.int64),
        (lambda: pt.asarray(np.float64([0.1])), [0.1], pt.float64),
        (lambda: pt.asarray(pt.arange(3), dtype=pt.float16), [0, 1, 2], pt.float16),
    ],
)
def test_making_tensors(device, make, expected, dtype):
    check(make, expected, dtype=dtype)


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [
        ((4099,), None),
        ((3, 3), None),
        ((5, 2), None),
        ((10, -10, -3), None),
        ((2**62, 2**62 + 3), None),
        ((-128, 128), pt.int8),
        ((255, 0, -100), pt.uint8),
        ((5,), pt.float16),
        ((0.0, 1, 0.1), None),
        ((1.0, 0, 0.1), None),
        ((1, -1.05, -0.1), pt.float64),
    ],
    ids=str,
)
def test_arange(device, bounds, dtype):
    usual = pt.int64 if all(isinstance(x, int) for x in bounds) else pt.float32
    check(lambda: pt.arange(*bounds, dtype=dtype), np.arange(*bounds), dtype=dtype or usual)


def test_views_of_a_range(device):
    expected = np.arange(5, 65, 2).reshape(5, 6).T[::-1, 1::2].reshape(-1)
    check(lambda: pt.reshape(pt.reshape(pt.arange(5, 65, 2), (5, 6)).T[::-1, 1::2], -1), expected)


def test_asarray_copies_and_from_dlpack_borrows(device):
    owner = torch.arange(6.0).reshape(2, 3)
    copied, borrowed = pt.asarray(owner.T.numpy()), pt.from_dlpack(owner.T)
    owner += 1
    borrowed *= 2
    assert copied.numpy().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert borrowed.numpy().tolist() == [[2, 8], [4, 10], [6, 12]]
    assert owner.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_host_data_joins_the_device_of_the_other_operands(device):
    weight = pt.asarray([[1.0, 2.0]], device="cpu")
    result = pt.nn.functional.linear([3.0, 4.0], weight)
    assert (result.device, result.item()) == ("cpu", 11)
