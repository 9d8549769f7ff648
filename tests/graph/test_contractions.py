import numpy as np
import pytest
import torch

import pentad as pt
from pentad.graph.contractions import einsum
from pentad.graph.node import ancestors
from pentad.graph.sources import Input
from support.comparing import assert_close, check, check_gradients, normal, wide

CASES = {
    "ij,jk": [(3, 4), (4, 5)],
    "bhqd,bkhd->bqhk": [(2, 3, 4, 5), (2, 6, 3, 5)],
    "iji->j": [(3, 4, 3)],
    "Ba, aaa": [(2, 3), (3, 3, 3)],
    "i...j,...jk->k...i": [(2, 3, 1, 4), (5, 4, 2)],
    "ij,ij,,k->kj": [(1, 4), (3, 4), (), (2,)],
    "ij,jk->ik": [(3, 1), (0, 2)],
    "ab,cd,bc,d": [(2, 3), (4, 5), (3, 4), (5,)],
}


@pytest.mark.parametrize("subscripts", CASES)
def test_einsum(device, rng, subscripts):
    arrays = [normal(rng, shape) for shape in CASES[subscripts]]
    expected = np.einsum(subscripts, *map(wide, arrays))
    check(lambda *xs: pt.einsum(subscripts, *xs), expected, *arrays, dtype=pt.float32)


def test_einsum_keeps_integers_and_bools(device, rng):
    x = rng.integers(-99, 99, (4, 4), np.int8)
    assert_close(pt.einsum("ii", pt.asarray(x)), np.einsum("ii", x), pt.int8)
    assert_close(pt.einsum("ij,jk", pt.asarray(x > 40), pt.asarray(x > 0)), np.einsum("ij,jk", x > 40, x > 0), pt.bool)


def test_einsum_chooses_an_order_without_a_large_intermediate():
    operands = [Input(shape, pt.float32)() for shape in [(1000, 2), (1000, 2), (1000, 3)]]
    assert max(node.size for node in ancestors([einsum(operands, "ia,ja,jk->ik")])) == 3000


def test_gradients(device, rng):
    def total(xp):
        return lambda a, b: xp.einsum("iji,jk->ik", a, b) + xp.linalg.vecdot(b, xp.linalg.cross(b, a[0]))[:3]

    check_gradients(total(pt), total(torch), normal(rng, (3, 4, 3)), normal(rng, (4, 3)))


def test_products_follow_autocast(device):
    with pt.autocast():
        x = pt.ones((2, 2))
        assert pt.einsum("ij,jk", x, x).dtype == pt.tensordot(x, x).dtype == pt.bfloat16


def test_a_sum_of_no_terms_is_zero_whatever_the_other_factor(device):
    x, empty = np.float32([[np.nan, np.inf, 1]]), np.zeros((1, 3, 0), np.float32)
    found = pt.einsum("ij,ijn->ji", pt.asarray(x), pt.asarray(empty)).numpy()
    np.testing.assert_array_equal(found, np.einsum("ij,ijn->ji", x, empty), strict=True)
