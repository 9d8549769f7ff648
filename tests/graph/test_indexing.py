import numpy as np
import pytest

import pentad as pt
from pentad.errors import IndexingError, TraceError
from pentad.library import indexing
from support.comparing import assert_close, check, check_gradients, normal

REPEATED = np.array([2, -1, 0, 2, -3])
MASK = np.arange(15).reshape(3, 5) % 4 != 1
KEYS = [
    *(-1, (1, 2, 3), (), ..., (..., None, -2), np.s_[::-1], np.s_[1:, ::-2, 1:100:3], np.s_[2:1], np.s_[-9:9:-1]),
    *(REPEATED, [], np.array(1), np.s_[:, REPEATED], np.s_[::-1, 1:, REPEATED[:4].reshape(2, 2)]),
    *(np.s_[1, REPEATED], np.s_[1, :, REPEATED], np.s_[:, REPEATED, None, 2], np.s_[:, 1, ..., REPEATED]),
    *(np.s_[REPEATED, REPEATED], np.s_[REPEATED[:, None], ::-2, [1, -7]], np.s_[:, [[0], [4]], (1, 2, 1)]),
    *(np.s_[[0, 2], None, [1, 1], 3], MASK, np.s_[::-1, MASK[0], 1:], np.s_[MASK[:, 0], ..., [6]], True, (0, False)),
]


def assigned(x, key, value):
    x[key] = value
    return x


@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(str(key).split()))
def test_reading_follows_numpy(device, rng, key):
    x = normal(rng, (3, 5, 7))
    check(lambda x: x[key], x[key], x, dtype=pt.float32)


@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(str(key).split()))
def test_assigning_follows_numpy_and_the_last_write_stays(device, rng, key):
    x = normal(rng, (3, 5, 7))
    value = normal(rng, x[key].shape)
    check(lambda x, value: assigned(x, key, value), assigned(x.copy(), key, value), x, value)


@pytest.mark.parametrize("key", [np.s_[1:], [2, 0]], ids=str)
@pytest.mark.parametrize("value", [2.75, [1, 2], np.float64([[[1.5], [-2.5]]])], ids=["number", "list", "array"])
def test_an_assigned_value_is_broadcast_and_converted(device, key, value):
    x = np.zeros((3, 2), np.int32)
    check(lambda x: assigned(x, key, value), assigned(x.copy(), key, value), x, dtype=pt.int32)


@pytest.mark.parametrize("size", [4, 10**6])
@pytest.mark.parametrize(
    ("to", "source"), [(np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[::-1], ...)], ids=str
)
def test_an_assignment_reads_before_it_writes(device, size, to, source):
    x = np.arange(size, dtype=np.float32)
    check(lambda x: pt.astype(assigned(x, to, x[source]), pt.int32), assigned(x.copy(), to, x[source].copy()), x)


def test_a_tensor_can_index_its_own_assignment(device, rng):
    x = rng.permutation(1009)
    check(lambda x: assigned(x, x, pt.arange(1009)), np.argsort(x), x)


@pytest.mark.parametrize(("rows", "columns", "count"), [(5003, 1, 10007), (11, 1543, 301), (3, 0, 2)])
def test_many_repeated_rows(device, rng, rows, columns, count):
    x, picks, new = normal(rng, (rows, columns)), rng.integers(-rows, rows, count), normal(rng, (count, columns))
    check(lambda x, picks: x[picks], x[picks], x, picks)
    check(assigned, assigned(x.copy(), picks, new), x, picks, new)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64])
def test_narrow_and_unsigned_indices(device, dtype):
    x, picks = np.arange(300) % 3 == 0, np.array([0, 127, 200 if dtype(1).dtype.kind == "u" else -102], dtype)
    check(pt.take, x[picks], x, picks, dtype=pt.bool)


@pytest.mark.parametrize(("shape", "axis"), [((3, 5, 2), -1), ((4, 1, 7), 0), ((1, 9, 7), 1), ((3, 0, 7), 1)], ids=str)
def test_take_along_axis(device, rng, shape, axis):
    x, picks = normal(rng, (3, 5, 7)), rng.integers(-3, 3, shape)
    check(lambda x, picks: pt.take_along_axis(x, picks, axis=axis), np.take_along_axis(x, picks, axis), x, picks)
    check(lambda x, picks: pt.take(x, picks, axis=axis), np.take(x, picks, axis), x, picks)


@pytest.mark.parametrize("wrap", [lambda function: function, pt.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("bad", [3, -4, 2**32, -(2**63), np.uint64(2**64 - 1), np.int32(-(2**31))], ids=str)
def test_an_index_out_of_range_raises_and_changes_nothing(device, wrap, bad):
    x, picks = pt.asarray([10.0, 20, 30]), pt.asarray(np.array([0, bad], type(bad)))
    with pytest.raises(IndexingError, match="out of range"):
        wrap(pt.take)(x, picks).numpy()
    with pytest.raises(IndexingError, match="out of range"):
        wrap(assigned)(x, picks, 0).numpy()
    assert x.numpy().tolist() == [10, 20, 30]


def test_an_empty_axis_has_no_index(device):
    with pytest.raises(IndexingError, match="out of range"):
        pt.asarray(np.zeros((0, 3), np.float32))[[0]].numpy()


@pytest.mark.parametrize("bad", [[0, 3], [-4, 0], np.uint64([0, 2**64 - 1])], ids=str)
def test_each_of_several_index_arrays_is_checked_against_its_own_axis(device, bad):
    with pytest.raises(IndexingError, match="out of range"):
        pt.zeros((4, 3))[[1, 1], bad].numpy()


@pytest.mark.sampled(opencl=1)
@pytest.mark.every_device
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_mask_on_the_device(device, rng, share):
    x, mask = normal(rng, (67, 31, 2)), rng.random((67, 31)) < share
    new = normal(rng, x[mask].shape)
    assert_close(pt.asarray(x)[pt.asarray(mask)], x[mask])
    assert_close(assigned(pt.asarray(x), pt.asarray(mask), pt.asarray(new)), assigned(x.copy(), mask, new))


@pytest.mark.parametrize("shape", [(), (7,), (3, 1, 7)], ids=str)
def test_one_value_for_a_whole_mask_works_under_jit(device, rng, shape):
    x, mask, value = normal(rng, (3, 5, 7)), rng.random(5) < 0.5, normal(rng, shape)
    expected = assigned(x.copy(), np.s_[:, mask], value)
    check(lambda x, mask, value: assigned(x, np.s_[:, mask], value), expected, x, mask, value)


@pytest.mark.parametrize(("shape", "mask"), [((0,), (0,)), ((2, 0), (2, 0)), ((0, 3), (0,)), ((2, 3), (0,))], ids=str)
def test_so_does_an_empty_mask(device, rng, shape, mask):
    x = normal(rng, shape)
    check(lambda x, mask: assigned(x, mask, 1), x, x, np.zeros(mask, bool))


@pytest.mark.parametrize("function", [lambda x: x[x > 0], lambda x: assigned(x, x > 0, pt.ones(3))])
def test_jit_says_that_a_mask_hides_the_shape(function):
    with pytest.raises(TraceError, match="mask gives a result whose shape depends on the data"):
        pt.jit(function)(pt.ones(3))


def test_gradients_through_masks_and_several_arrays(device, rng):
    def function(x, y):
        x = assigned(x * 1, MASK, x[MASK] * y[0, 0])
        return assigned(x, ([0, 2], [1, 1]), y[1, :2] ** 2)[REPEATED, :, REPEATED] ** 2

    check_gradients(function, function, normal(rng, (3, 5, 7)), normal(rng, (3, 5, 7)), order=2)


def test_an_eager_gradient_follows_a_mask_of_its_own_data(device, rng):
    x = normal(rng, 50)
    assert_close(pt.grad(lambda x: pt.sum(x[x > 0] ** 2))(pt.asarray(x)), 2 * x * (x > 0))


def test_many_owners_add_repeated_rows_in_order(device, rng, monkeypatch):
    monkeypatch.setattr(indexing, "_MANY_OWNERS", 1)
    tokens, g = rng.integers(-6, 6, 300), rng.standard_normal((300, 3), np.float32)
    exact = np.zeros((6, 3), np.float32)
    np.add.at(exact, tokens, g)
    found = pt.jit(pt.grad(lambda table: pt.sum(table[pt.asarray(tokens)] * g)))(pt.zeros((6, 3)))
    np.testing.assert_array_equal(found, exact)
