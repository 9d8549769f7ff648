"""Inverses and singular values, which negative powers and some norms of a matrix need.

Each is found by repeating one step on the matrix with an identity beside it. No gradient passes through the steps:
an op then ties their result to the matrix, with the derivative that theory gives.
"""

import math
from collections.abc import Sequence

from pentad.graph.arranging import eye
from pentad.graph.control import repeat, scan
from pentad.graph.elementwise import apply, astype, conj, equal, real, sqrt, where
from pentad.graph.indexing import take, take_along_axis
from pentad.graph.node import Composite, Gradients, Node, op
from pentad.graph.norms import safe_divisor, vector_norm
from pentad.graph.reductions import any_, arg_extreme, max_, min_, sum_, widened
from pentad.graph.sources import scalar
from pentad.graph.views import (
    along,
    broadcast_to,
    concatenate,
    counting,
    full,
    matrix_transpose,
    reshape,
    stop_gradient,
)
from pentad.ir.math.floats import BIAS, FRACTION_BITS
from pentad.ir.types import bool_, int64

_MOST_SWEEPS = 60  # Far more than are needed. It only keeps rounding errors from turning rows for ever.


def _adjoint(x: Node) -> Node:
    return conj(matrix_transpose(x))


def _beside_identity(x: Node) -> Node:
    x, rows = stop_gradient(widened(x)), x.shape[-2]
    return concatenate([x, broadcast_to(eye(rows, rows, 0, x.dtype), (*x.shape[:-1], rows))], x.ndim - 1)


def _eliminate(both: Node, k: Node) -> Node:
    """A step of Gauss and Jordan's: the row with the largest element in column `k` becomes row `k`, and clears it."""
    k, row = reshape(k, (1,)), counting(both.shape, both.ndim - 2)
    pivot = arg_extreme(where(row >= k, abs(take(both, k, -1)), -1), "max", -2, True)
    both = take_along_axis(both, where(equal(row, k), pivot, where(equal(row, pivot), k, row)), -2)
    chosen = take(both, k, -2) / take(take(both, k, -2), k, -1)
    return where(equal(row, k), chosen, both - take(both, k, -1) * chosen)


@op
class Inverse(Composite):
    """Of its first operand. The second is that inverse, as a constant."""

    def define(self, x: Node, found: Node) -> Node:
        return found

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [-(_adjoint(node) @ gradient @ _adjoint(node)), None]


def inverse(x: Node) -> Node:
    """Of square matrices. That of a singular one is infinite or NaN."""
    if not x.size:
        return x
    size = x.shape[-1]
    start, columns = _beside_identity(x), counting((size,), 0)
    (both,), _ = scan(lambda carry, k: ([_eliminate(*carry, *k)], []), [start], [columns], size)
    return Inverse()(x, astype(along(both, x.ndim - 1, slice(size, None)), x.dtype))


def _halves(both: Node) -> tuple[Node, Node]:
    axis, half = both.ndim - 2, both.shape[-2] // 2
    return along(both, axis, slice(half)), along(both, axis, slice(half, None))


def _rotate(both: Node, columns: int) -> tuple[Node, Node]:
    """A step of Jacobi's: turns each row of the top half and its partner below until they are orthogonal.

    Then all rows but the first move on in a circle. After one step fewer than there are rows, each has met every
    other, and is back in its place. It also tells whether any row was turned.
    """
    top, bottom = _halves(along(both, both.ndim - 1, slice(columns)))
    (a, b), inner = (sum_(real(x * conj(x)), -1, True) for x in (top, bottom)), sum_(top * conj(bottom), -1, True)
    noise = math.sqrt(columns) * 2.0 ** -FRACTION_BITS[a.dtype] * sqrt(a) * sqrt(b)
    (top, bottom), gap, oblique = _halves(both), b - a, abs(inner) > noise + 2.0 ** (-BIAS[a.dtype] // 2)
    ratio = gap / (2 * abs(inner))
    tangent = where(oblique, apply("copysign", 1, ratio) / (abs(ratio) + apply("hypot", 1, ratio)), 0)
    cosine, bottom = 1 / apply("hypot", 1, tangent), bottom * where(oblique, apply("sign", inner), 1)
    turned = concatenate([cosine * (top - tangent * bottom), cosine * (bottom + tangent * top)], both.ndim - 2)
    row, half = counting(both.shape[-2:-1], 0), top.shape[-2]
    source = where(row < half, row - 1, where(row < 2 * half - 1, row + 1, half - 1))
    return take(turned, where(row < 2, row * half, source), -2), any_(oblique)


@op
class SingularVectors(Composite):
    """The unitary Q that makes the rows of Q @ x orthogonal. Its second operand is Q, as a constant."""

    def define(self, x: Node, found: Node) -> Node:
        return found

    def backward(self, node: Node, gradient: Node) -> Gradients:
        x, rows = node.inputs[0], node.shape[-1]
        squares = reshape(SingularValues()(*node.inputs) ** 2, (*node.shape[:-1], 1))
        same = equal(counting((rows, rows), 0), counting((rows, rows), 1))
        mixing = where(same, 0, gradient @ _adjoint(node)) / where(same, 1, squares - matrix_transpose(squares))
        return [_adjoint(node) @ (mixing + _adjoint(mixing)) @ node @ x, None]


@op
class SingularValues(Composite):
    """In no order. It takes the operands of `SingularVectors`, whose derivative its own first one does not need."""

    def define(self, x: Node, found: Node) -> Node:
        return vector_norm(found @ x, -1, False, 2)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        vectors, shares = SingularVectors()(*node.inputs), gradient / where(equal(node, 0), 1, node)
        return [_adjoint(vectors) @ (reshape(shares, (*node.shape, 1)) * (vectors @ node.inputs[0])), None]


def singular_values(x: Node) -> Node:
    """In no order, and in at least 32 bits."""
    x = widened(matrix_transpose(x) if x.shape[-2] > x.shape[-1] else x)
    *batch, rows, columns = x.shape
    both = _beside_identity(x / safe_divisor(max_(abs(x), (-2, -1), True)))  # So that no square overflows.
    both = concatenate([both, full((*batch, rows % 2, rows + columns), 0, x.dtype)], len(batch))

    def step(carry: Sequence[Node], _: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        rotated, turned = _rotate(carry[1], columns)
        return [carry[0] | turned, rotated], []

    def sweep(going: Node, count: Node, before: Node) -> list[Node]:
        (turned, after), _ = scan(step, [scalar(False, bool_), before], [], before.shape[-2] - 1)
        return [turned & (count < _MOST_SWEEPS), count + 1, after]

    both = repeat(sweep, [scalar(True, bool_), scalar(1, int64), both])[2]
    found = along(along(both, len(batch), slice(rows)), len(batch) + 1, slice(columns, None))
    return SingularValues()(x, found / vector_norm(found, -1, True, 2))


def spectral_norm(x: Node, keepdims: bool, order: float | str) -> Node:
    """`matrix_norm` of the orders "nuc", 2 and -2."""
    values = singular_values(x)
    norm = sum_(values, -1) if order == "nuc" else (max_ if order == 2 else min_)(values, -1)
    return astype(reshape(norm, (*norm.shape, *(1, 1) * keepdims)), x.dtype if x.dtype.is_float else norm.dtype)
