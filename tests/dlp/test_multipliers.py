"""The multiply-accumulate unit, against NumPy's and Python's integers."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pentad.dlp import TableMultiplier, WallaceMultiplier
from pentad.dlp.gates import ZERO, Circuit, Wire, carry_save_add
from pentad.errors import ArgumentError, ChipError, DTypeError

A, B = np.arange(-128, 128)[:, None], np.arange(-128, 128)


def test_the_tree_is_right_on_every_int8_pair(rng):
    unit, accumulator = WallaceMultiplier(), rng.integers(-(2**31), 2**31, (256, 256))
    assert_array_equal(unit(A, B), A * B)
    assert_array_equal(unit(A, B, accumulator), (A * B + accumulator).astype(np.int32))
    assert unit(1, 1, 2**31 - 1) == -(2**31)
    assert unit(np.zeros(0, int), 1).shape == (0,)


@pytest.mark.parametrize(("bits", "width"), [(2, 4), (3, 7), (4, 16), (16, 32), (16, 48), (32, 64)])
def test_other_widths(bits, width, rng):
    a, b, c = (rng.integers(-(2 ** (n - 1)), 2 ** (n - 1), 500) for n in (bits, bits, width))
    a[:2], b[:2], half = -(2 ** (bits - 1)), [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1], 2 ** (width - 1)
    expected = [(int(x) * int(y) + int(z) + half) % (2 * half) - half for x, y, z in zip(a, b, c, strict=True)]
    assert WallaceMultiplier(bits, width)(a, b, c).tolist() == expected


def test_gates_and_depth_are_those_of_the_textbook():
    x, y, z = ([Wire(), ZERO] for _ in range(3))
    (total, _), (_, carry) = carry_save_add(x, y, z)
    full = Circuit([total, carry])
    assert (full.gates, full.depth) == ({"xor": 2, "and": 2, "or": 1}, 3)
    (total, _), (_, carry) = carry_save_add(x, y, [ZERO, ZERO])
    assert Circuit([total, carry]).gates == {"xor": 1, "and": 1}
    # With the accumulator, 5, 9, 17 and 33 rows.
    assert [WallaceMultiplier(bits, 64).levels for bits in (4, 8, 16, 32)] == [3, 4, 6, 8]


@pytest.mark.parametrize("dropped", [1, 4, 7])
def test_dropping_columns_loses_exactly_their_partial_products(dropped):
    unit = WallaceMultiplier(dropped_columns=dropped)
    lost = sum((A >> i & B >> j & 1) << i + j for i in range(dropped) for j in range(dropped - i))
    assert_array_equal(unit(A, B), A * B - lost)
    assert unit.gates < WallaceMultiplier().gates
    table = TableMultiplier(unit.table())
    assert_array_equal(table(A, B, 5), A * B - lost + 5)
    assert (table.bias, table.mean_error, table.largest_error) == (-lost.mean(), lost.mean(), lost.max())


def test_a_table_has_the_activation_first(tmp_path, rng):
    products = rng.integers(-(2**14), 2**14, (256, 256)).astype(">i2")
    np.save(tmp_path / "table.npy", np.asfortranarray(products))
    assert TableMultiplier(tmp_path / "table.npy")(-1, 2) == products[255, 2]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.zeros(65536, int), r"shape \(65536,\)"),
        (np.full((256, 256), 0.5), "whole numbers"),
        (np.full((256, 256), np.inf), "beyond"),
        (np.outer(np.arange(256), np.arange(256)), "unsigned"),
        (np.array([None]), "numpy.save"),
    ],
)
def test_a_wrong_table_is_refused(table, message, tmp_path):
    np.save(tmp_path / "table.npy", table)
    with pytest.raises(ChipError, match=f"table.npy.*{message}"):
        TableMultiplier(tmp_path / "table.npy")


def test_wrong_operands_are_refused():
    with pytest.raises(ArgumentError, match="`b` must lie from -128 to 127"):
        WallaceMultiplier()(1, 128)
    with pytest.raises(DTypeError, match="integers"):
        WallaceMultiplier()(1.5, 1)
    with pytest.raises(ArgumentError, match="twice as many"):
        WallaceMultiplier(16, 24)
    with pytest.raises(ChipError, match="No such file"):
        TableMultiplier("missing.npy")
