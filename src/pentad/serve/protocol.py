"""The bodies of an inference request and of its reply. Tensors are JSON lists, or bytes that follow the JSON."""

import io
import json
import math
import re
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from pentad.onnx.graph import HostArray

HEADER = "Inference-Header-Content-Length"
_SIZES = (8, 16, 32, 64)
DATATYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"{kind.upper()}{bits}": np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in _SIZES},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in _SIZES[1:]},
}
NAMES = {dtype: name for name, dtype in DATATYPES.items()}
# JSON has no such numbers. These strings are protobuf's, and NumPy reads them too.
_SPECIAL = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Request:
    id: str | None
    inputs: dict[str, HostArray]
    outputs: dict[str, bool]  # Whether each is wanted as bytes. Empty for all.
    binary: bool  # The same, for outputs that do not say.


def _field(holder: Any, key: str, kind: type, where: str, *default: Any) -> Any:
    if not isinstance(holder, dict):
        raise Refusal(f"{where} must be a JSON object.")
    if holder.get(key) is None and default:
        return default[0]
    if type(holder.get(key)) is not kind:
        names = {str: "a string", list: "a list", dict: "an object", int: "an integer", bool: "true or false"}
        raise Refusal(f"{where} needs {key!r} as {names[kind]}.")
    return holder[key]


def _from_json(data: list[Any], dtype: np.dtype[Any], where: str) -> HostArray:
    try:
        items = np.asarray(data, object).reshape(-1)
        allowed: Any = {"b": {bool}, "i": {int}, "u": {int}}.get(dtype.kind, {int, float, str})
        if strays := set(map(type, items)) - allowed:
            raise Refusal(f"{where} has data that is no {NAMES[dtype]}: a {strays.pop().__name__}.")
        return np.array(items.tolist(), dtype) if dtype.kind in "biu" else items.astype(np.float64).astype(dtype)
    except (ValueError, OverflowError) as error:
        raise Refusal(f"{where} has data that is no {NAMES[dtype]}: {error}.") from None


def _tensor(entry: Any, where: str, tail: io.BytesIO) -> HostArray:
    shape, datatype = _field(entry, "shape", list, where), _field(entry, "datatype", str, where)
    if len(shape) > 32 or not all(type(size) is int and 0 <= size < 1 << 31 for size in shape):
        raise Refusal(f"{where} needs a shape of at most 32 sizes that are not negative, not {shape}.")
    if (dtype := DATATYPES.get(datatype)) is None:
        raise Refusal(f"{where} has the datatype {datatype!r}. These are supported: {', '.join(DATATYPES)}.")
    parameters, count = _field(entry, "parameters", dict, where, {}), math.prod(shape)
    if (size := _field(parameters, "binary_data_size", int, where, None)) is None:
        elements = _from_json(_field(entry, "data", list, where), dtype, where)
    elif size != count * dtype.itemsize or size > len(tail.getbuffer()) - tail.tell():
        raise Refusal(f"{where} needs {count * dtype.itemsize} bytes, which its binary_data_size or the body lacks.")
    else:
        data = tail.read(size)
        elements = np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
    if elements.size != count or math.prod(filter(None, shape)) >> 40:
        raise Refusal(f"{where} has {elements.size} elements, which do not make the shape {shape}.")
    return elements.reshape(shape)


def _json_bytes(body: bytes, header: str | None) -> int:
    if header is None:
        return len(body)
    if not re.fullmatch(r"[0-9]{1,19}", header) or int(header) > len(body):
        raise Refusal(f"{HEADER} must be a number of bytes within the body, not {header!r}.")
    return int(header)


def parse(body: bytes, header: str | None) -> Request:
    """`header` says how many of the bytes are JSON."""
    tail = io.BytesIO(body)
    try:
        message = json.loads(tail.read(_json_bytes(body, header)))
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The request is not valid JSON: {error}.") from None
    inputs = {}
    for entry in _field(message, "inputs", list, "The request"):
        if (name := _field(entry, "name", str, "An input")) in inputs:
            raise Refusal(f"The input {name!r} is given twice.")
        inputs[name] = _tensor(entry, f"The input {name!r}", tail)
    if extra := len(body) - tail.tell():
        raise Refusal(f"The body has {extra} bytes that belong to no input.")
    parameters = _field(message, "parameters", dict, "The request", {})
    binary, outputs = _field(parameters, "binary_data_output", bool, "The request", False), {}
    for entry in _field(message, "outputs", list, "The request", []):
        own = _field(entry, "parameters", dict, "An output", {})
        if extensions := [key for key in ("classification", "shared_memory_region") if own.get(key)]:
            raise Refusal(f"An output's {extensions[0]} is not supported.")
        outputs[_field(entry, "name", str, "An output")] = _field(own, "binary_data", bool, "An output", binary)
    return Request(_field(message, "id", str, "The request", None), inputs, outputs, binary)


def _to_json(x: HostArray) -> list[Any]:
    if x.dtype.kind in "biu":
        return x.ravel().tolist()
    items = x.astype(np.float64).ravel().tolist()
    return items if np.isfinite(x).all() else [item if math.isfinite(item) else _SPECIAL[str(item)] for item in items]


def reply(model: str, request: Request, results: dict[str, HostArray]) -> tuple[bytes, dict[str, str]]:
    """Its body and its headers."""
    outputs, tail = [], []
    for name, binary in (request.outputs or dict.fromkeys(results, request.binary)).items():
        x = results[name]
        data = {"parameters": {"binary_data_size": x.nbytes}} if binary else {"data": _to_json(x)}
        outputs.append({"name": name, "datatype": NAMES[x.dtype], "shape": x.shape, **data})
        tail += [x.tobytes()] if binary else []
    message = {"model_name": model, "model_version": "1", "outputs": outputs}
    text = json.dumps(message if request.id is None else {"id": request.id, **message}).encode()
    if not tail:
        return text, {"Content-Type": "application/json"}
    return b"".join([text, *tail]), {"Content-Type": "application/octet-stream", HEADER: str(len(text))}
