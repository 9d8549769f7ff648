import numpy as np
import pytest

import pentad as pt


def test_a_large_tensor_shows_its_edges_as_numpy_does(device, rng):
    x = rng.standard_normal((40, 2, 50)).astype(np.float32)
    with np.printoptions(precision=2, edgeitems=2):
        body = np.array2string(x, separator=", ", prefix="Tensor(")
        assert str(pt.asarray(x)) == f"Tensor({body},\n       shape=(40, 2, 50), dtype=float32, device={device})"


def test_a_tensor_larger_than_memory_prints(device):
    assert "[7, 7, 7, ..., 7, 7, 7]" in repr(pt.broadcast_to(pt.asarray(7), (2**20, 2**20)))


@pytest.mark.parametrize(
    ("elements", "dtype", "shown"),
    [
        ([0.1, -2.5, 30, np.nan], pt.bfloat16, "[ 0.1, -2.5, 30. ,  nan]"),
        ([0.1, 3.14], pt.float16, "[0.1 , 3.14]"),
        (1.5j, pt.complex64, "0.+1.5j"),
        (True, pt.bool, "True"),
        ([[], []], pt.int8, "[], shape=(2, 0)"),
    ],
    ids=str,
)
def test_small_tensors(device, elements, dtype, shown):
    assert repr(pt.asarray(elements, dtype=dtype)) == f"Tensor({shown}, dtype={dtype}, device={device})"
