"""DLPack, the protocol by which array libraries share memory. Its C structures are built with ctypes."""

import ctypes
from typing import Any

import numpy as np

from pentad.errors import DTypeError
from pentad.ir.types import TENSOR_DTYPES, DType, bfloat16
from pentad.runtime.array import Array
from pentad.runtime.device import Device
from pentad.runtime.memory import Buffer
from pentad.runtime.view import ALIGNMENT, Form, dense_strides

_Sizes = ctypes.POINTER(ctypes.c_int64)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", _Sizes),
        ("strides", _Sizes),
        ("byte_offset", ctypes.c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _code(dtype: DType) -> int:
    return 4 if dtype is bfloat16 else {"int": 0, "uint": 1, "float": 2, "complex": 5, "bool": 6}[dtype.kind]


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: Any) -> _Tensor:
    name = _capsule_name(capsule)
    kind = _Versioned if name == b"dltensor_versioned" else _Managed
    return kind.from_address(_capsule_pointer(capsule, name)).tensor


class _Exported:
    """Lets NumPy describe any memory, and keep its array alive. NumPy never touches the elements."""

    def __init__(self, array: Array, read_only: bool) -> None:
        self.array, (dtype, shape, strides, *_) = array, array.form
        self.__array_interface__ = {
            "version": 3,
            "data": (array.address, read_only),
            "shape": shape,
            "strides": tuple(stride * dtype.itemsize for stride in strides),
            "typestr": f"<{'c' if dtype.is_complex else 'u'}{dtype.itemsize}",
        }


def export(array: Array, versioned: bool, read_only: bool) -> Any:
    """A capsule that holds on to `array`.

    NumPy makes it, because the deleter has to be C code that is safe on any thread and while Python exits. Then
    the device and the dtype are put right.
    """
    capsule = np.asarray(_Exported(array, read_only)).__dlpack__(max_version=(1, 0) if versioned else None)
    tensor = _tensor_in(capsule)
    tensor.device[:], tensor.code = array.device.dlpack, _code(array.form.dtype)
    return capsule


def is_read_only(capsule: Any) -> bool:
    name = _capsule_name(capsule)
    return name == b"dltensor_versioned" and bool(_Versioned.from_address(_capsule_pointer(capsule, name)).flags & 1)


def borrow(capsule: Any, device: Device) -> Array:
    """The array in a capsule. The capsule is kept unused, so its own destructor gives the memory back."""
    tensor = _tensor_in(capsule)
    dtype = next(
        (d for d in TENSOR_DTYPES.values() if (_code(d), d.bits, 1) == (tensor.code, tensor.bits, tensor.lanes)),
        None,
    )
    if dtype is None:
        raise DTypeError(f"DLPack's dtype {tensor.code} of {tensor.bits} bits is not supported.")
    shape = tuple(tensor.shape[: tensor.ndim])
    address = (tensor.data or 0) + tensor.byte_offset
    given = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape)
    strides = tuple(0 if size == 1 else stride for size, stride in zip(shape, given, strict=True))
    return Array(device, Buffer(address, 0, capsule), address, Form(dtype, shape, strides, address % ALIGNMENT == 0))
