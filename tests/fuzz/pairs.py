"""Complex numbers as pairs of balls, and Fourier transforms as products with NumPy's matrices."""

import numpy as np

from fuzz import balls
from fuzz.balls import Ball


class Pair:
    """Both parts have one shape and dtype. In arithmetic with a ball or a number, it must stand on the left."""

    def __init__(self, real, imag):
        self.real, self.imag = balls.alike(real, imag)
        self.shape, self.ndim, self.size = self.real.shape, self.real.ndim, self.real.size

    def _like(self, x):
        if isinstance(x, Pair):
            return x
        real, imag = (x, 0) if isinstance(x, Ball) else (x.real, x.imag)
        return Pair(balls.cast(real, self.real.dtype), balls.cast(imag, self.real.dtype))

    def _product(self, other, times):
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Pair(times(a, c) - times(b, d), times(a, d) + times(b, c))

    def __add__(self, other):
        other = self._like(other)
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other):
        other = self._like(other)
        return Pair(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other):
        return self._product(self._like(other), balls.multiply)

    def __matmul__(self, other):
        return self._product(self._like(other), balls.matmul)

    def __getitem__(self, key):
        return Pair(self.real[key], self.imag[key])


def by_parts(function):
    """`function` of a ball, which now also takes a pair, or a list of pairs."""

    def apply(x, *given, **named):
        if not isinstance(x[0] if isinstance(x, list) else x, Pair):
            return function(x, *given, **named)
        parts = zip(*((z.real, z.imag) for z in x), strict=True) if isinstance(x, list) else (x.real, x.imag)
        return Pair(*(function(part, *given, **named) for part in parts))

    return apply


def transform(function):
    """A fast transform's error goes by all of a line, so each factor has a radius, even where it is 0 or 1."""

    def apply(x, n, axis, norm):
        parts = (x.real, x.imag) if isinstance(x, Pair) else (x,)
        dtype, identity = parts[0].dtype, np.eye(x.shape[axis])
        matrices = [function(unit * identity, n, 1, norm) for unit in (1, 1j)[: len(parts)]]
        radius = 16 * balls.epsilon(dtype) * abs(matrices[0]).max()
        lines = balls.rearranged(lambda *places: np.moveaxis(np.concat(places, axis), axis, -1), *parts)

        def product(matrix):
            return balls.rearranged(lambda places: np.moveaxis(places, -1, axis), lines @ Ball(matrix, radius, dtype))

        matrix = np.concat(matrices)
        return Pair(product(matrix.real), product(matrix.imag)) if np.iscomplexobj(matrix) else product(matrix)

    return apply


_times = Ball.__rmul__
Ball.__rmul__ = lambda x, a: Pair(x * a.real, x * a.imag) if isinstance(a, complex) else _times(x, a)
