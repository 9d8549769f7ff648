"""Scans, products and sorts. Each op takes a matrix and works along its rows."""

import math
from collections.abc import Callable, Sequence

from pentad import lang as pl
from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph.autodiff import gradients
from pentad.graph.complex import by_parts
from pentad.graph.elementwise import apply, astype, conj, equal, where
from pentad.graph.indexing import take_along_axis
from pentad.graph.node import Composite, Elementwise, Gradients, LibraryOp, Node, Result, op
from pentad.graph.promotion import Axes, resolve_axes, resolve_axis
from pentad.graph.reductions import Reduce, reduced_shape, sum_, summed_dtype, widened, without_axes
from pentad.graph.sources import scalar
from pentad.graph.views import Alias, along, broadcast_to, concatenate, full, move_axis, permute_dims, reshape, resized
from pentad.ir.builder import Value
from pentad.ir.math.floats import BIAS, FRACTION_BITS
from pentad.ir.types import DType, int32, int64, signed
from pentad.library import scan, sort
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

_BLOCK = 128  # So many factors within sqrt(2) of 1 neither overflow nor vanish in float32.


def _reversed(x: Node) -> Node:
    return along(x, 1, slice(None, None, -1))


def _shifted(x: Node, fill: int, places: int = 1) -> Node:
    """Each row moved towards its end."""
    return along(concatenate([full((x.shape[0], places), fill, x.dtype), x], 1), 1, slice(x.shape[1]))


def _sums_from_end(x: Node) -> Node:
    return _reversed(Scan("add")(_reversed(x)))


def _products_by_doubling(x: Node) -> Node:
    """Running products in plain multiplications, after Hillis and Steele: each round reaches twice as far back."""
    for level in range((x.shape[1] - 1).bit_length()):
        done, rest = along(x, 1, slice(1 << level)), along(x, 1, slice(1 << level, None))
        x = concatenate([done, rest * along(x, 1, slice(rest.shape[1]))], 1)
    return x


@op
class Scan(LibraryOp):
    combine: str  # add or mul.

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return scan.scan(target, inputs[0], self.combine, epilogue)

    def of_complex(self, z: Node) -> Node:
        return by_parts(self, z) if self.combine == "add" else _products_by_doubling(z)

    def flops(self, node: Node) -> int:
        return node.size * node.dtype.is_float

    def backward(self, node: Node, gradient: Node) -> Gradients:
        assert self.combine == "add"  # Floats are multiplied by `RunningProduct`.
        return [_sums_from_end(gradient)]


@op
class TimesPowerOfTwo(Elementwise):
    def infer(self, x: Node, exponent: Node) -> Result:
        return x.shape, x.dtype

    def emit(self, x: Value, exponent: Value) -> Value:
        """In three steps, which lead from any float to any other."""
        bias = BIAS[x.dtype]
        for _ in range(3):
            step = pl.maximum(pl.minimum(exponent, bias), 1 - bias)
            power = (step + bias).to(signed(x.dtype.itemsize)) << FRACTION_BITS[x.dtype]
            x, exponent = x * power.to(x.dtype, bitcast=True), exponent - step
        return x

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [self(gradient, node.inputs[1]), None]

    of_complex = by_parts


def _binary_sizes(x: Node) -> Node:
    """log2 |x|, or 0 where that is not finite."""
    return apply("log2", where((abs(x) > 0) & (abs(x) < math.inf), abs(x), 1))


@op
class RunningProduct(Composite):
    """A scan multiplies stretches from the middle of a row, which may overflow where no running product does.

    So the powers of two are taken out first, such that every running product of what is left lies near 1.
    """

    def define(self, x: Node) -> Node:
        wide = widened(x)
        totals = astype(Scan("add")(_binary_sizes(wide)), int64)
        balanced = TimesPowerOfTwo()(wide, _shifted(totals, 0) - totals)
        return astype(TimesPowerOfTwo()(Scan("mul")(balanced), totals), x.dtype)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [RunningProductGradient()(node.inputs[0], gradient)]


@op
class RunningProductGradient(Composite):
    def define(self, x: Node, gradient: Node) -> Node:
        # Dividing the products by an element fails at a zero. The first one gets the products without it.
        zeros = Scan("add")(astype(equal(x, 0), int32))
        is_first = equal(zeros, 1) & equal(x, 0)
        at_first = _sums_from_end(gradient * conj(RunningProduct()(where(is_first, 1, x))))
        before = _sums_from_end(gradient * conj(RunningProduct()(x))) / conj(where(equal(zeros, 0), x, 1))
        return where(equal(zeros, 0), before, where(is_first, at_first, 0))

    def backward(self, node: Node, gradient: Node) -> Gradients:
        # What follows a zero has no gradient, but that changes as the zero does, which the definition hides.
        x, seed = (Alias()(each) for each in node.inputs)
        return gradients(gradients(_products_by_doubling(x), seed, [x])[0], gradient, [x, seed])


@op
class Product(Composite):
    """Of each row of floats. It overflows only if its result does, in whatever order a kernel multiplies.

    For that, powers of two are taken out of each block of factors, and then out of the blocks' products.
    """

    def define(self, x: Node) -> Node:
        if x.dtype.is_complex:  # No kernel multiplies those.
            return along(RunningProduct()(x), 1, slice(-1, None))
        rest, total = widened(x), scalar(0, int64)
        while (length := rest.shape[1]) > 1:
            whole = length - length % (size := min(length, _BLOCK))
            blocks = reshape(along(rest, 1, slice(whole)), (x.shape[0], whole // size, size))
            exponents = astype(apply("round", _binary_sizes(blocks)), int32)
            products = Reduce("mul", (2,))(TimesPowerOfTwo()(blocks, -exponents))
            total = total + sum_(sum_(exponents, 2, dtype=int32), 1, True)
            rest = concatenate([reshape(products, blocks.shape[:2]), along(rest, 1, slice(whole, None))], 1)
        return astype(TimesPowerOfTwo()(rest, broadcast_to(total, rest.shape)), x.dtype)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        x = widened(node.inputs[0])
        before, after = (RunningProduct()(_shifted(y, 1)) for y in (x, _reversed(x)))
        return [astype(gradient * conj(before * _reversed(after)), node.dtype)]


@op
class ArgSort(LibraryOp):
    descending: bool
    kept: int
    takes_epilogue = False

    def infer(self, x: Node) -> Result:
        return (x.shape[0], self.kept), int64

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        return sort.argsort(target, inputs[0], self.descending, epilogue.outputs[0])


def _by_rows(x: Node, axis: int, of_matrix: Callable[[Node], Node]) -> Node:
    lines = move_axis(x, axis, x.ndim - 1)
    result = of_matrix(reshape(lines, (math.prod(lines.shape[:-1]), lines.shape[-1])))
    return move_axis(reshape(result, (*lines.shape[:-1], result.shape[1])), x.ndim - 1, axis)


def cumulative(x: Node, name: str, axis: int | None, dtype: DType | None, include_initial: bool) -> Node:
    if axis is None and x.ndim != 1:
        raise ShapeError(f"{name} needs an axis for a tensor of shape {x.shape}.")
    axis, adds = resolve_axis(name, axis or 0, x.shape), name == "cumulative_sum"
    if (dtype := dtype or summed_dtype(x.dtype)).kind == "bool":
        raise DTypeError(f"{name} cannot compute in bool.")
    multiply = RunningProduct() if dtype.part.is_float else Scan("mul")
    result = _by_rows(astype(x, dtype), axis, Scan("add") if adds else multiply)
    initial = full(resized(x.shape, axis, 1), int(not adds), dtype)
    return concatenate([initial, result], axis) if include_initial else result


def prod(x: Node, axis: Axes, keepdims: bool, dtype: DType | None) -> Node:
    axes, x = resolve_axes("prod", axis, x.shape), astype(x, dtype or summed_dtype(x.dtype))
    if x.dtype.kind == "bool":
        raise DTypeError("prod cannot multiply in bool. Use all.")
    rows = as_rows(x, axes)
    if rows.shape[1] > 1:
        rows = Product()(rows) if x.dtype.part.is_float else Reduce("mul", (1,))(rows)
    shape = reduced_shape(x.shape, axes)
    result = reshape(rows, shape) if rows.shape[1] else full(shape, 1, x.dtype)
    return result if keepdims else without_axes(result, axes)


def as_rows(x: Node, axes: Sequence[int]) -> Node:
    """A matrix whose rows run over `axes`."""
    others = [i for i in range(x.ndim) if i not in axes]
    rows, length = (math.prod(x.shape[i] for i in each) for each in (others, axes))
    return reshape(permute_dims(x, (*others, *axes)), (rows, length))


def argsort(x: Node, name: str, axis: int, descending: bool, kept: int | None = None) -> Node:
    """With `kept`, only so many of the first indices."""
    length = x.shape[axis := resolve_axis(name, axis, x.shape)]
    if kept is not None and not 0 <= kept <= length:
        raise ArgumentError(f"{name}: k is from 0 to the axis's length, {length}, not {kept}.")
    return _by_rows(x, axis, ArgSort(descending, length if kept is None else kept))


def sorted_(x: Node, axis: int, descending: bool) -> Node:
    return take_along_axis(x, argsort(x, "sort", axis, descending), axis, distinct=True)
