"""Searches, and the parts of `nonzero` and `unique` whose shapes do not depend on the data."""

from collections.abc import Sequence

from pentad.errors import DTypeError, ShapeError
from pentad.graph.complex import parts
from pentad.graph.elementwise import RowMajorCopy, astype, equal, not_equal, where
from pentad.graph.indexing import Scatter, take
from pentad.graph.node import LibraryOp, Node, Result, op
from pentad.graph.ordering import Scan, argsort
from pentad.graph.promotion import result_dtype
from pentad.graph.reductions import any_, sum_
from pentad.graph.sources import Operand
from pentad.graph.views import along, concatenate, counting, flatten, full, reshape
from pentad.ir.types import Shape, bool_, float64, int64, uint64
from pentad.library import sort
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


@op
class Search(LibraryOp):
    """In sorted rows of (batches, length), how many elements come before each of the values of (batches, count)."""

    after_equals: bool
    takes_epilogue = False

    def infer(self, rows: Node, values: Node) -> Result:
        return values.shape, int64

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return sort.search(target, inputs[0], inputs[1], self.after_equals, epilogue.outputs[0])


def searchsorted(line: Node, values: Operand, sorter: Node | None, after_equals: bool) -> Node:
    if line.ndim != 1 or (sorter is not None and sorter.shape != line.shape):
        raise ShapeError(f"searchsorted needs one axis to search, and a sorter of that shape, not {line.shape}.")
    if (dtype := result_dtype(line, values)).is_complex:
        raise DTypeError("searchsorted is not defined for complex numbers.")
    line, values = astype(line if sorter is None else take(line, sorter, 0), dtype), astype(values, dtype)
    return reshape(Search(after_equals)(reshape(line, (1, line.size)), reshape(values, (1, values.size))), values.shape)


def _place_in(known: Node, values: Node) -> tuple[Node, Node]:
    """A number below the size of `known` that only equal values share, and whether each value is in it at all."""
    line = take(known, argsort(known, "isin", 0, False), 0)
    place = searchsorted(line, values, None, False) % line.size
    return place, equal(take(line, place, 0), values)


def isin(x1: Operand, x2: Operand, invert: bool) -> Node:
    dtype = result_dtype(x1, x2)
    # A signed integer meets a uint64 as float64, in which neighbours would be equal.
    mixed = dtype is float64 and all(isinstance(x, Node) and x.dtype.is_integer for x in (x1, x2))
    values, known = (astype(x, uint64 if mixed else dtype) for x in (x1, x2))
    if not (known := flatten(known)).size:
        return full(values.shape, invert, bool_)
    if dtype.is_complex:
        (values, found), (known, valid) = _pair_places(known, values), _pair_places(known, known)
        found = found & _place_in(where(valid, known, -1), values)[1]
    else:
        found = _place_in(known, values)[1]
    found = found & (astype(values, int64) >= 0) if mixed else found
    return ~found if invert else found


def _pair_places(known: Node, z: Node) -> tuple[Node, Node]:
    (row, in_rows), (column, in_columns) = map(_place_in, parts(known), parts(z))
    return row * known.size + column, in_rows & in_columns


def count_true(mask: Node) -> Node:
    return sum_(astype(mask, bool_))


def _running_total(line: Node) -> Node:
    return flatten(Scan("add")(reshape(line, (1, line.size))))


def _permuted(places: Node, values: Node) -> Node:
    """Element `places[i]` of the result is `values[i]`."""
    shape = (1, places.size, 1)
    rows = full(shape, 0, values.dtype), reshape(places, shape[:2]), reshape(values, shape)
    return flatten(Scatter(add=False, distinct=True)(*rows))


def true_positions(mask: Node, count: int) -> Node:
    """Puts the positions of the `count` true elements before those of the others, so that each has its own place."""
    mask = flatten(astype(mask, bool_))
    own = counting(mask.shape, 0)
    so_far = _running_total(astype(mask, own.dtype))
    first = along(_permuted(where(mask, so_far - 1, count + own - so_far), own), 0, slice(count))
    return RowMajorCopy()(astype(first, int64))


def coordinate(positions: Node, shape: Shape, axis: int) -> Node:
    for size in shape[:axis:-1]:
        positions = positions // max(size, 1)
    return positions % max(shape[axis], 1) if axis else positions


def grouping_order(x: Node) -> Node:
    """The order of the flattened elements in which equal ones are neighbours, each after those that came earlier."""
    if not (x := flatten(x)).dtype.is_complex:
        return argsort(x, "unique", 0, False)
    by_imaginary = grouping_order(parts(x)[1])
    return take(by_imaginary, grouping_order(take(parts(x)[0], by_imaginary, 0)), 0)


def starts_group(x: Node, order: Node) -> Node:
    """Whether each element, in that order, differs from the one before. Every NaN does."""
    line = take(flatten(x), order, 0)
    changes = not_equal(along(line, 0, slice(1, None)), along(line, 0, slice(-1)))
    return concatenate([full((min(x.size, 1),), True, bool_), changes], 0)


def group_numbers(order: Node, starts: Node, shape: Shape) -> Node:
    return reshape(_permuted(order, _running_total(astype(starts, int64)) - 1), shape)


def total_repeats(repeats: Node) -> Node:
    """Or -1, if any is negative."""
    return where(any_(repeats < 0), -1, sum_(repeats, dtype=int64))


def repeat(x: Node, repeats: Node, axis: int, total: int) -> Node:
    ends = _running_total(astype(repeats, int64))
    return take(x, searchsorted(ends, counting((total,), 0), None, True), axis)
