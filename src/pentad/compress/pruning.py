"""Pruning. Removing channels shrinks a model. Zeroing weights keeps its shapes, and helps only what uses zeros."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
import onnx

from pentad.compress.editing import Editable, attribute, output_axis
from pentad.compress.samples import Samples
from pentad.onnx.graph import HostArray
from pentad.runtime.device import Device

_ACTIVATIONS = {"Relu", "LeakyRelu", "Elu", "Gelu", "HardSwish", "Mish", "Tanh", "Sigmoid", "Identity"}
_POOLS = {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"}


class Pruning(StrEnum):
    channels = "channels"
    weights = "weights"
    two_of_four = "2:4"


class _Link(NamedTuple):
    """Two layers, between which each channel goes its own way."""

    first: onnx.NodeProto
    biases: list[tuple[onnx.NodeProto, int]]
    second: onnx.NodeProto


def _link(model: Editable, first: onnx.NodeProto, layers: list[onnx.NodeProto]) -> _Link | None:
    count, name = model.weights[first.input[1]].shape[output_axis(first)], first.output[0]
    biases, are_images = [(first, 2)] * any(first.input[2:]), first.op_type == "Conv"
    is_flat = not are_images
    while (node := model.only_reader(name)) and list(node.input).count(name) == len(node.output) == 1:
        if node in layers:
            shapes = {getattr(model.weights.get(each.input[i]), "shape", None) for each, i in biases}
            is_plain = shapes <= {(count,)} and attribute(first, "group", 1) == attribute(node, "group", 1) == 1
            fits = node.input[0] == name and (node.op_type == "Conv") != is_flat
            return _Link(first, biases, node) if is_plain and fits else None
        if node.op_type == "Add" and not are_images:
            biases.append((node, 1 - list(node.input).index(name)))
        elif node.op_type == "Flatten" and are_images and attribute(node, "axis", 1) == 1:
            is_flat = True
        elif node.op_type not in _ACTIVATIONS and (is_flat or node.op_type not in _POOLS):
            return None
        name = node.output[0]
    return None


def _by_channel(x: HostArray, link: _Link, count: int) -> HostArray:
    """What the second layer reads, with a row for each channel."""
    rows = x.reshape(len(x), count, -1).swapaxes(0, 1) if link.first.op_type == "Conv" else np.moveaxis(x, -1, 0)
    return rows.reshape(count, -1)


def remove_channels(model: Editable, samples: Samples, fraction: float, device: Device) -> tuple[int, int]:
    """Those that never activate, and at least `fraction` of each link's: the ones that pass on the least.

    Gives how many it has removed, and how many it could have.
    """
    layers = model.layers()
    if not (links := list(filter(None, (_link(model, node, layers) for node in layers)))):
        return 0, 0
    counts = [model.weights[link.first.input[1]].shape[output_axis(link.first)] for link in links]
    session, energies = model.session(device, [link.second.input[0] for link in links]), list(map(np.zeros, counts))
    for batch in samples:
        for link, energy, x in zip(links, energies, session.run(None, batch.feed), strict=True):
            energy += np.square(_by_channel(x, link, len(energy)), dtype=np.float64).sum(1)
    removed = 0
    for link, count, energy in zip(links, counts, energies, strict=True):
        axis = 1 - output_axis(link.second)
        reading = np.moveaxis(model.weights[link.second.input[1]], axis, 0)
        worth = energy * np.square(reading.reshape(count, -1), dtype=np.float64).sum(1)
        gone = min(max(int(fraction * count), int((worth == 0).sum())), count - 1)
        kept, removed = np.sort(np.argsort(worth)[gone:]), removed + gone
        shorter = reading.reshape(count, -1, *reading.shape[1:])[kept].reshape(-1, *reading.shape[1:])
        model.set_input(link.second, 1, np.ascontiguousarray(np.moveaxis(shorter, 0, axis)))
        model.set_input(link.first, 1, model.weights[link.first.input[1]].take(kept, output_axis(link.first)))
        for node, position in link.biases:
            model.set_input(node, position, model.weights[node.input[position]][kept])
    return removed, sum(counts)


def zero_weights(model: Editable, method: Pruning, fraction: float) -> tuple[int, int]:
    """The smallest of each layer, or the two smallest of each four neighbouring inputs. Gives zeros and weights."""
    zeros = total = 0
    for node in model.layers():
        lines = np.moveaxis(model.weights[node.input[1]], axis := 1 - output_axis(node), -1).copy()
        if method is Pruning.weights or lines.shape[-1] % 4 == 0:
            groups = lines.reshape(1, -1) if method is Pruning.weights else lines.reshape(-1, 4)
            smallest = np.argsort(np.abs(groups), axis=1)[:, : int(fraction * groups.shape[1])]
            np.put_along_axis(groups, smallest, 0, axis=1)
            model.set_input(node, 1, np.ascontiguousarray(np.moveaxis(lines, -1, axis)))
        zeros, total = zeros + int((lines == 0).sum()), total + lines.size
    return zeros, total
