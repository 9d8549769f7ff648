"""Inverses and singular values, which negative powers and some norms of a matrix need.

Each is found by repeating one step on the matrix with an identity beside it. No gradient passes through the steps:
an op then ties their result to the matrix, with the derivative that theory gives.
"""

import math

from pentad.graph.arranging import eye
from pentad.graph.elementwise import apply, astype, conj, equal, sqrt, where
from pentad.graph.indexing import take, take_along_axis
from pentad.graph.node import Composite, Gradients, Node, op
from pentad.graph.norms import safe_divisor, vector_norm
from pentad.graph.reductions import any_, arg_extreme, max_, sum_, widened
from pentad.graph.sources import Operand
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
from pentad.ir.types import int64


def _adjoint(x: Node) -> Node:
    return conj(matrix_transpose(x))


def beside_identity(x: Node) -> Node:
    x, rows = stop_gradient(widened(x)), x.shape[-2]
    return concatenate([x, broadcast_to(eye(rows, rows, 0, x.dtype), (*x.shape[:-1], rows))], x.ndim - 1)


def eliminate(both: Node, k: Operand) -> Node:
    """A step of Gauss and Jordan's: the row with the largest element in column `k` becomes row `k`, and clears it."""
    k, row = reshape(astype(k, int64), (1,)), counting(both.shape, both.ndim - 2)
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


def inverse(x: Node, eliminated: Node) -> Node:
    return Inverse()(x, astype(along(eliminated, x.ndim - 1, slice(x.shape[-1], None)), x.dtype))


def before_rotations(x: Node) -> Node:
    """Scaled so that no square overflows, and with an even number of rows."""
    x = widened(x)
    both = beside_identity(x / safe_divisor(max_(abs(x), (-2, -1), True)))
    return concatenate([both, full((*x.shape[:-2], x.shape[-2] % 2, both.shape[-1]), 0, x.dtype)], x.ndim - 2)


def _halves(both: Node) -> tuple[Node, Node]:
    axis, half = both.ndim - 2, both.shape[-2] // 2
    return along(both, axis, slice(half)), along(both, axis, slice(half, None))


def _angles(both: Node, columns: int) -> tuple[Node, Node, Node]:
    """For each pair of rows: the difference of their squared lengths, their inner product, and whether that counts."""
    top, bottom = _halves(along(both, both.ndim - 1, slice(columns)))
    (a, b), inner = (sum_(abs(x) ** 2, -1, True) for x in (top, bottom)), sum_(top * conj(bottom), -1, True)
    noise = math.sqrt(columns) * 2.0 ** -FRACTION_BITS[a.dtype] * sqrt(a) * sqrt(b)
    return b - a, inner, abs(inner) > noise + 2.0 ** (-BIAS[a.dtype] // 2)


def is_oblique(both: Node, columns: int) -> Node:
    """Whether `rotate` will turn any rows."""
    return any_(_angles(both, columns)[2])


def rotate(both: Node, columns: int) -> Node:
    """A step of Jacobi's: turns each row of the top half and its partner below until they are orthogonal.

    Then all rows but the first move on in a circle. After one step fewer than there are rows, each has met every
    other, and is back in its place.
    """
    (top, bottom), (gap, inner, oblique) = _halves(both), _angles(both, columns)
    ratio = gap / (2 * abs(inner))
    tangent = where(oblique, apply("copysign", 1, ratio) / (abs(ratio) + apply("hypot", 1, ratio)), 0)
    cosine, bottom = 1 / apply("hypot", 1, tangent), bottom * where(oblique, apply("sign", inner), 1)
    turned = concatenate([cosine * (top - tangent * bottom), cosine * (bottom + tangent * top)], both.ndim - 2)
    row, half = counting(both.shape[-2:-1], 0), top.shape[-2]
    source = where(row < half, row - 1, where(row < 2 * half - 1, row + 1, half - 1))
    return take(turned, where(row < 2, row * half, source), -2)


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


def singular_values(x: Node, rotated: Node) -> Node:
    found = along(along(rotated, x.ndim - 2, slice(x.shape[-2])), x.ndim - 1, slice(x.shape[-1], None))
    return SingularValues()(widened(x), found / vector_norm(found, -1, True, 2))
