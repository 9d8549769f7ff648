"""`Tensor`'s own methods: conversions, in-place operators, devices, and what they refuse."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pentad as pt
from pentad.errors import ArgumentError, DeviceError, DTypeError, IndexingError, ShapeError
from pentad.runtime import cache


def test_a_tensor_describes_itself(device):
    x = pt.asarray([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    assert (x.shape, x.ndim, x.size, len(x), x.dtype, x.device) == ((2, 3), 2, 6, 2, pt.float32, device)
    assert [row.numpy().tolist() for row in x.T] == [[1, 4], [2, 5], [3, 6]]
    assert repr(x[0]) == f"Tensor([1., 2., 3.], dtype=float32, device={device})"


@pytest.mark.parametrize("dtype", [pt.float16, pt.bfloat16, pt.float32, pt.float64])
def test_one_element_becomes_a_python_number(device, dtype):
    x = pt.asarray([-2.5], dtype=dtype)
    assert (x.item(), type(x.item()), float(x), int(x), bool(x), f"{x:.2f}") == (-2.5, float, -2.5, -2, True, "-2.50")


def test_only_an_integer_without_axes_is_a_python_index(device):
    assert "abc"[pt.asarray(1)] == "b"
    assert pt.asarray(2**63 + 1, dtype=pt.uint64).item() == 2**63 + 1
    for x in (pt.asarray(1.0), pt.asarray([1]), pt.asarray(True)):
        with pytest.raises(DTypeError):
            operator.index(x)


@pytest.mark.parametrize(
    "name", ["iadd", "isub", "imul", "ifloordiv", "imod", "iand", "ior", "ixor", "ilshift", "irshift"]
)
def test_in_place_operators_change_the_same_handle_as_numpy_would(device, rng, name):
    a, b = rng.integers(-9, 9, (3, 5), np.int32), rng.integers(1, 4, 5, np.int32)
    x = pt.asarray(a)
    assert getattr(operator, name)(x, pt.asarray(b)) is x
    assert_array_equal(x.numpy(), getattr(operator, name)(a, b), strict=True)


def test_an_in_place_operator_keeps_the_shape_and_the_dtype(device):
    x, counts = pt.ones(3, dtype=pt.float16), pt.asarray([1, 2])
    x *= pt.asarray([1.0, 4.0, 9.0])
    x **= 0.5
    with pytest.raises(ShapeError, match=r"\(3,\) to \(2, 3\)"):
        x += pt.ones((2, 3))
    with pytest.raises(DTypeError, match="int64"):
        counts /= 2
    assert_array_equal(x.numpy(), np.array([1, 2, 3], np.float16), strict=True)
    assert_array_equal(counts, [1, 2])


def test_numpy_operands_on_either_side_give_tensors(device):
    x, a = pt.asarray([1.0, 2.0]), np.array([3, 5], np.float32)
    for result in (a - x, -(x - a), np.float32(1) + x * [1.0, 1.0]):
        assert isinstance(result, pt.Tensor) and result.dtype == pt.float32
        assert_array_equal(result, [2, 3])


def test_a_new_python_number_plans_nothing(device):
    x = pt.ones(5)
    x += x * 2.0
    planned = cache.counts["planned"]
    x += x * 3.0
    assert cache.counts["planned"] == planned
    assert_array_equal(x, [12] * 5)


@pytest.mark.parametrize("other", [None, "1", {}, 1j, [None], ["1"], [1j], np.array(["1"]), np.complex64(1j)], ids=repr)
def test_floats_take_nothing_but_real_numbers(device, other):
    x = pt.ones(1)
    for attempt in (operator.iadd, lambda x, y: x.__setitem__(0, y), *[operator.add] * (not np.iscomplexobj(other))):
        with pytest.raises(DTypeError):
            attempt(x, other)
    with pytest.raises(DTypeError):
        pt.asarray(other, dtype=pt.float32)
    assert_array_equal(x, [1])


def test_python_integers_must_fit_and_lists_must_be_regular(device):
    assert_array_equal(pt.asarray([2**70], dtype=pt.float64), [2.0**70])
    assert pt.asarray([2**63 + 1, 1], dtype=pt.uint64).numpy().tolist() == [2**63 + 1, 1]
    for data, dtype in (([300], pt.int8), ([-1], pt.uint8), ([[1], [1, 2]], None)):
        with pytest.raises(ArgumentError):
            pt.asarray(data, dtype=dtype)


@pytest.mark.parametrize("key", [1.0, "a", np.s_[0.5:], np.s_[::0], (0, 0), 3, ([0], [0])], ids=repr)
def test_a_bad_index_is_named(device, key):
    with pytest.raises(IndexingError):
        pt.ones(3)[key]


def test_comparing_with_what_is_no_array_is_plainly_false(device):
    x = pt.ones(3)
    assert (x == None, x != "a", x in {x}) == (False, True, True)  # noqa: E711
    with pytest.raises(ShapeError, match="any or all"):
        bool(x == x)


@pytest.mark.parametrize("name", ["cuda:99", "cpu:1", "tpu", "CPU", "cuda:x", 0])
def test_a_missing_device_is_an_error(name, monkeypatch):
    x = pt.ones(1, device="cpu")
    attempts = [
        lambda: x.to_device(name),
        lambda: pt.asarray([1], device=name),
        lambda: pt.nn.Linear(1, 1, device=name),
        lambda: pt.nn.Linear(1, 1, device="cpu").to(name),
    ]
    for attempt in attempts:
        with pytest.raises(DeviceError):
            attempt()
    monkeypatch.setenv("PENTAD_DEVICE", str(name))
    with pytest.raises(DeviceError):
        pt.ones(1)


@pytest.mark.gpu
def test_tensors_move_between_devices_only_when_asked(rng):
    data = rng.standard_normal((3, 5), np.float32)
    here = pt.asarray(data, device="cpu")
    there = here.T.to_device("cuda")
    assert there.device == "cuda"
    assert_array_equal(there.to_device("cpu"), data.T)
    for attempt in (operator.matmul, pt.jit(operator.matmul), lambda a, b: operator.iadd(a, b.T)):
        with pytest.raises(DeviceError, match="different devices"):
            attempt(here, there)


def test_a_list_of_float64_arrays_keeps_their_precision(device, rng):
    rows = rng.standard_normal((2, 3))
    for data in (list(rows), [list(row) for row in rows], [pt.asarray(row) for row in rows]):
        assert_array_equal(pt.asarray(data).numpy(), rows, strict=True)
    assert pt.asarray([np.float32(1), 0.1]).dtype is pt.float32


def test_a_shape_beyond_any_memory_is_refused(device):
    with pytest.raises(ShapeError, match="too many elements"):
        pt.zeros((2**40, 2**40))
