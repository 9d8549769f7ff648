"""Writes api.md from the package's docstrings. Run `python docs/api.py` after changing a public name or its docstring.

This file holds only the page's outline, and the meanings of values, which can have no docstring.
"""

import inspect
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pentad as pt
from pentad.dlp.simulation import Simulation
from pentad.lang import accelerator, fragments
from pentad.onnx.session import Session
from pentad.profiler.session import Profile
from pentad.runtime.device import Device
from pentad.tensor.devices import Event

PAGE = Path(__file__).with_suffix(".md")
OPENING = """\
<!-- Written from the docstrings by `python docs/api.py`. Change those, and run it again. -->

# API reference

The names on this page are public. Every other module and name is internal, and may change without notice.
Of the objects that they return, only the members that the manual names are public.
Arguments after `*` are keyword-only, and those before `/` positional-only.

Each module but `accelerator` is reached from `import pentad as pt`, as in `pt.nn.functional`.
"""


class Table(NamedTuple):
    title: str = ""
    sources: str = ""  # The modules that define its names. One table of each section has none, and takes the rest.
    note: str = ""
    values: tuple[tuple[str, str], ...] = ()  # Names, and their meaning.
    returned: tuple[type, ...] = ()  # The classes of objects that its functions return.


DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
# Of a class that back ends subclass, the members that are for users.
ONLY = {Device: ("units", "instruction_set", "memory_stats", "release_memory", "synchronize")}
# Users never call these classes, so their parameters are internal.
MADE_BY_PENTAD = pt.Tensor, pt.optim.Optimizer, pt.parallel.Group, pt.lang.Array, pt.lang.Value

OUTLINE: dict[ModuleType, list[Table]] = {
    pt: [
        Table(
            "The tensor",
            "tensor.handle tensor.inspection",
            "[Tensors](tensors.md) is the guide.",
            (
                ("e pi inf nan newaxis", "Python floats, and `None`."),
                ("__array_api_version__", "The revision of the array API."),
            ),
        ),
        Table("Making tensors", "tensor.creation"),
        Table("Dtypes", "tensor.functions.dtypes", values=((f"{DTYPES} complex64 complex128", "The dtypes."),)),
        Table(
            "Elementwise functions",
            "tensor.functions.elementwise",
            "Two operands broadcast, and either may be a Python number. See their [accuracy](math.md).",
        ),
        Table("Products", "tensor.functions.products", "See [Precision](precision.md) for `precision`."),
        Table("Reductions and order", "tensor.functions.statistics tensor.functions.ordering"),
        Table("Shapes and indices", "tensor.functions.manipulation"),
        Table(
            "Searches and sets",
            "tensor.functions.searching",
            "Some of their shapes [depend on the data](tensors.md#indexing).",
        ),
        Table(
            "Transformations",
            "tensor.jit tensor.grad tensor.transforms tensor.custom tensor.check tensor.control tensor.mixed",
            "See [`jit`](tensors.md#jit), [Differentiation](differentiation.md), [Control flow](control-flow.md) and\n"
            "[mixed precision](training.md#mixed-precision).",
        ),
        Table("Devices and queues", "tensor.devices", "[Devices](devices.md) is the guide.", returned=(Device, Event)),
        Table(
            "Saving and inspecting",
            note="See [checkpoints](training.md#checkpoints) and [Profiling](profiling.md).",
            returned=(Profile,),
        ),
    ],
    pt.random: [Table()],
    pt.fft: [Table()],
    pt.linalg: [Table()],
    pt.blas: [Table(note="[Tensor Cores](tensor-cores.md#the-template) is the guide.")],
    pt.nn: [
        Table("Modules", "nn.module nn.containers", "See what [differs from PyTorch](from-pytorch.md#layers)."),
        Table("Layers"),
        Table("Activations", "nn.activation_layers", "With `inplace`, the input tensor is given the result too."),
        Table("Losses", "nn.loss_layers", "They are called with `(input, target)`. Their weights are buffers."),
    ],
    pt.nn.functional: [Table(note="A loss's `reduction` is `'mean'`, `'sum'` or `'none'`.")],
    pt.nn.init: [Table()],
    pt.optim: [Table(note="[Training](training.md) is the guide.")],
    pt.parallel: [Table(note="[Several ranks](parallel.md) is the guide.")],
    pt.models: [Table(note="[Pretrained models](models.md) is the guide.")],
    pt.onnx: [Table(note="[ONNX](onnx.md) is the guide.", returned=(Session,))],
    pt.onnx.backend: [Table()],
    pt.dlp: [Table(note="[The simulated processor](dlp.md) is the guide.", returned=(Simulation,))],
    pt.lang: [
        Table(
            "Kernels and their values",
            note="[Kernels](kernels.md) is the guide.",
            values=(
                ("const", "The annotation of a parameter that is known at compile time."),
                (DTYPES, "The same dtypes as `pentad`'s."),
            ),
        ),
        Table(
            "At both levels",
            "lang.scalars lang.random lang.atomics",
            "[Atomics](kernels.md#atomics) take elements of 32 or 64 bits.",
        ),
        Table("In tile kernels", "lang.tiles lang.reductions lang.shapes"),
        Table(
            "In thread kernels",
            "lang.threads lang.warps lang.fragments lang.pipeline lang.ptx",
            "[Tensor Cores](tensor-cores.md) explains fragments and asynchronous copies.",
            (
                ("thread_idx block_idx block_dim grid_dim", "As in CUDA C, each with `.x`, `.y` and `.z`."),
                ("warp_size", "32, on every device."),
            ),
            (fragments.Declaration, fragments.Fragment),
        ),
    ],
    accelerator: [Table(note="[Kernels for the processor](dlp-kernels.md) is the guide.")],
    pt.errors: [Table()],
}


class Row(NamedTuple):
    name: str
    parameters: str
    meaning: str


def _is_private(cls: type) -> bool:
    """Whether it is a base of ours that the page does not show, so that its subclasses must show what it gives them."""
    return cls.__module__.startswith("pentad") and not any(
        vars(module).get(cls.__name__) is cls and cls.__name__ in module.__all__ for module in OUTLINE
    )


def _own_classes(cls: type) -> list[type]:
    return [cls, *itertools.takewhile(_is_private, cls.__mro__[1:])]


def _docstring(name: str, value: Any) -> str:
    owners = _own_classes(value) if inspect.isclass(value) else [value]
    if not (text := next(filter(None, (owner.__doc__ for owner in owners)), None)):
        raise LookupError(f"The public name {name} has no docstring.")
    return " ".join(text.split()).replace("|", r"\|").replace(", *", r", \*")


def _parameters(value: Any) -> str:
    if inspect.isclass(value):
        value = next((vars(cls)["__init__"] for cls in _own_classes(value) if "__init__" in vars(cls)), None)
    if not inspect.isfunction(value):
        return ""
    given = inspect.signature(value).parameters.values()
    return str(inspect.Signature([x.replace(annotation=x.empty) for x in given if x.name != "self"]))


def _members(cls: type) -> Iterator[Row]:
    found: dict[str, Any] = {}
    for owner in _own_classes(cls):
        found |= {name: member for name, member in vars(owner).items() if name not in found}
    for name, member in found.items():
        if not (inspect.isfunction(member) or isinstance(member, property)) or name not in ONLY.get(cls, [name]):
            continue
        is_optional = name in ("forward", "__call__", "__array_namespace__")  # Shown if it has something to say.
        is_shown = member.__doc__ if is_optional else not name.startswith("_")
        if is_shown and not (inspect.getdoc(member) or "").startswith("Internal"):
            yield Row(label := f"{cls.__name__}.{name}", _parameters(member), _docstring(label, member))


def _rows(name: str, value: Any) -> Iterator[Row]:
    meaning = _docstring(name, value)
    if inspect.isclass(value) and issubclass(value, Exception):
        bases = " and ".join(f"`{base.__name__}`" for base in value.__bases__)
        yield Row(name, "", f"{meaning} It derives from {bases}.")
    else:
        yield Row(name, "" if value in MADE_BY_PENTAD else _parameters(value), meaning)
        yield from _members(value) if inspect.isclass(value) else ()


def _lines(rows: list[Row]) -> Iterator[str]:
    """Neighbours that differ only in their names, as the layers of each rank do, share a line."""
    yield "| Name | Meaning |\n| --- | --- |"
    for (parameters, meaning), same in itertools.groupby(rows, lambda row: row[1:]):
        yield f"| `{'`, `'.join(row.name for row in same)}{parameters}` | {meaning} |"


def _source(value: Any) -> str:
    return value.__module__.removeprefix("pentad.")


def _in_source_order(members: dict[str, Any], sources: list[str]) -> list[str]:
    def place(name: str) -> tuple[int, str, int]:
        value = members[name]
        defined = [id(x) for x in vars(sys.modules[value.__module__]).values()]
        return sources.index(_source(value)) if sources else 0, _source(value), defined.index(id(value))

    return sorted(members, key=place)


def _section(module: ModuleType, tables: list[Table]) -> Iterator[str]:
    left = {name: getattr(module, name) for name in module.__all__}
    for name in [name for name, value in left.items() if inspect.ismodule(value)]:
        assert left.pop(name) in OUTLINE, f"The module {name} needs a section."
    for name in " ".join(names for table in tables for names, _ in table.values).split():
        del left[name]
    claimed = " ".join(table.sources for table in tables).split()
    yield f"## `{_name(module)}`"
    # The rest of a package's docstring is a map of its code.
    paragraphs = inspect.cleandoc(module.__doc__ or "").split("\n\n")
    yield from paragraphs[:1] if hasattr(module, "__path__") else paragraphs
    for table in tables:
        sources = table.sources.split()
        own = {n: x for n, x in left.items() if (_source(x) in sources if sources else _source(x) not in claimed)}
        rows = [Row(name, "", meaning) for names, meaning in table.values for name in names.split()]
        rows += [row for name in _in_source_order(own, sources) for row in _rows(name, own[name])]
        for cls in table.returned:
            rows += [Row(cls.__name__, "", _docstring(cls.__name__, cls)), *_members(cls)]
        yield from filter(None, [table.title and f"### {table.title}", table.note, "\n".join(_lines(rows))])


def _name(module: ModuleType) -> str:
    """As users reach it."""
    return module.__name__.replace("pentad.tensor.", "pentad.")


def page() -> str:
    parts = [part for module, tables in OUTLINE.items() for part in _section(module, tables)]
    return "\n".join([OPENING, "\n\n".join(parts), ""])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
