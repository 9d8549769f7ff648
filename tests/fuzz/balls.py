"""Ball arithmetic in float64 NumPy: each element is a value, and a radius within which a right answer must lie.

An op widens the radius by what its operands' radii can do to it, and by the worst rounding that its dtype allows, in
any order of summation. Where no rounding can happen the radius stays 0, so long sums of short numbers are checked to
the last bit. A bool's radius is 1 where it could go either way. Derivatives are written in these ops, so they get
radii too, and nest. Nothing here uses Pentad.
"""

import copy
import functools
import itertools
import math
import operator

import ml_dtypes
import numpy as np

BOOL, INT64, FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "int64", "float16", "float32", "float64"))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_LARGEST = 3e4  # Nothing overflows, even in float16.
_ages = itertools.count()


class Undecidable(ArithmeticError):
    """Right implementations could disagree by more than a radius can say, as on an index or an overflow."""


def is_float(dtype):
    return dtype.kind not in "biu"


class Ball:
    """`links` pairs each operand with the function from this result's gradient to that operand's."""

    def __init__(self, value, radius, dtype, *links):
        self.dtype, self.value = dtype, np.asarray(value, FLOAT64 if is_float(dtype) else dtype)
        self.shape, self.ndim, self.size = self.value.shape, self.value.ndim, self.value.size
        self.radius = np.broadcast_to(np.asarray(radius, FLOAT64), self.shape)
        if is_float(dtype):
            missing = ~np.isfinite(self.value)  # Only inputs bring NaN and infinities, so they are certain.
            self.radius = np.where(missing, 0, self.radius)
            if not ((abs(self.value) + self.radius < (_LARGEST if dtype == FLOAT16 else 1e12)) | missing).all():
                raise Undecidable
        self.node = next(_ages), [(x.node, back) for x, back in links if is_float(x.dtype) and is_float(dtype)]

    def certain(self):
        if self.radius.any():
            raise Undecidable
        return self.value

    def __bool__(self):
        return bool(self.certain())

    def __getitem__(self, key):
        return rearranged(lambda x: x[_plain(key)], self)

    def __setitem__(self, key, value):
        def assigned(old, new):
            old[_plain(key)] = new
            return old

        vars(self).update(vars(rearranged(assigned, self, cast(value, self.dtype))))

    @property
    def mT(self):
        return rearranged(lambda x: x.mT, self)


def _plain(key):
    return tuple(map(_plain, key)) if isinstance(key, tuple) else key.certain() if isinstance(key, Ball) else key


# Rounding


def epsilon(dtype):
    """Twice the worst relative error of a rounding, which covers truncation, and this oracle's own float64."""
    return float(ml_dtypes.finfo(dtype).eps)


def _rounded(value, radius, dtype, ulps=1):
    info = ml_dtypes.finfo(dtype)
    tiny = float(info.smallest_normal if dtype == BFLOAT16 else info.smallest_subnormal)
    return radius + ulps * (epsilon(dtype) * (abs(value) + radius) + tiny)


def _rounded_once(value, radius, dtype):
    fits = np.asarray(value).astype(FLOAT32 if dtype == FLOAT64 else dtype).astype(FLOAT64) == value
    return np.where(fits & (radius == 0), 0, _rounded(value, radius, dtype))


def _grid(x):
    """A power of two of which each element is a whole multiple, or 0."""
    if x.radius.any():
        return 0
    return next((step for step in (1, 2**-2, 2**-4, 2**-8) if (np.rint(x.value / step) * step == x.value).all()), 0)


def _summed(magnitude, radius, count, grid, dtype):
    """The radius of `count` terms added in `dtype`. `magnitude` sums their sizes, and `radius` their radii."""
    exact = magnitude <= grid / max(epsilon(dtype), epsilon(FLOAT32))
    return np.where(exact & (radius == 0), 0, radius + _rounded(magnitude + radius, 0, dtype, count))


def _accumulator(dtype):
    return FLOAT32 if dtype.itemsize < 4 else dtype


# Dtypes


def _promote(a, b):
    if a == b or BFLOAT16 not in (a, b):
        return np.promote_types(a, b)
    other = b if a == BFLOAT16 else a
    return BFLOAT16 if other.itemsize == 1 else np.promote_types(FLOAT32, other)


def promoted(*operands):
    dtype = functools.reduce(_promote, [x.dtype for x in operands if isinstance(x, Ball)])
    if any(isinstance(x, float) for x in operands) and not is_float(dtype):
        dtype = FLOAT32
    elif any(isinstance(x, int) for x in operands) and dtype == BOOL:
        dtype = INT64
    return [cast(x, dtype) for x in operands]


def cast(x, dtype):
    if not isinstance(x, Ball):
        return Ball(x, _rounded_once(float(x), 0, dtype) if is_float(dtype) else 0, dtype)
    old = x.dtype
    if old == dtype:
        return copy.copy(x)
    if dtype == BOOL:
        return compared(operator.ne, x, 0)
    if is_float(dtype):
        value = x.value.astype(FLOAT64)
        return Ball(value, _rounded_once(value, x.radius, dtype), dtype, (x, lambda g: cast(g, old)))
    if not is_float(old):
        return Ball(x.certain().astype(dtype), 0, dtype)
    whole = stepped(np.trunc, x).certain()
    if not ((np.iinfo(dtype).min <= whole) & (whole <= np.iinfo(dtype).max)).all():
        raise Undecidable
    return Ball(whole, 0, dtype)


# Moving elements


def rearranged(function, *operands):
    """Any NumPy function that only moves elements, or fills in zeros. It is run on their places, counted from 1."""
    ends = np.cumsum([1, *(x.size for x in operands)])
    spans = [(np.arange(end, end + x.size).reshape(x.shape), end) for x, end in zip(operands, ends, strict=False)]
    places, dtype = np.asarray(function(*(span for span, _ in spans))), operands[0].dtype

    def moved(arrays):
        return np.concatenate([np.zeros(1, arrays[0].dtype), *(array.ravel() for array in arrays)])[places]

    def back(shape, start):
        size = math.prod(shape)
        return lambda g: _scattered(
            g, np.where((start <= places) & (places < start + size), places - start + 1, 0), shape
        )

    links = [(x, back(x.shape, start)) for x, (_, start) in zip(operands, spans, strict=True)]
    return Ball(moved([x.value for x in operands]), moved([x.radius for x in operands]), dtype, *links)


def _scattered(x, places, shape):
    """Adds each element at its place, counted from 1."""

    def added(terms):
        return np.bincount(places.ravel(), terms.ravel(), math.prod(shape) + 1)[1:].reshape(shape)

    count = added(np.ones(x.shape))
    radius = _summed(added(abs(x.value)), added(x.radius), np.maximum(count - 1, 0), _grid(x), x.dtype)
    link = x, lambda g: rearranged(lambda own: np.append(0, own)[places], g)
    return Ball(added(x.value), radius, x.dtype, link)


def reshape(x, shape):
    old = x.shape
    return Ball(x.value.reshape(shape), x.radius.reshape(shape), x.dtype, (x, lambda g: reshape(g, old)))


def broadcast_to(x, shape):
    old = x.shape
    return Ball(np.broadcast_to(x.value, shape), x.radius, x.dtype, (x, lambda g: _unbroadcast(g, old)))


def _unbroadcast(g, shape):
    padded = (1,) * (g.ndim - len(shape)) + shape
    axes = tuple(axis for axis in range(g.ndim) if padded[axis] != g.shape[axis])
    return reshape(total(g, axes) if axes else g, shape)


def _affordable(shape):
    if math.prod(shape) > 1 << 22:
        raise ValueError
    return shape


def alike(*operands):
    shape = _affordable(np.broadcast_shapes(*(x.shape for x in operands)))
    return [x if x.shape == shape else broadcast_to(x, shape) for x in operands]


# Elementwise


def _arithmetic(function, spread, slopes):
    def apply(a, b):
        a, b = alike(*promoted(a, b))
        if not is_float(a.dtype):
            return Ball(function(a.certain(), b.certain()), 0, a.dtype)
        value = function(a.value, b.value)
        radius = _rounded_once(value, spread(a, b), a.dtype)
        return Ball(value, radius, a.dtype, *zip((a, b), slopes(a, b), strict=True))

    return apply


def _product_spread(a, b, times=operator.mul):
    for x, other in ((a, b), (b, a)):  # An infinity's product has the other factor's sign, or is NaN if that is 0.
        if np.isinf(x.value).any() and ((abs(other.value) <= other.radius) & (other.radius > 0)).any():
            raise Undecidable
    return times(abs(a.value), b.radius) + times(a.radius, abs(b.value) + b.radius)


add = _arithmetic(np.add, lambda a, b: a.radius + b.radius, lambda a, b: (lambda g: g, lambda g: g))
subtract = _arithmetic(np.subtract, lambda a, b: a.radius + b.radius, lambda a, b: (lambda g: g, operator.neg))
multiply = _arithmetic(np.multiply, _product_spread, lambda a, b: (lambda g: g * b, lambda g: g * a))


def divide(a, b):
    a, b = (x if is_float(x.dtype) else cast(x, FLOAT64) for x in promoted(a, b))
    if (abs(b.value) <= b.radius).any():
        raise Undecidable
    return a * smooth(np.reciprocal, lambda x, y: -y * y, b, ulps=1)


def _of_integers(function):
    def apply(*operands):
        operands = promoted(*operands)
        if operands[0].dtype.kind not in ("biu" if "bitwise" in function.__name__ else "iu"):
            raise ValueError
        return Ball(function(*(x.certain() for x in operands)), 0, operands[0].dtype)

    return apply


def _reach(function, x):
    """The values of a monotonic function, and how far the radius can move them."""
    value, low, high = (function(x.value + side * x.radius) for side in (0, -1, 1))
    if (np.isnan(low + high) & ~np.isnan(x.value)).any():
        raise Undecidable
    return value, np.maximum(abs(low - value), abs(high - value))


def smooth(function, slope, x, ulps=4, slack=0):
    """A monotonic function, sin or cos. `slope` takes the argument and the result."""
    x = copy.copy(x)
    value, spread = (function(x.value), x.radius) if function in (np.sin, np.cos) else _reach(function, x)
    if (np.isinf(value) & np.isfinite(x.value)).any():
        raise Undecidable
    result = Ball(value, _rounded(value, spread + slack, x.dtype, ulps), x.dtype, (x, lambda g: g * slope(x, result)))
    return copy.copy(result)


def stepped(function, x):
    return Ball(*_reach(function, x), x.dtype) if is_float(x.dtype) else Ball(function(x.certain()), 0, x.dtype)


def compared(function, a, b):
    a, b = promoted(a, b)
    doubt = a.radius + b.radius
    return Ball(function(a.value, b.value), (doubt > 0) & (abs(1.0 * a.value - b.value) <= doubt), BOOL)


def where(condition, a, b):
    condition, a, b = alike(cast(condition, BOOL), *promoted(a, b))
    doubt, radius = condition.radius > 0, np.where(condition.value, a.radius, b.radius)
    if doubt.any():
        if not is_float(a.dtype) or not np.isfinite(a.value + b.value)[doubt].all():
            raise Undecidable
        radius = np.where(doubt, abs(a.value - b.value) + a.radius + b.radius, radius)
    links = (a, lambda g: where(condition, g, 0)), (b, lambda g: where(condition, 0, g))
    return Ball(np.where(condition.value, a.value, b.value), radius, a.dtype, *links)


# Sums and orders. Reductions keep their axes.


def _added(x, function, count, back):
    if not is_float(x.dtype):
        value = function(x.certain())
        return Ball(value, 0, value.dtype)
    wide = _accumulator(x.dtype)
    value, radius = function(x.value), _summed(function(abs(x.value)), function(x.radius), count, _grid(x), wide)
    return Ball(value, _rounded_once(value, radius, x.dtype), x.dtype, (x, back))


def total(x, axes):
    shape, count = x.shape, math.prod(x.shape[axis] for axis in axes)
    return _added(x, lambda terms: np.sum(terms, axes, keepdims=True), count, lambda g: broadcast_to(g, shape))


def running_total(x, axis):
    def flipped(y):
        return rearranged(lambda places: np.flip(places, axis), y)

    return _added(
        x, lambda terms: np.cumsum(terms, axis), x.shape[axis], lambda g: flipped(running_total(flipped(g), axis))
    )


def matmul(a, b):
    a, b = promoted(a, b)
    if a.dtype == BOOL or 0 in (a.ndim, b.ndim):
        raise ValueError
    if a.ndim == 1 or b.ndim == 1:
        return matmul(a[None], b)[..., 0, :] if b.ndim > 1 else matmul(a, b[:, None])[..., 0]
    _affordable((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))
    if not is_float(a.dtype):
        return Ball(a.certain() @ b.certain(), 0, a.dtype)
    value, spread, grid = a.value @ b.value, _product_spread(a, b, operator.matmul), _grid(a) * _grid(b)
    radius = _summed(abs(a.value) @ abs(b.value), spread, a.shape[-1] + 2, grid, _accumulator(a.dtype))
    links = (a, lambda g: _unbroadcast(g @ b.mT, a.shape)), (b, lambda g: _unbroadcast(a.mT @ g, b.shape))
    return Ball(value, _rounded_once(value, radius, a.dtype), a.dtype, *links)


def extreme(x, axes, sign):
    """The maximum, or with a sign of -1 the minimum. Ties share the gradient."""
    value = (np.max if sign > 0 else np.min)(x.value, axes, keepdims=True)
    if not is_float(x.dtype):
        return Ball(value, 0 * np.sum(x.certain()), x.dtype)
    rivals = sign * x.value + x.radius >= np.max(sign * x.value - x.radius, axes, keepdims=True)
    radius, winners = np.max(x.radius * rivals, axes, keepdims=True), x.value == value
    doubt = rivals & (radius > 0) & (rivals.sum(axes, keepdims=True) > 1)
    share = winners / np.maximum(winners.sum(axes, keepdims=True), 1)
    share = Ball(share, np.where(doubt, 1, _rounded_once(share, 0, x.dtype)), x.dtype)
    return Ball(value, radius, x.dtype, (x, lambda g: g * share))


def order(x, axis):
    """Of a stable sort."""
    places = np.argsort(x.value, axis, stable=True)
    ordered = rearranged(lambda own: np.moveaxis(np.take_along_axis(own, places, axis), axis, 0), x)
    compared(operator.lt, ordered[:-1], ordered[1:]).certain()
    return Ball(places, 0, INT64)


def blurred(x, forward, backward):
    """`x` with more radius. `backward` gives, from a gradient, how much more that gets."""
    return Ball(x.value, x.radius + forward, x.dtype, (x, lambda g: blurred(g, backward(g), lambda _: forward)))


# Derivatives


def gradients(result, gradient, operands):
    nodes, waiting, wanted = {}, [result.node], {x.node[0] for x in operands}
    while waiting:
        age, links = waiting.pop()
        if age not in nodes and age >= min(wanted):
            nodes[age] = links
            waiting += [node for node, _ in links]
    needed = set(wanted)
    for age in sorted(nodes):
        needed.update([age] * any(node[0] in needed for node, _ in nodes[age]))
    shares, found = {result.node[0]: [gradient]}, {}
    for age in sorted(needed & nodes.keys(), reverse=True):
        found[age] = _gathered(shares.pop(age))
        for (parent, _), back in nodes[age] if age not in wanted else ():
            if parent in needed:
                shares.setdefault(parent, []).append(back(found[age]))
    return [copy.copy(found.get(x.node[0], Ball(np.zeros(x.shape), 0, x.dtype))) for x in operands]


def _gathered(terms):
    """Their sum, in any order."""
    if len(terms) == 1:
        return terms[0]
    magnitude, spread, dtype = sum(abs(x.value) for x in terms), sum(x.radius for x in terms), terms[0].dtype
    radius = _summed(magnitude, spread, len(terms), min(map(_grid, terms)), dtype)
    return Ball(sum(x.value for x in terms), radius, dtype, *((x, lambda g: g) for x in terms))


def _assigning(function):
    def assign(self, other):
        if (new := function(self, other)).shape != self.shape or new.dtype != self.dtype:
            raise ValueError
        vars(self).update(vars(new))
        return self

    return assign


_INTEGRAL = {"floordiv": np.floor_divide, "mod": np.remainder, "lshift": np.left_shift, "rshift": np.right_shift}
_INTEGRAL |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_OPERATORS = {"add": add, "sub": subtract, "mul": multiply, "truediv": divide, "matmul": matmul}
for _name, _function in (_OPERATORS | {name: _of_integers(f) for name, f in _INTEGRAL.items()}).items():
    setattr(Ball, f"__{_name}__", _function)
    setattr(Ball, f"__r{_name}__", lambda a, b, function=_function: function(b, a))
    setattr(Ball, f"__i{_name}__", _assigning(_function))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(
        Ball, f"__{_name}__", functools.partialmethod(lambda a, name, b: compared(getattr(operator, name), a, b), _name)
    )
Ball.__pow__ = lambda x, exponent: functools.reduce(multiply, [x] * exponent)
Ball.__neg__ = lambda x: subtract(cast(0, x.dtype), x)
Ball.__abs__ = lambda x: x * (x if x.dtype == BOOL else stepped(np.sign, x))
