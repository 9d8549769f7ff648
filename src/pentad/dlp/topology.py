"""Reads SCALE-Sim's topology files: tables with a row for each convolution or matrix product.

People keep these in spreadsheets, so blank rows, titles, comments and columns of their own are passed over. Whatever
could be meant in two ways is an error with its line.
"""

import csv
import io
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pentad.errors import ModelError

_CONVOLUTION = ("input height", "input width", "filter height", "filter width", "channels", "filters", "stride")
_PRODUCT = ("M", "N", "K")
# What headers call each column, in lower case and with only their letters.
_SPELLINGS = {
    "name": r"(layers?)?(name)?",
    "input height": r"(ifmap|input)h(eight)?",
    "input width": r"(ifmap|input)w(idth)?",
    "filter height": r"(filter|kernel)h(eight)?",
    "filter width": r"(filter|kernel)w(idth)?",
    "channels": r"(num|in|input)?channels?",
    "filters": r"(num|numberof)?filters?|out(put)?channels?",
    "stride": r"strides?(h|height)?",
    "stride width": r"strides?w(idth)?",
    "batch": r"batch(size|es)?",
    "sparsity": r"sparsity.*",
    "padding": r"pad(ding|s)?(h|w|height|width)?",
    "dilation": r"dilations?",
    "groups": r"groups?",
    **{letter: letter.lower() for letter in _PRODUCT},
}
_NOT_IN_THE_FORMAT = {"padding": "0", "dilation": "1", "groups": "1"}  # With the values that change nothing.
_WHOLE = re.compile(r"\+?([0-9]{1,18}|[0-9]{1,3}(?:[,'\xa0\u202f][0-9]{3})+)(?:\.00?)?")  # 1.000 may be a thousand.
_SPARSITY = re.compile(r"([0-9]{1,9}) *: *([0-9]{1,9})(?::00)?")  # A spreadsheet saves 2:4 as a time, 02:04:00.


@dataclass(frozen=True)
class Row:
    """A convolution. As in SCALE-Sim, a product is M × K pixels of one channel under N filters of 1 × K."""

    name: str
    input: tuple[int, int]
    filter: tuple[int, int]
    channels: int
    filters: int  # For each channel, if it is depthwise.
    stride: tuple[int, int] = (1, 1)
    batch: int = 1
    depthwise: bool = False
    sparsity: tuple[int, int] = (1, 1)  # So many weights of every so many are not zero.

    @property
    def output(self) -> tuple[int, ...]:
        """A last window may hang over the edge."""
        return tuple(-((k - n) // step) + 1 for n, k, step in zip(self.input, self.filter, self.stride, strict=True))

    @property
    def macs(self) -> int:
        return self.batch * math.prod(self.output) * math.prod(self.filter) * self.channels * self.filters


class _Unclear(Exception):
    pass


def read_topology(path: str | os.PathLike[str]) -> list[Row]:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ModelError(f"{path}, line {line}: this is not UTF-8. Save the table as CSV in UTF-8.") from None
    try:
        readings = [list(_lines(text, delimiter)) for delimiter in ",\t;"]
    except csv.Error as error:
        raise ModelError(f"{path} is not a table: {error}.") from None
    lines = max(readings, key=lambda lines: sum(_count_numbers(cells) for _, cells in lines))
    first_header = next((line for line, cells in lines if _names_columns(cells)), 0)
    columns: list[str] = []
    rows: list[Row] = []
    for line, cells in lines:
        try:
            if _names_columns(cells) or (not (columns or rows or first_header) and _is_only_text(cells)):
                columns = _header(cells)
            elif not _is_title(cells, columns, is_above_header=line < first_header):
                row = _row(cells, columns or _unnamed_columns(cells), line)
                rows += [row] * (not _is_total(row, rows))
        except _Unclear as error:
            raise ModelError(f"{path}, line {line}: {error}") from None
    if not rows:
        raise ModelError(f"{path} has no layers. A row is a name and then {', '.join(_CONVOLUTION)}; or M, N, K.")
    return rows


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells, without its comment and its empty cells at the end."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    for raw in reader:
        cells = [re.sub(r"[\x00-\x08\x1b\u200b\ufeff]", "", cell).strip() for cell in raw]
        is_header = _names_columns(cells)  # Which may have a column "# Filters".
        for i, cell in enumerate(cells):
            # A name may have a # inside, and a spreadsheet writes #REF! where a number is lost.
            comment = re.match(r"([0-9:. ]*)(#(?![A-Z/0]+[!?A]$)|//)", cell)
            if comment and not is_header:
                cells = [*cells[:i], comment[1].strip()]
                break
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield line, cells
        line = reader.line_num + 1


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_WHOLE.fullmatch(cell)) for cell in cells)


def _is_only_text(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > len(_PRODUCT) and not _count_numbers(cells)


def _meaning(cell: str) -> str:
    """Of a header's cell: a key of `_SPELLINGS`, "other", or "" if it is empty."""
    letters = re.sub(r"\([^()]*\)|[^a-z]", "", cell.lower())
    known = (meaning for meaning, pattern in _SPELLINGS.items() if letters and re.fullmatch(pattern, letters))
    return next(known, "other" if cell else "")


def _names_columns(cells: list[str]) -> bool:
    if _count_numbers(cells):
        return False
    meanings = set(map(_meaning, cells))
    return meanings >= set(_PRODUCT) or len(meanings & set(_CONVOLUTION)) >= 3


def _sizes(columns: list[str]) -> tuple[str, ...]:
    return _CONVOLUTION if set(columns) >= set(_CONVOLUTION) else _PRODUCT


def _header(cells: list[str]) -> list[str]:
    """Columns go by their names where all are known, and else by SCALE-Sim's order."""
    columns = list(map(_meaning, cells))
    for height, width in (_CONVOLUTION[:2], _CONVOLUTION[2:4]):
        twice = [i for i, column in enumerate(columns) if column in (height, width)]
        if len(twice) == 2 and columns[twice[0]] == columns[twice[1]]:  # Many of SCALE-Sim's own files say so.
            columns[twice[0]], columns[twice[1]] = height, width
    if not all(columns.count(size) == 1 for size in _sizes(columns)):
        sizes = _CONVOLUTION if len(columns) > len(_CONVOLUTION) else _PRODUCT
        in_order = all(column not in sizes or column == size for column, size in zip(columns[1:], sizes, strict=False))
        if not in_order or len(columns) <= len(sizes) or (sizes is _PRODUCT and set(columns) & set(_CONVOLUTION)):
            raise _Unclear(f"the header must have a name and then {', '.join(_CONVOLUTION)}; or M, N, K.")
        rest = ["other" if column in sizes else column for column in columns[len(sizes) + 1 :]]
        columns = ["name", *sizes, *rest]
    before = min(map(columns.index, _sizes(columns))) - 1
    if "name" not in columns and before >= 0:
        columns[before] = "name"
    return columns


def _unnamed_columns(cells: list[str]) -> list[str]:
    count = _count_numbers(cells[1:])
    if count not in (len(_CONVOLUTION), len(_PRODUCT)):
        raise _Unclear(
            f"there is no header, and {count} sizes after the name are neither a convolution's 7 nor a product's 3."
        )
    return ["name", *(_PRODUCT if count == len(_PRODUCT) else _CONVOLUTION)]


def _is_title(cells: list[str], columns: list[str], is_above_header: bool) -> bool:
    """Or a remark: anything that has none of a layer's sizes."""
    if "\n" in "".join(cells) and re.search(r"\n.*[0-9](\s*[,;]| *\t)\s*[0-9]", "".join(cells)):
        raise _Unclear("a quotation mark opens here, and takes in the rows below.")
    if re.search(r"[\s,;|][0-9]+([\s,;|]+[0-9]+){2}[\s,;|]*$", cells[0]) and not _count_numbers(cells):
        raise _Unclear("the sizes must be separated as in the other rows, by commas, tabs or semicolons.")
    if not columns:
        return _count_numbers(cells) < len(_PRODUCT) if is_above_header else not _count_numbers(cells[1:])
    sizes = [cell for cell, column in zip(cells, columns, strict=False) if cell and column in _sizes(columns)]
    return len(sizes) < len(_PRODUCT) and not _count_numbers(sizes)


def _is_total(row: Row, above: list[Row]) -> bool:
    is_called_so = re.fullmatch(r"(grand )?totals?:?|sum:?", row.name.lower())
    return bool(is_called_so) and row.filters == sum(each.filters for each in above)


def _size(column: str, cell: str) -> int:
    if not cell:
        raise _Unclear(f"{column} is missing.")
    if (power := re.fullmatch(r"([0-9])\.([0-9]+)E\+0?([0-9])", cell, re.I)) and len(power[2]) == int(power[3]):
        cell = power[1] + power[2]  # With fewer digits, as in 1.02E+03, a spreadsheet may have rounded it.
    match = _WHOLE.fullmatch(cell)
    if not match or not (size := int(re.sub(r"\D", "", match[1]))):
        raise _Unclear(f"{column} must be a whole number from 1, not {cell!r}.")
    return size


def _sparsity(cells: list[str]) -> tuple[int, int]:
    if len(cells) > 1:
        raise _Unclear(f"{cells[0]!r} and {cells[1]!r} could both be the sparsity.")
    match = _SPARSITY.fullmatch(cells[0] if cells else "1:1")
    if not match or not 0 < int(match[1]) <= int(match[2]):
        raise _Unclear(f"a sparsity is N:M, with N from 1 to M, as in 2:4, not {cells[0]!r}.")
    return int(match[1]), int(match[2])


def _row(cells: list[str], columns: list[str], line: int) -> Row:
    names = _sizes(columns)
    pairs = list(zip([*columns, *[""] * len(cells)], cells, strict=False))
    named = dict(reversed(pairs))
    sizes = [_size(column, named.get(column, "")) for column in names]
    last = max(map(columns.index, names))
    column, cell = [*pairs, ("", "")][last + 1]
    # Some files repeat the stride. Any other number there may as well mean that one too many came before it.
    if not column and _WHOLE.fullmatch(cell) and cell != (named["stride"] if names is _CONVOLUTION else "1"):
        raise _Unclear(
            f"{cell} follows {columns[last]}, in a column without a name. Remove it, or name it in the header: "
            "Batch, Stride Width, or anything else to have it passed over."
        )
    for column, cell in pairs:
        if cell and cell != _NOT_IN_THE_FORMAT.get(column, cell):
            raise _Unclear(f"the format has no {column}. Add padding to the input's size, and mark depthwise with DP.")
    name, batch = " ".join(named.get("name", "").split()) or f"line {line}", _size("batch", named.get("batch") or "1")
    sparsity = _sparsity(
        [
            cell
            for column, cell in pairs
            if (cell and column == "sparsity") or (not column and re.match(r"\d+ *:", cell))
        ]
    )
    if names is _PRODUCT:
        m, n, k = sizes
        return Row(name, (m, k), (1, k), 1, n, batch=batch, sparsity=sparsity)
    height, width, filter_height, filter_width, channels, filters, stride = sizes
    if filter_height > height or filter_width > width:
        raise _Unclear(f"a filter of {filter_height} × {filter_width} does not fit an input of {height} × {width}.")
    strides = stride, _size("stride width", named.get("stride width") or named["stride"])
    shapes = (height, width), (filter_height, filter_width)
    return Row(name, *shapes, channels, filters, strides, batch, "DP" in name, sparsity)
