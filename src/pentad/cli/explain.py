"""`pentad explain`."""

import ast
import contextlib
import functools
import importlib
import inspect
import re
import runpy
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from pentad import explainer
from pentad.cli.options import JsonOption, print_json
from pentad.errors import ArgumentError
from pentad.graph.views import checked_shape
from pentad.ir.types import as_dtype
from pentad.lang.autotune import Tuned
from pentad.lang.launcher import Kernel
from pentad.nn import Module
from pentad.runtime.array import Array
from pentad.runtime.view import Form
from pentad.targets import get_device
from pentad.tensor.handle import Tensor


def _find(name: str) -> Any:
    place, _, path = name.rpartition(":")
    if not (place and path):
        raise ArgumentError(f"Name a function as FILE.py:NAME or MODULE:NAME, not {name!r}.")
    sys.path.insert(0, str(Path(place).parent))  # As for a script, its neighbours can be imported.
    if place.endswith(".py"):
        names = runpy.run_path(place, run_name=Path(place).stem)
    else:
        try:
            names = vars(importlib.import_module(place))
        except (ModuleNotFoundError, TypeError) as error:
            raise ArgumentError(f"{place} cannot be imported: {error}.") from None
    first, *rest = path.split(".")
    try:
        return functools.reduce(getattr, rest, names[first])
    except (KeyError, AttributeError):
        raise ArgumentError(f"{place} has no {path!r}.") from None


def _value(text: str) -> Any:
    if found := re.fullmatch(r"\s*(\w+)\[([\d\s,]*)\]\s*", text):
        shape = checked_shape("--arg", tuple(map(int, re.findall(r"\d+", found[2]))))
        device = get_device()
        buffer = device.allocate(0)  # Nothing reads it, so a shape may be larger than this machine's memory.
        return Tensor(Array(device, buffer, buffer.address, Form.dense(shape, as_dtype(found[1]))))
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        raise ArgumentError(f"{text!r} is neither a tensor, such as float32[64,128], nor a Python literal.") from None


def _with_grid(function: Any, grid: str | None, block: str | None) -> Any:
    if grid is None and block is None and not isinstance(function, Kernel | Tuned):
        return function
    if grid is None:
        raise ArgumentError("A kernel needs --grid, and a thread kernel also --block.")
    if not isinstance(function, Kernel | Tuned):
        raise ArgumentError("--grid and --block are for kernels.")
    return function[_value(grid)] if block is None else function[_value(grid), _value(block)]


def explain(
    function: Annotated[str, typer.Argument(help="FILE.py:NAME or MODULE:NAME, of a function, a module or a kernel.")],
    arg: Annotated[
        list[str] | None,
        typer.Option(help=r"An argument: a tensor such as float32\[64,128], a literal, or NAME=either. Repeat it."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option("--target", "--device", help="A device, or sm_75, sm_80, sm_90a, OpenCL, AVX2, AVX-512 or NEON."),
    ] = None,
    layer: Annotated[list[str] | None, typer.Option(help="Show only this layer. May be repeated.")] = None,
    grid: Annotated[str | None, typer.Option(help="A kernel's grid, such as 8 or 8,4.")] = None,
    block: Annotated[str | None, typer.Option(help="A thread kernel's block.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show one computation at each layer, from its graph to machine code. It runs nothing, and needs no GPU."""
    named = [re.fullmatch(r"(?:(\w+)=)?(.*)", text, re.S) for text in arg or []]
    args = [_value(match[2]) for match in named if match and not match[1]]
    kwargs = {match[1]: _value(match[2]) for match in named if match and match[1]}
    with contextlib.redirect_stdout(sys.stderr):  # What the user's code prints is no part of the result.
        found = _with_grid(_find(function), grid, block)
        _check_arguments(function, found, args, kwargs)
        layers = [name.strip() for text in layer for name in text.split(",")] if layer else None
        call = functools.partial(found, **kwargs)
        result = explainer.explain(call, *args, target=target, layers=layers)
    return print_json(asdict(result)) if as_json else print(result)


def _check_arguments(name: str, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    if not callable(function) or inspect.isclass(function):
        raise ArgumentError(f"{name} is a {type(function).__name__}, not a function, a module's instance or a kernel.")
    signature = inspect.signature(function.forward if isinstance(function, Module) else function)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"{name}({', '.join(signature.parameters)}): {error}. Give each with --arg.") from None
