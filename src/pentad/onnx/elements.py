"""ONNX's element types and stored tensors, external data included."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pentad.errors import DTypeError, ModelError
from pentad.ir.types import DType, tensor_dtype
from pentad.onnx.graph import HostArray
from pentad.runtime import room


def type_name(code: int) -> str:
    """As ONNX Runtime writes it."""
    return onnx.TensorProto.DataType.Name(code).lower() if code in onnx.TensorProto.DataType.values() else str(code)


def dtype_of(code: int) -> DType:
    try:
        return tensor_dtype(helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, DTypeError):
        raise ModelError(f"Tensors of {type_name(code)} are not supported.") from None


def _external_file(location: str, model: Path | None) -> Path:
    if model is None:
        raise ModelError(f"The model keeps weights in {location!r}. Load it from its path, so that they can be found.")
    # In a hub's cache, the model and its weights are both links into one other folder.
    path, folders = model.parent / location, (model.parent.resolve(), model.resolve().parent)
    leaves = os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == os.pardir
    if leaves or not any(map(path.resolve().is_relative_to, folders)):
        raise ModelError(f"The external data {location!r} lies outside the model's folder.")
    if not path.is_file():
        raise ModelError(f"The model's external data {path} is missing.")
    return path


def to_array(tensor: onnx.TensorProto, model: Path | None) -> HostArray:
    """`model` is the file that holds `tensor`."""
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    try:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = _external_file(entries.get("location", ""), model)
        count, offset = math.prod(shape), int(entries.get("offset", 0))
        if offset + count * dtype.itemsize > path.stat().st_size:
            raise ModelError(f"The external data {path} is cut short: the tensor {tensor.name!r} ends beyond it.")
        room.require(count * dtype.itemsize)
        return np.fromfile(path, dtype.numpy, count, offset=offset).reshape(shape)
    except ModelError:
        raise
    except (ValueError, OverflowError) as error:
        raise ModelError(f"The data of the tensor {tensor.name!r} does not fill its shape {shape}: {error}.") from None


def sparse_to_array(tensor: onnx.SparseTensorProto, model: Path | None) -> HostArray:
    values, indices = to_array(tensor.values, model), to_array(tensor.indices, model)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        np.put(dense, np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim == 2 else indices, values)
    except (ValueError, IndexError) as error:
        raise ModelError(f"The sparse tensor {tensor.values.name!r} is malformed: {error}.") from None
    return dense
