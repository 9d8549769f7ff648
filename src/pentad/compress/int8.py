"""Quantizes layers to int8 in ONNX's QDQ form: weights by output channel about 0, and activations by their range.

A bias stays float32, so a tiny scale cannot overflow it.
"""

import itertools
from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import helper

from pentad.compress.editing import Editable, attribute, output_axis
from pentad.compress.ranges import Calibration, histograms
from pentad.compress.report import relative_change
from pentad.compress.samples import Samples
from pentad.onnx.graph import HostArray
from pentad.runtime.device import Device

_TRIAL_BATCHES = 8
_SMALLEST_TABLE = 1 << 12
_SMALLEST_SCALE = 1e-18  # The product of two is still a normal float32.
Ranges = Mapping[str, tuple[float, float]]


def _steps(weight: HostArray, axis: int) -> tuple[HostArray, HostArray]:
    largest = np.abs(weight).max(tuple(i for i in range(weight.ndim) if i != axis), keepdims=True)
    scale = np.maximum(largest / 127, _SMALLEST_SCALE).astype(np.float32)
    return np.round(weight / scale).astype(np.int8), scale


def _weight_noise(weight: HostArray, axis: int) -> float:
    steps, scale = _steps(weight, axis)
    return float(np.linalg.norm(steps * scale - weight) / (np.linalg.norm(weight) or 1))


def _is_lookup(model: Editable, node: onnx.NodeProto) -> bool:
    table = model.weights.get(node.input[0]) if node.op_type == "Gather" and attribute(node, "axis", 0) == 0 else None
    return table is not None and table.dtype == np.float32 and table.ndim == 2 and table.size >= _SMALLEST_TABLE


def _lookup(model: Editable, node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Only the rows that are read become floats."""
    (table, indices), (result,) = node.input, node.output
    model.weights[f"{table}/rows"], model.weights[f"{table}/scales"] = _steps(model.weights[table], 0)
    steps, scales, floats = (f"{result}/{what}" for what in ("steps", "scales", "floats"))
    return [
        helper.make_node("Gather", [f"{table}/rows", indices], [steps]),
        helper.make_node("Gather", [f"{table}/scales", indices], [scales]),
        helper.make_node("Cast", [steps], [floats], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", [floats, scales], [result]),
    ]


def _quantized(model: Editable, chosen: Collection[str], ranges: Ranges) -> Editable:
    """`chosen` names layers by their outputs."""
    model, nodes, done = model.copy(), list[onnx.NodeProto](), set[str]()

    def dequantized(name: str, scale: HostArray, zero: HostArray, **options: int) -> list[str]:
        names = [f"{name}/{what}" for what in ("int8", "scale", "zero")]
        model.weights |= {names[1]: scale, names[2]: zero}
        nodes.append(helper.make_node("DequantizeLinear", names, [f"{name}/rounded"], **options))  # type: ignore[arg-type]
        return names

    images = {node.input[0] for node in model.nodes if node.op_type == "Conv" and node.output[0] in chosen}
    for node in model.nodes:
        is_chosen = node.output[0] in chosen
        if is_chosen and node.op_type == "Gather":
            nodes += _lookup(model, node)
            continue
        for i, name in enumerate(node.input):
            # A residual addition reads the int8 image too, and then no float32 copy of it is stored.
            if (is_chosen and i == 0) or (node.op_type == "Add" and name in images):
                if name not in done:
                    low, high = ranges[name]
                    scale = np.asarray(max((high - low) / 255, _SMALLEST_SCALE), np.float32)
                    zero = np.clip(np.round(-128 - low / scale), -128, 127).astype(np.int8)
                    names = dequantized(name, scale, np.asarray(zero))
                    nodes.insert(-1, helper.make_node("QuantizeLinear", [name, *names[1:]], names[:1]))
                    done.add(name)
                node.input[i] = f"{name}/rounded"
        if is_chosen:
            name = f"{node.input[1]}/{(axis := output_axis(node))}"
            if name not in done:
                steps, scale = _steps(model.weights[node.input[1]], axis)
                model.weights[dequantized(name, scale.ravel(), np.zeros(scale.size, np.int8), axis=axis)[0]] = steps
                done.add(name)
            node.input[1] = f"{name}/rounded"
        nodes.append(node)
    model.nodes = nodes
    return model


def quantize(
    model: Editable, samples: Samples, method: Calibration, tolerance: float, device: Device
) -> tuple[Editable, int, list[str]]:
    """Also gives how many layers it has quantized, and those that it has kept in float to stay within `tolerance`.

    The layers are ranked by their rounding noise, and bisection finds how many of the noisiest must stay.
    """
    layers = [node for node in model.layers() if attribute(node, "group", 1) == 1]  # No int8 kernel is faster there.
    watched = list(dict.fromkeys(node.input[0] for node in layers))
    seen = histograms(model.session(device, watched), samples) if watched else {}
    layers += [node for node in model.nodes if _is_lookup(model, node)]
    ranges = {name: histogram.chosen(method) for name, histogram in seen.items()}

    def noise(node: onnx.NodeProto) -> float:
        if node.op_type == "Gather":
            return _weight_noise(model.weights[node.input[0]], 0)
        of_weights = _weight_noise(model.weights[node.input[1]], output_axis(node))
        return float(np.hypot(seen[node.input[0]].noise(*ranges[node.input[0]]), of_weights))

    ranked = [node.output[0] for node in sorted(layers, key=noise, reverse=True)]
    if tolerance == np.inf:
        return _quantized(model, ranked, ranges), len(ranked), []
    feeds, exact = [batch.feed for batch in itertools.islice(samples, _TRIAL_BATCHES)], model.session(device)
    expected = [exact.run(None, feed) for feed in feeds]
    too_few, enough, kept = -1, len(ranked), 0
    while enough - too_few > 1:
        session = _quantized(model, ranked[kept:], ranges).session(device)
        is_close = relative_change(expected, (session.run(None, feed) for feed in feeds)) <= tolerance
        too_few, enough = (too_few, kept) if is_close else (kept, enough)
        kept = (too_few + enough + 1) // 2
    return _quantized(model, ranked[enough:], ranges), len(ranked) - enough, ranked[:enough]
