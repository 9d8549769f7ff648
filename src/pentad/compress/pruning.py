"""Pruning. Removing channels shrinks a model. Zeroing weights keeps its shapes, and helps only what uses zeros."""

from enum import StrEnum

import numpy as np

from pentad.compress.editing import Editable, output_axis
from pentad.compress.links import Link, find_links, spell_out_flattening
from pentad.compress.samples import Samples
from pentad.onnx.graph import HostArray
from pentad.runtime.device import Device


class Pruning(StrEnum):
    channels = "channels"
    weights = "weights"
    two_of_four = "2:4"


def _by_channel(x: HostArray, link: Link, count: int) -> HostArray:
    """What the second layer reads, with a row for each channel."""
    rows = x.reshape(len(x), count, -1).swapaxes(0, 1) if link.first.op_type == "Conv" else np.moveaxis(x, -1, 0)
    return rows.reshape(count, -1)


def remove_channels(model: Editable, samples: Samples, fraction: float, device: Device) -> tuple[int, int]:
    """Those that never activate, and at least `fraction` of each link's: the ones that pass on the least.

    Gives how many it has removed, and how many it could have.
    """
    spell_out_flattening(model, next(iter(samples)).feed, device)
    if not (links := find_links(model)):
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
        for node, position in link.vectors:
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
