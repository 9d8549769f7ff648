"""Numbers and tables as people read them."""

from collections.abc import Collection, Sequence
from pathlib import PureWindowsPath

_MARKS = {"exact": "", "about": "~", "at least": "≥"}
_LARGE = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")]
_SMALL = [(1, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n")]
_PREFIXES = {"s": _SMALL, "J": [*_SMALL, (1e-12, "p")], "%": []}
_MOST_NAMED = 4  # Ops in a kernel's name.


def scaled(number: float, unit: str, bound: str = "exact") -> str:
    """Such as "1.50 GB". At least nothing is "unknown"."""
    if bound == "at least" and not number:
        return "unknown"
    size, prefix = next((step for step in _PREFIXES.get(unit, _LARGE) if number >= 0.9995 * step[0]), (1, ""))
    value = number / size
    decimals = (value < 99.95) + (value < 9.995 and unit != "%") if prefix or number % 1 else 0
    return f"{_MARKS[bound]}{value:.{decimals}f} {prefix}{unit}"


def joined(ops: Sequence[str]) -> str:
    names = list(dict.fromkeys(ops))
    return "+".join(names[:_MOST_NAMED]) + "+..." * (len(names) > _MOST_NAMED)


def place(file: str, line: int | None) -> str:
    """The file's name and the line, or a layer's name. A Windows path takes either separator, so suits any record."""
    return f"{PureWindowsPath(file).name}:{line}" if line else file


def aligned(rows: Sequence[Sequence[str]], right: Collection[int]) -> str:
    """`right` has the positions of the columns of numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.rjust if i in right else str.ljust for i in range(len(widths))]
    return "\n".join(
        "  ".join(pad(text, width) for pad, text, width in zip(pads, row, widths, strict=True)).rstrip() for row in rows
    )
