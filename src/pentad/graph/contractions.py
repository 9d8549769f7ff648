"""`einsum`, and the other products that come down to sums, views and matrix products."""

import itertools
import math
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph.arranging import moveaxis, roll
from pentad.graph.elementwise import astype, conj
from pentad.graph.node import Node
from pentad.graph.products import matmul
from pentad.graph.promotion import resolve_axes, resolve_axis, result_dtype
from pentad.graph.reductions import sum_
from pentad.graph.views import along, full, permute_dims, reshape
from pentad.ir.types import DType, Shape, accumulator, bool_, int64


def diagonal(x: Node, offset: int = 0, name: str = "diagonal") -> Node:
    """Of each matrix. In its flattened elements, that is a slice."""
    if x.ndim < 2:
        raise ShapeError(f"{name} needs at least two axes, but the shape is {x.shape}.")
    *batch, rows, columns = x.shape
    count = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start, flat = max(offset, -offset * columns), reshape(x, (*batch, rows * columns))
    return along(flat, len(batch), slice(start, start + count * (columns + 1), columns + 1))


def trace(x: Node, offset: int, dtype: DType | None) -> Node:
    return sum_(diagonal(x, offset, "trace"), -1, dtype=dtype)


def outer(a: Node, b: Node) -> Node:
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"outer multiplies two vectors, not {a.shape} by {b.shape}.")
    return reshape(a, (a.size, 1)) * b


def _vectors(name: str, a: Node, b: Node, axis: int) -> tuple[Node, Node, DType]:
    """Both with `axis` last, and in the type in which products are added up; and the result's dtype."""
    if (dtype := result_dtype(a, b)) is bool_:
        raise DTypeError(f"{name} is not defined for bool. Convert with astype first.")
    x, y = (astype(moveaxis(z, resolve_axis(name, axis, z.shape), -1), accumulator(dtype)) for z in (a, b))
    if x.shape[-1] != y.shape[-1]:
        raise ShapeError(f"{name} cannot multiply {a.shape} by {b.shape}: {x.shape[-1]} and {y.shape[-1]} must match.")
    return x, y, dtype


def vecdot(a: Node, b: Node, axis: int) -> Node:
    a, b, dtype = _vectors("vecdot", a, b, axis)
    return astype(sum_(conj(a) * b, -1, dtype=a.dtype), dtype)


def cross(a: Node, b: Node, axis: int) -> Node:
    a, b, dtype = _vectors("cross", a, b, axis)
    if a.shape[-1] != 3:
        raise ShapeError(f"cross multiplies vectors of 3 elements, not of {a.shape[-1]}.")
    return moveaxis(astype(roll(a * roll(b, -1, -1) - roll(a, -1, -1) * b, -1, -1), dtype), -1, axis)


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    x: Node
    labels: tuple[Hashable, ...]

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.labels, self.x.shape, strict=True))

    def grouped(self, *groups: Sequence[Hashable]) -> Node:
        """With one axis for each group of labels."""
        x = permute_dims(self.x, tuple(self.labels.index(label) for group in groups for label in group))
        return reshape(x, tuple(math.prod(self.sizes[label] for label in group) for group in groups))

    def only(self, needed: set[Hashable]) -> "_Term":
        """Summed over its other labels."""
        axes = tuple(i for i, label in enumerate(self.labels) if label not in needed)
        return _Term(sum_(self.x, axes, dtype=self.x.dtype), tuple(filter(needed.__contains__, self.labels)))


def _contract(a: _Term, b: _Term, needed: set[Hashable]) -> _Term:
    """The product, summed over the labels that are not `needed`."""
    a, b = a.only(needed | set(b.labels)), b.only(needed | set(a.labels))
    batch, summed = ([x for x in a.labels if x in b.labels and (x in needed) == stays] for stays in (True, False))
    rows, columns = [x for x in a.labels if x not in b.labels], [x for x in b.labels if x not in a.labels]
    # The batch axes stay apart, because joining them would copy a transposed operand.
    left, right = a.grouped(*zip(batch), rows, summed), b.grouped(*zip(batch), summed, columns)
    labels, sizes = (*batch, *rows, *columns), a.sizes | b.sizes
    return _Term(reshape(matmul(left, right) if summed else left * right, tuple(map(sizes.get, labels))), labels)


def tensordot(a: Node, b: Node, axes: int | tuple[Shape, Shape]) -> Node:
    if isinstance(axes, int) and not 0 <= axes <= min(a.ndim, b.ndim):
        raise ShapeError(f"tensordot cannot sum over {axes} axes of {a.shape} and {b.shape}.")
    axes = (tuple(range(-axes, 0)), tuple(range(axes))) if isinstance(axes, int) else axes
    first, second = resolve_axes("tensordot", axes[0], a.shape), resolve_axes("tensordot", axes[1], b.shape)
    if [a.shape[i] for i in first] != [b.shape[i] for i in second]:
        raise ShapeError(f"tensordot: the axes {axes[0]} of {a.shape} must match the axes {axes[1]} of {b.shape}.")
    labels = tuple(first[second.index(i)] if i in second else a.ndim + i for i in range(b.ndim))
    return _contract(_Term(a, tuple(range(a.ndim))), _Term(b, labels), {*range(a.ndim + b.ndim)} - {*first}).x


def _labels(text: str, rank: int) -> tuple[Hashable, ...]:
    """The axes that ... stands for are numbered from the last, so that they line up as in broadcasting."""
    before, dots, after = text.partition("...")
    if not (len(before + after) <= rank if dots else len(before) == rank):
        raise ShapeError(f"einsum: {text!r} does not fit a tensor of {rank} axes.")
    return (*before, *range(len(before + after) - rank, 0), *after)


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[tuple[Hashable, ...]], tuple[Hashable, ...]]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in (*texts, right)):
        raise ArgumentError(f"einsum: subscripts are letters and ..., as in 'ij,...j->...i', not {subscripts!r}.")
    if len(texts) != len(ranks):
        raise ArgumentError(f"einsum: {subscripts!r} is for {len(texts)} tensors, but there are {len(ranks)}.")
    inputs = list(map(_labels, texts, ranks))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    letters, dotted = right.replace(".", ""), {x for labels in inputs for x in labels if isinstance(x, int)}
    if len(set(letters)) < len(letters) or not set(letters) <= set(left) or (dotted and "." not in right):
        raise ArgumentError(f"einsum: the result of {subscripts!r} needs distinct letters of the inputs, and their ...")
    return inputs, _labels(right, len(letters) + len(dotted))


def _with_distinct_labels(term: _Term) -> _Term:
    while repeated := [label for label in term.labels if term.labels.count(label) > 1]:
        pair = tuple(i for i, label in enumerate(term.labels) if label == repeated[0])[:2]
        if term.x.shape[pair[0]] != term.x.shape[pair[1]]:
            raise ShapeError(f"einsum: the axes of {term.x.shape} that are called {repeated[0]} must match.")
        others = (label for i, label in enumerate(term.labels) if i not in pair)
        term = _Term(diagonal(moveaxis(term.x, pair, (-2, -1))), (*others, repeated[0]))
    return term


def einsum(operands: Sequence[Node], subscripts: str) -> Node:
    """Multiplies two at a time: always the pair with the smallest product, and of those the cheapest."""
    inputs, output = _parse(subscripts, [x.ndim for x in operands])
    dtype, terms, sizes = result_dtype(*operands), list[_Term](), dict[Hashable, int]()
    for x, labels in zip(operands, inputs, strict=True):
        term = _with_distinct_labels(_Term(astype(x, int64 if dtype is bool_ else dtype), labels))
        own = {label: size for label, size in term.sizes.items() if size != 1}  # An axis of 1 broadcasts.
        if any(sizes.setdefault(label, size) != size for label, size in own.items()):
            shapes = " and ".join(str(y.shape) for y in operands)
            raise ShapeError(f"einsum: in {subscripts!r}, axes of one name must match or be 1, unlike in {shapes}.")
        terms.append(_Term(reshape(term.x, tuple(own.values())), tuple(own)))

    def needed_beyond(pair: tuple[int, int]) -> set[Hashable]:
        return {*output, *(label for i, term in enumerate(terms) if i not in pair for label in term.labels)}

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        labels = {*terms[pair[0]].labels, *terms[pair[1]].labels}
        return math.prod(sizes[x] for x in labels & needed_beyond(pair)), math.prod(sizes[x] for x in labels)

    if 0 in sizes.values():  # A sum of no terms is 0, even where another factor is NaN.
        return full(tuple(sizes.get(label, 1) for label in output), 0, dtype)
    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        product = _contract(terms[pair[0]], terms[pair[1]], needed_beyond(pair))
        terms = [*(term for i, term in enumerate(terms) if i not in pair), product]
    result = terms[0].only(set(output)).grouped(*([label] * (label in sizes) for label in output))
    return astype(result, dtype)
