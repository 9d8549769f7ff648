"""Chips as TOML files. A file gives the keys that differ from the defaults, or from the chip that it `extends`."""

import contextlib
import difflib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import Field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, get_args

from pentad.errors import ChipError
from pentad.targets.dlp.chip import Chip

VERSION = 1
PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"), key=lambda p: p.stem)}
_SECTIONS = [each for each in fields(Chip) if is_dataclass(each.default)]
_KEYS: dict[str, Field[Any]] = {each.name: each for each in fields(Chip) if each not in _SECTIONS} | {
    f"{section.name}.{each.name}": each for section in _SECTIONS for each in fields(getattr(Chip(), section.name))
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_TABLE = "matrix.multiplier_table"


def load_chip(chip: str | os.PathLike[str] | Chip, settings: Mapping[str, Any] | None = None) -> Chip:
    """A preset, a file's chip or the one given, with some keys changed. A setting may be text, as it was typed."""
    if not isinstance(chip, Chip):
        chip = _read(_find(chip, Path()), ())
    for key, value in _flattened(settings or {}):
        chip = _with(chip, key, _parsed(key, value), Path())
    for key in _KEYS:  # A chip that was built in Python has not been checked yet.
        _checked(key, value_of(chip, key))
    _check_consistency(chip)
    return chip


def value_of(chip: Chip, key: str) -> Any:
    section, _, name = key.rpartition(".")
    return getattr(getattr(chip, section) if section else chip, name)


def to_toml(chip: Chip) -> str:
    """Every key with its meaning."""
    lines = [f"version = {VERSION}", *_lines(chip)]
    for section in _SECTIONS:
        part = getattr(chip, section.name)
        lines += ["", f"# {part.__doc__}", f"[{section.name}]", *_lines(part)]
    return "\n".join(lines) + "\n"


def _lines(part: Any) -> Iterator[str]:
    for each in fields(part):
        if each not in _SECTIONS:
            choices = f" One of {_choices(each)}." if get_args(each.type) else ""
            comment = each.metadata["meaning"] + choices
            line = f"{each.name} = {_text(getattr(part, each.name))}"
            yield f"{line:<30} # {comment}" if comment else line


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)  # TOML writes its scalars as JSON does.


def _choices(field: Field[Any]) -> str:
    return ", ".join(map(_text, get_args(field.type)))


def _find(name: Any, folder: Path) -> Path:
    if not isinstance(name, str | os.PathLike):
        raise ChipError(f"a chip is named by a preset or a TOML file, not by {name!r}.")
    path = PRESETS.get(name) if isinstance(name, str) else None
    path = path or folder / Path(name).expanduser()
    if not path.is_file():
        raise ChipError(f"the chip {os.fspath(name)!r} is neither a file nor a preset: {', '.join(PRESETS)}.")
    return path


def _read(path: Path, extended_by: tuple[Path, ...]) -> Chip:
    try:
        if path.resolve() in extended_by:
            raise ChipError("it extends itself.")
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        version = table.pop("version", 1)
        if type(version) is not int or version < 1:
            raise ChipError(f"`version` must be a whole number from 1, not {_text(version)}.")
        if version > VERSION:
            raise ChipError(f"it has version {version}, and this Pentad reads up to {VERSION}. Upgrade Pentad.")
        chip = Chip()
        if "extends" in table:
            chip = _read(_find(table.pop("extends"), path.parent), (*extended_by, path.resolve()))
        for key, value in _flattened({"name": path.stem} | table):
            chip = _with(chip, key, value, path.parent)
        return chip
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ChipError(f"{path} is not TOML in UTF-8: {error}.") from None
    except (ChipError, OSError) as error:
        raise ChipError(f"{path}: {error}") from None


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping) and (value or any(name == each.name for each in _SECTIONS)):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _field(key: str) -> Field[Any]:
    if key in _KEYS:
        return _KEYS[key]
    if inside := [known for known in _KEYS if known.startswith(f"{key}.")]:
        raise ChipError(f"`{key}` is a section, whose keys are {', '.join(inside)}.")
    # A key in the wrong section is as common as a misspelt one. So is one that TOML puts in the section above it.
    misplaced = [known for known, field in _KEYS.items() if field.name == key.rpartition(".")[2]]
    nearest = difflib.get_close_matches(key, misplaced or [*_KEYS, "extends", "version"], 1, 0)[0]
    if key.rpartition(".")[2] in ("extends", "version"):
        raise ChipError(f"`{key.rpartition('.')[2]}` belongs at the top of a chip file, before any section.")
    raise ChipError(f"a chip has no key `{key}`. Did you mean `{nearest}`?")


def _parsed(key: str, value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str) or isinstance(_field(key).default, str):
        return value
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(value)
    return {"true": True, "false": False}.get(value.strip().lower(), value)


def _checked(key: str, value: Any) -> Any:
    field = _field(key)
    kind: Any = type(field.default)
    value = value.item() if getattr(value, "shape", None) == () else value  # One of NumPy's scalars.
    if type(value) is float and kind is int and value.is_integer():
        value = int(value)
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise ChipError(f"`{key}` must be {_KINDS[kind]}, not {_text(value)}.")
    lowest, highest = field.metadata["range"]
    if get_args(field.type):
        if value not in get_args(field.type):
            raise ChipError(f"`{key}` must be one of {_choices(field)}, not {_text(value)}.")
    elif kind in (int, float) and not lowest <= value <= highest:
        raise ChipError(f"`{key}` must be from {lowest:g} to {highest}, not {value}.")
    return kind(value)


def _with(chip: Chip, key: str, value: Any, folder: Path) -> Chip:
    value = _checked(key, value)
    if key == _TABLE and value:
        value = str((folder / Path(value).expanduser()).absolute())
    section, _, name = key.rpartition(".")
    if section:
        name, value = section, replace(getattr(chip, section), **{name: value})
    return replace(chip, **{name: value})


def _check_consistency(chip: Chip) -> None:
    matrix, burst = chip.matrix, chip.dram.burst_bytes
    if matrix.narrowest_bits > matrix.word_bits:
        raise ChipError(
            f"`matrix.narrowest_bits` ({matrix.narrowest_bits}) exceeds `matrix.word_bits` ({matrix.word_bits}): "
            "a multiplier splits into parts that are no wider than itself."
        )
    if matrix.skip_window > 1 and matrix.kind != "dot":
        raise ChipError(f"a {matrix.kind} array cannot skip zeros. Set `matrix.skip_window` to 1.")
    if matrix.overlaps_folds and matrix.kind == "dot":
        raise ChipError('`matrix.overlaps_folds` is for systolic arrays, and `matrix.kind` is "dot". Set it to false.')
    for key in ("mmu.page_bytes", "dram.interleave_bytes"):
        if value_of(chip, key) % burst:
            raise ChipError(f"`{key}` ({value_of(chip, key)}) must be a multiple of `dram.burst_bytes` ({burst}).")
    if 0 < chip.cache.bytes < burst:
        raise ChipError(f"`cache.bytes` ({chip.cache.bytes}) must be 0, or hold a line of {burst} bytes.")
