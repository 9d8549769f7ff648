"""Launches: the arguments that a kernel takes, and a clear error for each that it does not."""

import ml_dtypes
import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.errors import DeviceError, DTypeError
from pentad.runtime import cache
from support.kernels import launch
from support.samples import double, reverse

X = np.ones(4, np.float32)


@pl.kernel
def store(out, number=7):
    out[0] = number


@pytest.mark.parametrize("number", [-5, 2**30, -(2**63), True, np.uint8(200), np.True_], ids=repr)
def test_an_integer_arrives_whole(device, number):
    assert launch(store[1], device, np.zeros(1, np.int64), number)[0][0] == number


@pytest.mark.parametrize("number", [0.1, -np.inf, np.float16(0.1), np.float32(0.1), ml_dtypes.bfloat16(0.1)], ids=repr)
def test_a_float_arrives_whole(device, number):
    assert launch(store[1], device, np.zeros(1), number=number)[0][0] == float(number)


def test_a_default_is_an_argument_too(device):
    assert launch(store[1], device, np.zeros(1, np.int64))[0][0] == 7


def test_a_new_size_compiles_nothing(device):
    launch(double[1], device, *[np.ones(3, np.float32)] * 2)
    before = cache.counts["compiled"], cache.counts["loaded"]
    assert (launch(double[2], device, *[np.ones(101, np.float32)] * 2)[1] == 2).all()
    assert (cache.counts["compiled"], cache.counts["loaded"]) == before


@pytest.mark.parametrize("grid", [(), -1, 1.5, (1, 1, 1, 1), 2**31, (2**30,) * 3, "4", None, ((1,), (32,))], ids=str)
def test_a_bad_grid(grid):
    with pytest.raises(pl.KernelError, match="A grid"):
        double[grid]


@pytest.mark.parametrize("sizes", [4, (4,), (4, 0), (4, 1025), (4, (32, 33)), (4, (1, 1, 65))], ids=str)
def test_a_bad_block(sizes):
    with pytest.raises(pl.KernelError, match="block"):
        reverse[sizes]


BAD_LAUNCHES = {
    r"double\[\(programs,\)\]": lambda: double(X, X),
    "missing a required argument: 'out'": lambda: double[1](X),
    "too many positional": lambda: double[1](X, X, X),
    "unexpected keyword argument 'size'": lambda: double[1](X, X, size=3),
    "num_warps is a power of two": lambda: double[1](X, X, num_warps=3),
    "`out` is a dict": lambda: double[1](X, {}),
    "does not fit in int64": lambda: store[1](X, 2**63),
    "takes an array": lambda: double[1]([1.0, 2.0], X),
    "read-only": lambda: double[1](X, np.broadcast_to(X, 4)),
    "not both": lambda: double[1](X, pt.asarray(X)),
}


@pytest.mark.parametrize("cause", BAD_LAUNCHES)
def test_a_bad_launch_names_its_cause_and_writes_nothing(cause):
    with pytest.raises(pl.KernelError, match=cause):
        BAD_LAUNCHES[cause]()
    assert (X == 1).all()


def test_a_constant_cannot_be_an_array():
    @pl.kernel
    def takes(TABLE: pl.const):
        pass

    with pytest.raises(pl.KernelError, match=r"`TABLE` is marked pl\.const"):
        takes[1](X)


@pytest.mark.parametrize(
    ("cause", "x"),
    [
        ("complex64 is not a supported", np.ones(4, np.complex64)),
        ("byte-swapped", np.ones(4, ">f4")),
        ("misaligned", np.ones(17, np.uint8)[1:].view(np.float32)),
    ],
)
def test_elements_that_no_device_can_read(cause, x):
    with pytest.raises(DTypeError, match=cause):
        double[1](x, X)


class Foreign:
    """An array of some other library."""

    def __init__(self, array, place=(1, 0)):
        self.array, self.place = array, place

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.place


def test_any_dlpack_array_is_written_in_place_unless_it_is_read_only():
    x = np.arange(65, dtype=np.float32)
    double[1](Foreign(x[:-1]), Foreign(x[1:]))
    assert x.tolist() == [0, *range(0, 128, 2)]
    x.flags.writeable = False
    with pytest.raises(pl.KernelError, match="read-only"):
        double[1](X, Foreign(x))
    with pytest.raises(DeviceError, match="which Pentad does not have"):
        double[1](X, Foreign(x, (10, 0)))


@pytest.mark.gpu
def test_tensors_on_two_devices():
    with pytest.raises(DeviceError, match=r"cpu.*cuda"):
        double[1](pt.asarray(X, device="cpu"), pt.asarray(X, device="cuda"))
