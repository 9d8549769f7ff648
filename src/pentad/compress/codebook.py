"""Weight sharing (Han et al., 2016). A layer keeps a table of a few values, and an index into it for each weight.

A byte holds the indices of several neighbours. So the table has a row for each byte, and one Gather unpacks them.
"""

import numpy as np
import onnx
from onnx import helper

from pentad.compress.editing import Editable
from pentad.onnx.graph import HostArray

_ROUNDS = 30


def _centres(weights: HostArray, count: int) -> HostArray:
    """Lloyd's k-means. In one dimension a cluster is a stretch of the sorted values. A pruned weight stays zero."""
    ordered = np.sort(weights).astype(np.float64)
    sums, centres = np.concatenate([[0], np.cumsum(ordered)]), np.linspace(ordered[0], ordered[-1], count)
    is_sparse = np.mean(ordered == 0) > 0.01
    for _ in range(_ROUNDS):
        ends = np.concatenate([[0], np.searchsorted(ordered, (centres[1:] + centres[:-1]) / 2), [len(ordered)]])
        centres = np.where(np.diff(ends), np.diff(sums[ends]) / np.maximum(np.diff(ends), 1), centres)
        if is_sparse:
            centres[np.abs(centres).argmin()] = 0
    return centres.astype(np.float32)


def share_weights(model: Editable, bits: int) -> int:
    """Gives the number of weight tensors that it has replaced."""
    per_byte, nodes = 8 // bits, list[onnx.NodeProto]()
    shifts = bits * np.arange(per_byte)
    for name in dict.fromkeys(node.input[1] for node in model.layers()):
        weight = model.weights[name]
        if weight.size % per_byte or weight.size // per_byte + 4 * 256 * per_byte >= weight.nbytes:
            continue  # Its table would outweigh it.
        centres = _centres(weight.ravel(), 1 << bits)
        indices = np.searchsorted((centres[1:] + centres[:-1]) / 2, weight.reshape(-1, per_byte))
        packed, table, shape, places, rows = (f"{name}/{x}" for x in ("packed", "table", "shape", "places", "rows"))
        model.weights |= {packed: (indices << shifts).sum(1).astype(np.uint8), shape: np.array(weight.shape, np.int64)}
        model.weights[table] = centres[np.arange(256)[:, None] >> shifts & (1 << bits) - 1]
        del model.weights[name]
        nodes += [
            helper.make_node("Cast", [packed], [places], to=onnx.TensorProto.INT32),
            helper.make_node("Gather", [table, places], [rows]),
            helper.make_node("Reshape", [rows, shape], [name]),
        ]
    model.nodes[:0] = nodes
    return len(nodes) // 3
