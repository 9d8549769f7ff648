"""The table of lowerings, and how one is called.

A lowering takes its op's positional arguments, all of them, with nodes in place of tensors and integers in place of
symbols. By naming them, it also takes the op's keyword-only arguments, and these:

    dtype   the result's. PyTorch has worked it out, so promotion is not written again here
    method  how Tensor Cores may multiply float32
    call    the FX node

Its results are then converted to the dtypes that PyTorch gives them. If it raises, the op is left to PyTorch.
"""

import functools
import inspect
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import fx

from pentad.errors import PentadError
from pentad.graph.elementwise import astype
from pentad.graph.node import Node
from pentad.graph.sources import Input
from pentad.ir.program import Location
from pentad.library.precision import EXACT, Method
from pentad.runtime import origin
from pentad.torch.values import OUR_DTYPES, example, example_shape, fake, tensors_in

Function = TypeVar("Function", bound=Callable[..., Any])
LOWERINGS: dict[Any, Callable[..., Any]] = {}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
_IN_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"}


class Unsupported(PentadError):
    """A lowering does not cover these arguments."""


def overloads(names: str) -> Iterator[Any]:
    """Names such as `relu`, `add.Tensor` or `prims.iota`. This version of PyTorch need not have them all."""
    for name in names.split():
        parts = name.split(".")
        space, packet, *overload = parts if parts[0] in ("prims", "pentad") else ["aten", *parts]
        if found := getattr(getattr(getattr(torch.ops, space), packet, None), (*overload, "default")[0], None):
            yield found


def _entering(table: dict[Any, Callable[..., Any]], names: str) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        table.update(dict.fromkeys(overloads(names), function))
        return function

    return enter


def lowers(names: str) -> Callable[[Function], Function]:
    return _entering(LOWERINGS, names)


def decomposes(names: str) -> Callable[[Function], Function]:
    """For a function of PyTorch's tensors that takes the op's place in tracing, unless it returns NotImplemented."""
    return _entering(DECOMPOSITIONS, names)


@functools.cache
def _keywords(function: Callable[..., Any]) -> set[str]:
    return {p.name for p in inspect.signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY}


def _location(call: fx.Node) -> Location | None:
    """The innermost line of the model that is not PyTorch's own."""
    lines = re.findall(r'File "(.*)", line (\d+)', call.stack_trace or "")
    return next((Location(file, int(n)) for file, n in lines[::-1] if not file.startswith(torch.__path__[0])), None)


def _converted(result: Any, expected: Any) -> Any:
    if isinstance(expected, tuple | list):
        return [_converted(x, y) for x, y in zip(result, expected, strict=True)]
    if isinstance(expected, torch.Tensor) and result is not None:
        return astype(result, OUR_DTYPES[expected.dtype])
    return None if expected is None else result


def lower(call: fx.Node, values: Mapping[fx.Node, Any], method: Method | None) -> Any:
    """The value of `call`, from those of its operands."""
    given, named = fx.map_arg((call.args, call.kwargs), values.__getitem__)
    if not isinstance(call.target, torch._ops.OpOverload):
        return call.target(*given, **named)
    function, named, arguments = LOWERINGS[call.target], dict(named), list(given)
    wanted = _keywords(function)
    for parameter in call.target._schema.arguments[len(given) :]:
        if not parameter.kwarg_only:
            arguments.append(named.pop(parameter.name, parameter.default_value))
        elif parameter.name in wanted:
            named.setdefault(parameter.name, parameter.default_value)
    results = tensors_in(fake(call))
    offered = {"dtype": OUR_DTYPES[results[0].dtype] if results else None, "method": method, "call": call}
    named = {name: value for name, value in named.items() if name not in _IN_THE_RESULT}
    with origin.at(_location(call)):
        result = function(*arguments, **named, **{name: offered[name] for name in wanted & offered.keys()})
        return _converted(result, fake(call))


def _is_plain(tensor: Any) -> bool:
    return tensor.dtype in OUR_DTYPES and tensor.layout is torch.strided and not tensor.is_nested


def _stand_in(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return Input(example_shape(value), OUR_DTYPES[value.dtype])()
    # A float that is computed from sizes changes only with them. Any other would plan again at every call.
    is_steady = isinstance(value, torch.SymFloat) and all(x.is_integer for x in value.node.expr.free_symbols)
    if not (is_steady or isinstance(value, torch.SymInt | torch.SymBool | int | float)):
        raise Unsupported
    return example(value)


def device_for(call: fx.Node) -> Any:
    """The device on which we can run an op, or None. The op is tried on stand-ins, and must give PyTorch's shapes."""
    results = tensors_in(fake(call))
    operands = [x for operand in call.all_input_nodes for x in tensors_in(fake(operand))]
    if call.target not in LOWERINGS or not results or not all(map(_is_plain, results + operands)):
        return None
    device = results[0].device
    # A scalar on the host may meet tensors on a GPU. It becomes an argument of the kernel.
    strangers = [x for x in results if x.device != device] + [
        x for x in operands if x.device != device and (x.ndim or x.device.type != "cpu")
    ]
    if device.type not in ("cpu", "cuda") or strangers or call.kwargs.get("pin_memory"):
        return None
    try:
        found = lower(call, {x: _stand_in(fake(x)) for x in call.all_input_nodes}, EXACT)
    except (PentadError, TypeError):  # A TypeError also says that the op has gained an argument.
        return None
    if isinstance(found, Node):
        return device if found.shape == example_shape(fake(call)) else None
    used = [user.args[1] for user in call.users if user.target is operator.getitem]
    pairs = [(found[i], fake(call)[i]) for i in used if isinstance(fake(call)[i], torch.Tensor)]
    return device if all(x is not None and x.shape == example_shape(y) for x, y in pairs) else None
