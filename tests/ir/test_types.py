"""Dtypes: their names, and what a Python number becomes in each."""

import copy
import math

import numpy as np
import pytest

from pentad.errors import DTypeError
from pentad.ir.types import DTYPES, as_dtype, float16, int8, uint8


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_a_dtype_is_one_object_under_every_name(dtype):
    assert as_dtype(dtype.name) is as_dtype(dtype.numpy) is as_dtype(dtype.numpy.type) is copy.deepcopy(dtype) is dtype


@pytest.mark.parametrize("like", [None, "float33", "f4,(", np.complex64, str, 4, (int, -1)], ids=str)
def test_anything_else_is_no_dtype(like):
    with pytest.raises(DTypeError, match="not a supported dtype"):
        as_dtype(like)


def test_integers_wrap_and_infinities_go_to_the_ends():
    assert [int8.convert(x) for x in (128, -129, -1.9, math.inf, -math.inf)] == [-128, 127, -1, 127, -128]
    assert (uint8.encode(-1), float16.encode(65536), float16.encode(-0.0)) == (0xFF, 0x7C00, 0x8000)
