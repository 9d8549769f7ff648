"""Random programs of views, broadcasts, reductions, products and assignments, with their values in float64.

A step is a pair of functions, for Pentad and for PyTorch, and the places of its operands in a list of values.
Whatever PyTorch indexes differently is done there through NumPy's indices of the flattened tensor.
"""

import math
import operator

import numpy as np
import torch

import pentad as pt
from pentad.nn import functional

_SIZES = (1, 2, 3, 3, 4, 4, 5, 7)
_RARE_SIZES = (0, 37, 130, 4100)
_MOST_ELEMENTS = 200_000


def _places(shape, key):
    return torch.tensor(np.array(np.arange(math.prod(shape)).reshape(shape)[key]))


def _assigned(x, key, value):
    places = _places(x.shape, key)
    source = np.arange(x.numel())
    source[places.numpy().ravel()] = x.numel() + np.arange(places.numel())
    return torch.cat([x.reshape(-1), value.expand(places.shape).reshape(-1)])[source].reshape(x.shape)


def _set(x, key, value):
    x[key] = value
    return x


class Graph:
    """`run` gives the outputs, and assigns to some inputs. `expected` gives the outputs and the inputs' new values."""

    def __init__(self, seed, length=10):
        self._rng = rng = np.random.default_rng(seed)
        self._sizes = [*map(self._pick, [_SIZES] * 2), self._pick(_RARE_SIZES if rng.random() < 0.2 else _SIZES)]
        self.arrays, self._layouts, self._values, self.steps = [], [], [], []
        shape = tuple(map(int, rng.permutation(self._sizes)[: rng.integers(1, 4)]))
        for form in (shape, shape, tuple(self._pick([n, 1]) for n in shape[rng.integers(len(shape)) :])):
            self.arrays.append(rng.standard_normal(form))
            self._layouts.append(self._pick(["dense", "dense", "transposed", "stepped"]))
            self._values.append(torch.tensor(self.arrays[-1]))
        while len(self.steps) < length:
            self._try_step()
        count = len(self._values)
        self._outputs = sorted({count - 1, *map(int, rng.integers(0, count, rng.integers(1, 5)))})

    def _pick(self, choices):
        return choices[self._rng.integers(len(choices))]

    def _operand(self):
        count = len(self._values)
        return max(count - int(self._rng.geometric(0.5)), 0) if self._rng.random() < 0.6 else self._pick(range(count))

    def _try_step(self):
        i, j = self._operand(), self._operand()
        kinds = [self._map, self._pair, self._pair, self._pair, self._reduce, self._reduce, self._view, self._view]
        kind = self._pick([*kinds, self._product, self._assign, self._assign, self._join])
        try:
            ours, theirs, in_place = kind(self._values[i], self._values[j])
            value = theirs(self._values[i], self._values[j])
        except (RuntimeError, IndexError, ValueError):  # The shapes do not fit.
            return
        if value.numel() > _MOST_ELEMENTS or value.ndim > 4 or not (value.abs() < 1e4).all():
            return
        if not in_place:
            self._values.append(value)
        elif value.shape == self._values[i].shape:
            self._values[i] = value
        else:
            return
        self.steps.append((ours, theirs, i, j, in_place))

    def _map(self, x, y):
        name = self._pick(["tanh", "sin", "scale", "softmax"])
        if name == "scale":
            return (lambda x, y: x * 0.5 + 1), (lambda x, y: x * 0.5 + 1), False
        if name == "softmax":
            axis = self._pick([-1, self._pick(range(x.ndim))])
            return (lambda x, y: functional.softmax(x, axis)), (lambda x, y: x.softmax(axis)), False
        return (lambda x, y: getattr(pt, name)(x)), (lambda x, y: getattr(torch, name)(x)), False

    def _pair(self, x, y):
        if math.prod(np.broadcast_shapes(x.shape, y.shape)) > _MOST_ELEMENTS:
            raise ValueError
        name = self._pick(["add", "sub", "mul", "iadd", "imul", "where"])
        if name == "where":
            return (lambda x, y: pt.where(x > 0.123, x, y)), (lambda x, y: torch.where(x > 0.123, x, y)), False
        return getattr(operator, name), getattr(operator, name.removeprefix("i")), name.startswith("i")

    def _reduce(self, x, y):
        ours, theirs = self._pick(
            [(pt.sum, torch.sum), (pt.sum, torch.sum), (pt.mean, torch.mean), (pt.max, torch.amax)]
        )
        axes = tuple({self._pick([x.ndim - 1, self._pick(range(x.ndim))]) for _ in range(self._pick([1, 1, 2]))})
        keep = self._rng.random() < 0.75
        return (lambda x, y: ours(x, axis=axes, keepdims=keep)), (lambda x, y: theirs(x, axes, keep)), False

    def _key(self, shape):
        key = []
        for size in shape:
            choices = [slice(None), slice(None), slice(None, None, -1), slice(1, None), slice(None, -1)]
            key.append(self._pick([*choices, slice(None, None, 2), slice(0, 1), self._pick([0, -1, size // 2])]))
        if shape and self._rng.random() < 0.3:
            axis = self._pick(range(len(shape)))
            key[axis] = self._rng.integers(-shape[axis], shape[axis], self._pick(self._sizes))
        return tuple(key)

    def _view(self, x, y):
        name = self._pick(["index", "index", "permute", "reshape", "broadcast"])
        if name == "index":
            key = self._key(x.shape)
            return (lambda x, y: x[key]), (lambda x, y: x.reshape(-1)[_places(x.shape, key)]), False
        if name == "permute":
            order = tuple(map(int, self._rng.permutation(x.ndim)))
            return (lambda x, y: pt.permute_dims(x, order)), (lambda x, y: x.permute(order)), False
        if name == "reshape":
            shape = tuple(self._pick([(-1,), x.shape[::-1], (*x.shape, 1), (*x.shape[:1], -1), y.shape]))
            return (lambda x, y: pt.reshape(x, shape)), (lambda x, y: x.reshape(shape)), False
        shape = tuple(self._pick(self._sizes) if n == 1 else n for n in (1, *x.shape)[self._pick([0, 1]) :])
        return (lambda x, y: pt.broadcast_to(x, shape)), (lambda x, y: x.expand(shape)), False

    def _product(self, x, y):
        if max(x.numel(), 1) * max(y.numel(), 1) > 20 * _MOST_ELEMENTS:
            raise ValueError
        product = self._pick([operator.matmul, lambda x, y: x @ y.mT, lambda x, y: x.mT @ y])
        if min(x.ndim, y.ndim) < 2:
            product = operator.matmul
        return product, product, False

    def _assign(self, x, y):
        key, other = self._key(x.shape), self._pick([..., self._key(y.shape)])

        def theirs(x, y):
            return _assigned(x, key, y.reshape(-1)[_places(y.shape, other)])

        if self._rng.random() < 0.2:
            return (lambda x, y: _set(x, ..., y)), (lambda x, y: _assigned(x, ..., y)), True
        return (lambda x, y: _set(x, key, y[other])), theirs, True

    def _join(self, x, y):
        axis = self._pick(range(x.ndim))
        np.concatenate([x, y], axis)
        return (lambda x, y: pt.concat([x, y], axis=axis)), (lambda x, y: torch.cat([x, y], axis)), False

    def tensors(self):
        """New tensors for the inputs, some of which are views."""
        made = []
        for array, layout in zip(self.arrays, self._layouts, strict=True):
            if layout == "transposed":
                made.append(pt.permute_dims(pt.asarray(array.T), range(array.ndim)[::-1]))
            else:
                made.append(
                    pt.asarray(np.repeat(array[::-1], 2, 0))[::-2] if layout == "stepped" else pt.asarray(array)
                )
        return made

    def _interpret(self, side, inputs):
        values = list(inputs)
        for *functions, i, j, in_place in self.steps:
            value = functions[side](values[i], values[j])
            if in_place:
                values[i] = value
            else:
                values.append(value)
        return [values[i] for i in self._outputs], values[: len(inputs)]

    def run(self, *tensors):
        return self._interpret(0, tensors)[0]

    def loss(self, *tensors):
        return sum(pt.sum(pt.sin(x)) for x in self.run(*tensors))

    def expected(self):
        """The outputs, the inputs' new values, and the gradients of `loss`."""
        inputs = [torch.tensor(array, requires_grad=True) for array in self.arrays]
        outputs, state = self._interpret(1, inputs)
        loss = sum(x.sin().sum() for x in outputs)
        gradients = torch.autograd.grad(loss, inputs, materialize_grads=True)
        return [[x.detach().numpy() for x in group] for group in (outputs, state, gradients)]

    def check(self, wrap, differentiate):
        """Compares the program, or its gradient, under `wrap` with PyTorch's."""
        outputs, state, gradients = self.expected()
        tensors = self.tensors()
        found = wrap(pt.grad(self.loss, (0, 1, 2)) if differentiate else self.run)(*tensors)
        for x, y in zip([*found, *tensors], [*(gradients if differentiate else outputs), *state], strict=True):
            np.testing.assert_allclose(x.numpy(), y, rtol=1e-7, atol=1e-7, strict=True)
