"""Cuts an ATen graph into as few pieces as it can. A piece is ours and lies on one device. The rest stays PyTorch's."""

import operator
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from pentad.torch import ops
from pentad.torch.ops.random import SEED, share_one_seed
from pentad.torch.piece import Piece
from pentad.torch.values import example, fake, is_dense, owner, tensors_in, writes

aten = torch.ops.aten
# These call their subgraphs on plain tensors, so the subgraphs can be compiled in turn.
_CONTROL_FLOW = {"cond", "while_loop", "while_loop_stack_output", "map_impl", "scan", "invoke_subgraph"}
# These address their operand's storage, with the strides and the offset that it had while tracing.
_BY_STORAGE = ("as_strided", "auto_functionalized")


class _Group(NamedTuple):
    device: Any  # None for PyTorch's nodes.
    calls: list[fx.Node]


def _is_bookkeeping(call: fx.Node) -> bool:
    """It picks from a tuple, or computes with sizes, and may go wherever its operands are."""
    on_sizes = not any(tensors_in(fake(x)) for x in [call, *call.all_input_nodes])
    is_python = not isinstance(call.target, torch._ops.OperatorBase)
    return call.target in (operator.getitem, aten.sym_size.int, aten.sym_numel.default) or (on_sizes and is_python)


def _devices(module: fx.GraphModule) -> dict[fx.Node, Any]:
    """For each op, the device on which we run it, or None."""
    devices, addressed = {}, set[fx.Node]()
    for call in reversed(module.graph.nodes):
        if call.op != "call_function" or _is_bookkeeping(call):
            continue
        devices[call] = ops.device_for(call)
        # We store results without gaps, so where one has them and that shows, it has to be PyTorch's.
        has_gaps = call in addressed and any(
            not is_dense(x) or example(x.storage_offset()) for x in tensors_in(fake(call))
        )
        if has_gaps or any(name in str(call.target) for name in _BY_STORAGE):
            addressed.update(map(owner, call.all_input_nodes))
        if has_gaps:
            devices[call] = None
    return devices


def _names(devices: dict[fx.Node, Any]) -> list[str]:
    """Of the ops that PyTorch computes. Drawing a seed, reading a number and checking one compute nothing."""
    left = (call for call, device in devices.items() if device is None and tensors_in(fake(call)))
    return sorted({str(call.target) for call in left if call.target is not SEED})


def left_to_pytorch(module: fx.GraphModule) -> list[str]:
    return _names(_devices(module))


def _groups(module: fx.GraphModule, devices: dict[fx.Node, Any]) -> list[_Group]:
    """Each node joins the first group of its kind that has all its operands. PyTorch's keep their order."""
    groups, places = [_Group(None, [])], dict[fx.Node, int]()
    last_of_pytorch = last_write = 0
    for call in module.graph.nodes:
        if call.op == "output" or call.target is aten._assert_tensor_metadata.default:  # Tracing has checked that.
            continue
        place = max((places[x] for x in call.all_input_nodes), default=0)
        if call in devices:
            device = devices[call]
            place = len(groups) - 1 if writes(call) else max(place, last_write, 0 if device else last_of_pytorch)
            place = next((i for i in range(place, len(groups)) if groups[i].device == device), len(groups))
            if place == len(groups):
                groups.append(_Group(device, []))
            last_of_pytorch = last_of_pytorch if device else place
            last_write = place if writes(call) else last_write
        places[call] = place
        groups[place].calls.append(call)
    return groups


def compile_pieces(module: fx.GraphModule, seen: int | None = None) -> Callable[..., Any]:
    """A function that does what `module` does. With `seen`, only so many of its first outputs reach PyTorch's ops."""
    devices = _devices(share_one_seed(module))
    if names := _names(devices):
        warnings.warn(f"Pentad leaves these ops to PyTorch: {', '.join(names)}.", stacklevel=1)
    output = module.graph.output_node()
    hidden = set() if seen is None else set(output.all_input_nodes) - set(output.args[0][:seen])
    graph, new = fx.Graph(), dict[fx.Node, fx.Node]()
    for device, calls in _groups(module, devices):
        if device is None:
            for call in calls:
                new[call] = graph.node_copy(call, new.__getitem__)
        else:
            _add_piece(graph, new, device, calls, hidden)
    graph.node_copy(output, new.__getitem__)
    result = fx.GraphModule(module, graph)
    for call in graph.find_nodes(op="get_attr"):
        is_body = any(getattr(user.target, "__name__", "") in _CONTROL_FLOW for user in call.users)
        if is_body and isinstance(body := getattr(result, call.target), fx.GraphModule):
            delattr(result, call.target)
            setattr(result, call.target, compile_pieces(body))
    return result.forward


def _add_piece(
    graph: fx.Graph, new: dict[fx.Node, fx.Node], device: Any, calls: Sequence[fx.Node], hidden: Collection[fx.Node]
) -> None:
    inside = set(calls)
    outside = {
        call: [x for x in call.users if x not in inside and x.target is not aten._assert_tensor_metadata.default]
        for call in calls
    }
    outputs = [call for call in calls if outside[call]]
    unseen = {call for call in outputs if call in hidden and len(outside[call]) == 1}
    piece = Piece(device, calls, outputs, unseen)
    results = graph.call_function(piece.function(), tuple(new[x] for x in piece.inputs))
    for position, call in enumerate(outputs):
        new[call] = graph.call_function(operator.getitem, (results, position))
