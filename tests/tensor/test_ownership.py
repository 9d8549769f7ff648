"""Tensors are values: a write shows in no other tensor, and reuses the buffer when nothing else holds it."""

import copy
import gc

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import pentad as pt
from pentad.errors import ArgumentError, DTypeError, IndexingError, ShapeError


def address(x):
    return x._data.address


def set_row(x):
    x[1] = -1


def add(x):
    x += 1


def scatter(x):
    x[[2, 0]] = 7


def fill(x):
    x[...] = 5


WRITES = [set_row, add, scatter, fill]
RELATIVES = {
    "slice": lambda x: x[1:],
    "whole": lambda x: x[...],
    "transpose": lambda x: x.T,
    "reversed": lambda x: x[::-1],
    "reshape": lambda x: pt.reshape(x, (4, 4)),
    "broadcast": lambda x: pt.broadcast_to(x[0], (3, 4)),
    "asarray": pt.asarray,
    "astype": lambda x: pt.astype(x, x.dtype),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "to_device": lambda x: x.to_device(x.device),
    "jit": pt.jit(lambda x: x),
}


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    return pt.jit if request.param == "jit" else lambda function: function


@pytest.fixture
def data(rng):
    return rng.standard_normal((4, 4), np.float32)


@pytest.mark.parametrize("relative", RELATIVES.values(), ids=RELATIVES)
def test_a_write_shows_in_neither_a_view_nor_its_source(device, mode, data, relative):
    for write in WRITES:
        for written in (0, 1):
            pair = [x := pt.asarray(data), relative(x)]
            expected = [each.numpy() for each in pair]
            mode(write)(pair[written])
            write(expected[written])
            assert_array_equal(pair[0], expected[0])
            assert_array_equal(pair[1], expected[1])


@pytest.mark.parametrize("write", WRITES)
def test_a_view_taken_inside_jit_keeps_the_old_elements(device, data, write):
    @pt.jit
    def change(x):
        before = x[1:]
        write(x)
        return before, x[1:]

    expected = data.copy()
    write(expected)
    before, after = change(x := pt.asarray(data))
    x += 100
    assert_array_equal(before, data[1:])
    assert_array_equal(after, expected[1:])


@pytest.mark.parametrize("write", [set_row, add, scatter])
def test_a_write_reuses_the_buffer_once_nothing_else_holds_it(device, mode, data, write):
    write, x = mode(write), pt.asarray(data)
    first = address(x)
    write(x)
    assert address(x) == first
    view = x[0]
    write(x)
    assert (second := address(x)) != first == address(view)
    view = x[0]
    del view
    write(x)
    assert address(x) == second


def test_captured_state_is_updated_in_its_own_buffer(device, data):
    x = pt.asarray(data)
    step, first = pt.jit(lambda: add(x)), address(x)
    for _ in range(3):
        step()
        assert address(x) == first
    assert_array_equal(x, data + 1 + 1 + 1)


def test_having_been_read_by_grad_does_not_make_a_write_copy(device, data):
    x = pt.asarray(data)
    first = address(x)
    gradient = pt.grad(lambda x: pt.sum(x * x))(x)
    x -= gradient
    assert address(x) == first
    assert_array_equal(x, -data)


@pytest.mark.parametrize("size", [4, 1_000_000])
@pytest.mark.parametrize(
    "to, source", [(np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), (np.s_[:], np.s_[::-1]), (np.s_[::-1], np.s_[:])]
)
def test_an_overlapping_assignment_reads_the_old_elements(device, mode, size, to, source):
    def assign(x):
        x[to] = x[source]
        x[to] += x[source]

    x, expected = pt.asarray(np.arange(size)), np.arange(size)
    mode(assign)(x)
    assign(expected)
    assert_array_equal(x, expected)


def test_an_update_by_a_tensors_own_transpose_reads_the_old_elements(device, mode, rng):
    def update(x):
        x += x.T
        x @= x
        x -= x[0]

    expected = rng.integers(-3, 4, (67, 67)).astype(np.float32)
    mode(update)(x := pt.asarray(expected))
    update(expected)
    assert_array_equal(x, expected)


def test_two_tensors_can_be_swapped_and_stay_apart(device, mode, data):
    def swap(a, b, c):
        a[...], b[...] = b[...], a[...]
        c[...] = a

    a, b, c = pt.asarray(data), pt.asarray(-data), pt.zeros((4, 4))
    mode(swap)(a, b, c)
    a += 1
    assert_array_equal(np.stack([a, b, c]), [1 - data, data, -data])


def test_the_results_of_three_jit_calls_stay_different(device, data):
    total = pt.zeros((4, 4))

    @pt.jit
    def step(x):
        total[...] += x
        return total, x * 2

    results = [step(pt.asarray(data * 0 + i)) for i in (1, 2, 3)]
    assert [(float(a[0, 0]), float(b[0, 0])) for a, b in results] == [(1, 2), (3, 4), (6, 6)]


def test_a_result_that_jit_returns_twice_is_two_values(device, data):
    a, b = pt.jit(lambda x: (x + 1, x + 1))(pt.asarray(data))
    a[0] = 0
    assert_array_equal(b, data + 1)


def test_host_arrays_are_copied_both_ways(device, data):
    x, original = pt.asarray(data), data.copy()
    data[:] = 0
    x.numpy()[:] = 1
    np.asarray(x)[:] = 2
    assert_array_equal(x, original)
    with pytest.raises(ArgumentError, match="from_dlpack"):
        np.asarray(x, copy=False)


def test_a_failed_write_leaves_the_tensor_as_it_was(device, mode, data):
    def write(x, key, value):
        x[key] = value

    x = pt.asarray(data)
    with pytest.raises(ShapeError):
        mode(write)(x, 0, pt.ones(3))
    with pytest.raises(IndexingError):
        mode(write)(x, 4, 1.0)
    with pytest.raises(DTypeError):
        mode(write)(x, 0, None)
    with pytest.raises(IndexingError):
        mode(write)(x, pt.asarray([0, 4]), 1.0)
        x.numpy()  # A GPU reports when the host next waits for it.
    assert_array_equal(x, data)


# DLPack


@pytest.mark.parametrize("write", WRITES)
def test_an_export_to_pytorch_shares_memory_and_outlasts_writes(device, mode, data, write):
    x = pt.asarray(data)
    exported, expected = torch.from_dlpack(x), data.copy()
    assert (exported.data_ptr(), exported.device.type) == (address(x), device)
    mode(write)(x)
    write(expected)
    assert_array_equal(exported.cpu(), data)
    assert_array_equal(x, expected)


def test_an_export_to_numpy_is_shared_read_only_and_counts_while_it_lives(data):
    x = pt.asarray(data, device="cpu")
    exported = np.from_dlpack(x)
    assert exported.ctypes.data == address(x) and not exported.flags.writeable
    x += 1
    assert_array_equal(exported, data)
    exported, now = np.from_dlpack(x), address(x)
    del exported
    x += 1
    assert address(x) == now


def test_an_export_keeps_its_memory_from_the_pool(device, data):
    exported = torch.from_dlpack(pt.asarray(data))
    gc.collect()
    others = [pt.zeros((4, 4)) for _ in range(8)]
    assert exported.data_ptr() not in map(address, others)
    assert_array_equal(exported.cpu(), data)


def test_an_export_that_cannot_be_marked_read_only_is_a_copy(device, data):
    x = pt.asarray(data)
    torch.from_dlpack(x.__dlpack__()).zero_()
    assert_array_equal(x, data)
    assert torch.from_dlpack(x.__dlpack__(copy=False)).data_ptr() == address(x)


@pytest.mark.every_device
def test_an_export_to_the_cpu_is_a_copy_if_need_be(device, data):
    x = pt.asarray(data)
    assert_array_equal(torch.from_dlpack(x.__dlpack__(max_version=(1, 0), dl_device=(1, 0))), data)
    if device == "cuda":
        with pytest.raises(BufferError):
            x.__dlpack__(dl_device=(1, 0), copy=False)


@pytest.mark.parametrize("key", [np.s_[::-1], np.s_[1:, ::2], np.s_[:, 1], np.s_[1, 2], np.s_[:0], np.s_[:, None]])
def test_views_cross_dlpack_with_their_strides(device, data, key):
    assert_array_equal(torch.from_dlpack(pt.asarray(data)[key]).cpu(), data[key])
    assert_array_equal(pt.from_dlpack(np.asarray(data[key])) * 2, data[key] * 2)


@pytest.mark.parametrize("name", ["bool", "uint8", "int16", "int64", "float16", "bfloat16", "float32", "float64"])
def test_dtypes_cross_dlpack_both_ways(device, name):
    original = torch.tensor([0, 1, 3]).to(device, getattr(torch, name))
    x = pt.from_dlpack(original)
    assert (x.dtype, x.device) == (getattr(pt, name), device)
    back = torch.from_dlpack(x[::-1])
    assert back.dtype == original.dtype and torch.equal(back, original.flip(0))


@pytest.mark.parametrize("write", WRITES)
def test_borrowed_memory_is_read_afresh_and_never_written(device, mode, data, write):
    owner = torch.tensor(data, device=device)
    x = pt.from_dlpack(owner)
    double = mode(lambda: x * 2)
    assert_array_equal(double(), data * 2)
    owner += 1
    assert_array_equal(double(), (data + 1) * 2)
    mode(write)(x)
    assert_array_equal(owner.cpu(), data + 1)


def test_a_borrowed_array_lives_as_long_as_the_tensor(data):
    x = pt.from_dlpack(data + 1)
    gc.collect()
    others = [np.zeros_like(data) for _ in range(8)]
    assert address(x) not in [other.ctypes.data for other in others]
    assert_array_equal(x, data + 1)


def test_what_is_copied_or_assigned_from_borrowed_memory_no_longer_follows_it(device, mode, data):
    def assign(x, y):
        x[...] = y

    owner = torch.tensor(data, device=device)
    borrowed, assigned, in_grad = pt.from_dlpack(owner), pt.zeros((4, 4)), pt.zeros((4, 4))
    mode(assign)(assigned, borrowed)
    mode(pt.grad(lambda s: assign(in_grad, borrowed) or s * s))(pt.ones(()))
    kept = [assigned, in_grad, pt.asarray(borrowed), copy.deepcopy(borrowed), pt.nn.Parameter(borrowed)]
    owner.zero_()
    for x in kept:
        assert_array_equal(x, data)
