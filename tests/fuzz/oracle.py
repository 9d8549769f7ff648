"""The functions of `pentad` and `nn.functional` that random graphs call, by their definitions, on balls."""

import builtins
import copy
import math
import types

import numpy as np

from fuzz import balls
from fuzz.balls import BFLOAT16, FLOAT64, INT64, Ball, broadcast_to, rearranged, reshape, smooth, where
from fuzz.pairs import Pair, by_parts, transform

__all__ = ["broadcast_to", "reshape", "where"]

astype, matmul, bfloat16 = balls.cast, balls.matmul, BFLOAT16


def __getattr__(dtype):
    if dtype.startswith("_"):
        raise AttributeError(dtype)
    return np.dtype(dtype)


def asarray(x):
    return copy.copy(x) if isinstance(x, Ball) else Ball(x, 0, x.dtype)


def arange(count):
    return Ball(np.arange(count), 0, INT64)


def full(shape, value, dtype):
    return broadcast_to(astype(value, dtype), shape)


def stop_gradient(x):
    return Ball(x.value, x.radius, x.dtype)


def _moving(function):
    return lambda x, *given, **named: rearranged(lambda places: function(places, *given, **named), x)


def _joining(function):
    return lambda arrays, axis: rearranged(lambda *places: function(places, axis), *balls.promoted(*arrays))


permute_dims, flip, roll, tile, tril, pad = map(_moving, (np.permute_dims, np.flip, np.roll, np.tile, np.tril, np.pad))
concat, stack = _joining(np.concat), _joining(np.stack)


def take_along_axis(x, indices, axis):
    return _moving(np.take_along_axis)(x, indices.certain(), axis)


# Elementwise


def _smooth(function, slope):
    return lambda x: smooth(function, slope, x)


_exp = _smooth(np.exp, lambda x, y: y)
expm1 = _smooth(np.expm1, lambda x, y: y + 1)
log = _smooth(np.log, lambda x, y: 1 / x)
log1p = _smooth(np.log1p, lambda x, y: 1 / (1 + x))
sqrt = _smooth(np.sqrt, lambda x, y: 0.5 / y)
sin = _smooth(np.sin, lambda x, y: cos(x))
cos = _smooth(np.cos, lambda x, y: -sin(x))
tanh = _smooth(np.tanh, lambda x, y: 1 - y * y)
atan = _smooth(np.atan, lambda x, y: 1 / (1 + x * x))
erf = _smooth(np.vectorize(math.erf, [float]), lambda x, y: exp(-x * x) * (2 / math.sqrt(math.pi)))


def sigmoid(x):
    """As in PyTorch, it is 0 once exp(-x) overflows, where the true value is subnormal."""
    lost = float(np.finfo(FLOAT64 if x.dtype == FLOAT64 else np.float32).smallest_normal)
    return smooth(lambda x: 1 / (1 + np.exp(-x)), lambda x, y: y * (1 - y), x, slack=lost)


def _stepped(function):
    return lambda x: balls.stepped(function, x)


floor, ceil, round, sign = map(_stepped, (np.floor, np.ceil, np.round, np.sign))


def square(x):
    return x * x


def relu(x):
    return where(x <= 0, 0, x)


def silu(x):
    return x * sigmoid(x)


def gelu(x):
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def clip(x, low, high):
    return where(x < low, low, where(x > high, high, x))


def _pairwise(reduction):
    return lambda a, b: reduction(stack(balls.alike(*balls.promoted(a, b)), 0), 0)


# Reductions


def _reduction(function):
    def reduce(x, axis=None, keepdims=False):
        axes = np.lib.array_utils.normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        result = function(x, axes)
        return result if keepdims else reshape(result, [n for i, n in enumerate(result.shape) if i not in axes])

    return reduce


@_reduction
def mean(x, axes):
    x = x if balls.is_float(x.dtype) else astype(x, FLOAT64)
    return balls.total(x, axes) / math.prod(x.shape[axis] for axis in axes)


sum = _reduction(balls.total)
max = _reduction(lambda x, axes: balls.extreme(x, axes, 1))
min = _reduction(lambda x, axes: balls.extreme(x, axes, -1))
var = _reduction(lambda x, axes: mean(square(x - mean(x, axes, True)), axes, True))
any = _reduction(lambda x, axes: balls.total(astype(x, balls.BOOL), axes) > 0)
maximum, minimum = _pairwise(max), _pairwise(min)
cumulative_sum, argsort = balls.running_total, balls.order


def sort(x, axis):
    return take_along_axis(x, argsort(x, axis), axis)


def argmax(x, axis):
    places = np.argmax(x.value, axis, keepdims=True)
    best = take_along_axis(x, Ball(places, 0, INT64), axis)
    if ((x < best).radius.sum(axis, keepdims=True) > (best.radius > 0)).any():  # The best is always its own rival.
        raise balls.Undecidable
    return Ball(places.squeeze(axis), 0, INT64)


# Complex numbers


def real(z):
    return z.real if isinstance(z, Pair) else z


def imag(z):
    return z.imag


def conj(z):
    return Pair(z.real, -z.imag)


def exp(x):
    return Pair(_exp(x.real) * cos(x.imag), _exp(x.real) * sin(x.imag)) if isinstance(x, Pair) else _exp(x)


_LINEAR = reshape, permute_dims, flip, roll, pad, concat, sum, cumulative_sum
reshape, permute_dims, flip, roll, pad, concat, sum, cumulative_sum = map(by_parts, _LINEAR)
_TRANSFORMS = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
fft = types.SimpleNamespace(**{name: transform(getattr(np.fft, name)) for name in _TRANSFORMS})


# Layers


def _shifted(x, axis):
    return x - stop_gradient(max(x, axis, True))


def softmax(x, axis):
    return (powers := exp(_shifted(x, axis))) / sum(powers, axis, True)


def log_softmax(x, axis):
    return (x := _shifted(x, axis)) - log(sum(exp(x), axis, True))


def layer_norm(x, shape, weight, bias, eps):
    return (x - mean(x, -1, True)) / sqrt(var(x, -1, True) + eps) * weight + bias


def rms_norm(x, shape, weight, eps):
    return x / sqrt(mean(x * x, -1, True) + eps) * weight


def linear(x, weight, bias):
    product = x @ weight.mT
    return balls.blurred(product, balls.epsilon(x.dtype) * abs(bias.value), lambda g: 0) + bias


def cross_entropy(x, labels, reduction):
    losses = -take_along_axis(log_softmax(x, 1), labels[:, None], 1)[:, 0]
    return mean(losses) if reduction == "mean" else losses


def einsum(subscripts, *operands):
    *inputs, kept = subscripts.replace("->", ",").split(",")
    letters = list(dict.fromkeys(kept + "".join(inputs)))

    def spread(x, own):
        ordered = permute_dims(x, [own.index(letter) for letter in letters if letter in own])
        return ordered[tuple(slice(None) if letter in own else None for letter in letters)]

    a, b = map(spread, operands, inputs)
    return astype(sum(a * b, tuple(range(len(kept), len(letters)))), a.dtype)


def scaled_dot_product_attention(q, k, v, is_causal):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    seen = asarray(np.tri(*scores.shape[-2:], 0 if is_causal else k.shape[-2], dtype=np.bool))
    powers = where(seen, exp(where(seen, _shifted(where(seen, scores, -1e4), -1), 0)), 0)
    return powers / sum(powers, -1, True) @ v


def _windows(x, size, stride, padding):
    """(images, channels, rows, columns, taps)"""

    def unfolded(places):
        padded = np.pad(places, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, size, (2, 3))[:, :, ::stride, ::stride]
        return windows.reshape(*windows.shape[:4], math.prod(size))

    return rearranged(unfolded, x)


def avg_pool2d(x, size, stride, padding):
    return mean(_windows(x, (size, size), stride, padding), -1)


def max_pool2d(x, size, stride):
    windows = _windows(x, (size, size), stride, 0)
    return take_along_axis(windows, argmax(windows, 4)[..., None], 4)[..., 0]  # The first of a tie has the gradient.


def conv2d(x, weight, stride, padding, groups):
    """Winograd's error goes by the largest input and weight, wherever they are, and its values need not be exact."""
    largest, terms = np.nanmax(abs(weight.value)), weight.size // builtins.min(weight.shape[:2])

    def transformed(y):
        return 16 * terms * balls.epsilon(x.dtype) * largest * np.nanmax(abs(y.value)) * (x.dtype.itemsize > 2)

    seen = {}
    windows = _windows(balls.blurred(x, 0, lambda g: seen["radius"]), weight.shape[2:], stride, padding)
    images, _, rows, columns, _ = windows.shape
    patches = reshape(permute_dims(windows, (0, 1, 4, 2, 3)), (images, groups, -1, rows * columns))
    result = reshape(reshape(weight, (groups, -1, patches.shape[2])) @ patches, (images, -1, rows, columns))
    return balls.blurred(result, transformed(x), lambda g: seen.update(radius=transformed(g)) or 0)


# Functions of functions


def _own(tree):
    return tuple(map(_own, tree)) if isinstance(tree, tuple) else copy.copy(tree)


def _tracked(x):
    return reshape(x, x.shape)


def jit(function):
    return lambda *operands: _own(function(*operands))


checkpoint = jit


def cond(predicate, then, otherwise, *operands):
    return _own((then if predicate else otherwise)(*operands))


def while_loop(test, body, carry):
    while test(carry := _own(carry)):
        carry = body(carry)
    return carry


def scan(body, carry, sequence, reverse, unroll):
    made, sequence = [None] * sequence.shape[0], _own(sequence)
    for i in range(len(made))[:: -1 if reverse else 1]:
        carry, made[i] = _own(body(_own(carry), sequence[i]))
    return carry, stack(made, 0)


def vmap(function, in_axes, out_axes):
    def mapped(*operands):
        pairs = list(zip(operands, in_axes, strict=True))
        (size,) = {x.shape[axis] for x, axis in pairs if axis is not None}
        slices = [[x if axis is None else x[(slice(None),) * axis + (i,)] for x, axis in pairs] for i in range(size)]
        return stack([function(*own) for own in slices], out_axes)

    return mapped


def value_and_grad(function, argnums):
    def differentiated(*operands):
        operands = list(map(_tracked, operands))
        loss = function(*_own(tuple(operands)))
        return _own(loss), balls.gradients(loss, astype(1, loss.dtype), operands)

    return differentiated


def jvp(function, primals, tangents):
    """The gradient is linear in the result's gradient, so differentiating it there transposes it."""
    (x,), (tangent,) = map(_tracked, primals), tangents
    result = function(_own(x))
    stand_in = Ball(np.zeros(result.shape), 0, result.dtype)
    (gradient,) = balls.gradients(result, stand_in, [x])
    return _own(result), balls.gradients(gradient, _own(tangent), [stand_in])[0]
