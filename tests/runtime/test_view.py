"""Views address the elements that NumPy's views do."""

import itertools
import math

import numpy as np
import pytest

from pentad.ir.types import int64
from pentad.runtime.view import Form, View, merge_axes


def offsets(view):
    return view.offset + np.tensordot(view.strides, np.indices(view.shape), 1)


def random_pair(rng):
    """A view, and the same view of a NumPy array whose elements are their own offsets."""
    shape = rng.choice([1, 2, 3, 4, 6], 3).tolist()
    view, array = View.empty(shape, int64), np.arange(math.prod(shape)).reshape(shape)
    for change in rng.integers(0, 4, 3):
        if change == 0:
            order = rng.permutation(view.ndim).tolist()
            view, array = view.permute(order), array.transpose(order)
        elif change == 1:
            ranges = [
                range(n)[rng.integers(n) :: rng.choice([-1, 2])] if rng.integers(2) else range(n) for n in view.shape
            ]
            view = view.slice([r.start for r in ranges], list(map(len, ranges)), [r.step for r in ranges])
            array = array[tuple(slice(r.start, None, r.step) for r in ranges)]
        elif change == 2 and view.ndim == 3:
            shape = (2, *(3 if n == 1 else n for n in view.shape))
            view, array = view.broadcast_to(shape), np.broadcast_to(array, shape)
    return view, array


@pytest.fixture
def pairs(rng):
    return [random_pair(rng) for _ in range(200)]


def test_slices_permutations_and_broadcasts(pairs):
    for view, array in pairs:
        np.testing.assert_array_equal(offsets(view), array)
        np.testing.assert_array_equal(offsets(view.mT), array.mT)
        assert Form.of_numpy(array)[:3] == (int64, view.shape, view.strides)
        assert (view.span, view.is_row_major) == (np.ptp(array), array.flags.c_contiguous)
        orders = itertools.permutations(range(view.ndim))
        assert view.is_dense == any(array.transpose(order).flags.c_contiguous for order in orders)


def test_a_reshape_is_a_view_exactly_where_numpys_is(pairs):
    for view, array in pairs:
        divisors = [n for n in range(1, view.size + 1) if view.size % n == 0]
        for shape in [(n, 1, view.size // n) for n in divisors]:
            reshaped, wanted = view.try_reshape(shape), array.reshape(shape)
            assert (reshaped is not None) == np.shares_memory(wanted, array)
            if reshaped:
                np.testing.assert_array_equal(offsets(reshaped), wanted)


def test_an_empty_view_takes_any_empty_shape():
    assert View.empty((3, 0), int64).mT.reshape((5, 0, 2)).shape == (5, 0, 2)


def test_merged_views_keep_their_order_and_share_a_shape(pairs):
    for view, array in pairs:
        merged, dense = merge_axes([view, View.empty(view.shape, int64)])
        assert merged.shape == dense.shape and 1 not in merged.shape
        np.testing.assert_array_equal(offsets(merged).ravel(), array.ravel())
    assert merge_axes([View.empty((2, 1, 3, 4), int64)])[0].shape == (24,)
