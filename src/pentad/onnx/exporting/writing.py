"""Writes a model and its weights, checks it, and only then puts it in the place of what was there."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, numpy_helper

from pentad.errors import ModelError
from pentad.onnx.graph import HostArray
from pentad.saving.file import sync

LARGEST_FILE = 2**31 - 2**26  # Protocol buffers end at 2 GB, and the nodes need room too.
_SMALLEST_EXTERNAL, _ALIGNMENT = 1024, 4096  # Shape inference reads small tensors, and a runtime maps large ones.


def write(model: onnx.ModelProto, initializers: Mapping[str, Callable[[], HostArray]], path: Path) -> None:
    try:
        path = path.resolve()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            data = _add_initializers(model, initializers, staged := Path(folder) / path.name)
            staged.write_bytes(model.SerializeToString())
            sync(staged)
            onnx.checker.check_model(staged, full_check=True)
            if data:
                data.replace(path.with_name(data.name))
            staged.replace(path)
        sync(path.parent)
        own_data = re.compile(re.escape(path.name) + r"\.[0-9a-f]{16}\.data")
        for old in path.parent.iterdir():
            if own_data.fullmatch(old.name) and not (data and data.name == old.name):
                old.unlink()
    except OSError as error:
        raise ModelError(f"The model cannot be written to {path}: {error.strerror or error}.") from None
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"ONNX does not allow this model, so nothing was written: {error}") from None


def _add_initializers(
    model: onnx.ModelProto, initializers: Mapping[str, Callable[[], HostArray]], path: Path
) -> Path | None:
    """The file of external data, if it needs one.

    That is named after its contents. So the old model keeps its own weights up to the moment when it is replaced.
    """
    arrays = {name: elements() for name, elements in initializers.items()}
    is_large = sum(array.nbytes for array in arrays.values()) > LARGEST_FILE
    external = {name: array for name, array in arrays.items() if is_large and array.nbytes >= _SMALLEST_EXTERNAL}
    model.graph.initializer.extend(
        numpy_helper.from_array(arrays[name], name) for name in arrays if name not in external
    )
    if not external:
        return None
    digest, offsets = hashlib.sha256(), {}
    with (unnamed := path.with_name(f"{path.name}.data")).open("wb") as file:
        for name, array in external.items():
            offsets[name] = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
            file.write(elements := np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            digest.update(f"{offsets[name]}:".encode())
            digest.update(elements)
    sync(unnamed)
    data = unnamed.replace(path.with_name(f"{path.name}.{digest.hexdigest()[:16]}.data"))
    for name, array in external.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=code, raw_data=b"")
        external_data_helper.set_external_data(tensor, data.name, offsets[name], array.nbytes)
        tensor.ClearField("raw_data")
    return data
