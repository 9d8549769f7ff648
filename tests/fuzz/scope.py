"""The variables of a random program, with their values on the oracle, where each new statement is tried."""

import copy
import itertools
import math
import re

import numpy as np

from fuzz.balls import Ball, Undecidable, is_float

FLOATS = ("float32",) * 4 + ("float64", "float64", "float16", "bfloat16")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "int32", "uint32", "int64", "int64", "uint64")
MOST_ELEMENTS = 250_000


class Name(str):
    """A variable, with the value that it has on the oracle."""

    def __new__(cls, name, ball):
        self = super().__new__(cls, name)
        self.shape, self.ndim, self.dtype, self.size = ball.shape, ball.ndim, ball.dtype, ball.size
        return self


class Scope:
    """One function as it is being written. It may read all of `names`, and assign those in `writable`."""

    def __init__(self, graph, parent, scope, names, writable):
        self.graph, self.parent, self.scope, self.names, self.writable = graph, parent, scope, names, writable
        self.depth, self.lines, self.locals = parent.depth + 1 if parent else 0, [], set()
        self.pick, self.chance = graph.random.choice, lambda p: graph.random.random() < p

    def fresh(self, prefix="v"):
        return f"{prefix}{next(self.graph.counter)}"

    def value(self, text):
        with np.errstate(all="ignore"):
            return eval(text, self.scope)

    def input(self, shape, dtype=None):
        """A new argument of the program, which may be a view."""
        shape, graph = list(shape), self.graph
        while math.prod(shape) > MOST_ELEMENTS:
            if self.names:
                raise ValueError
            shape.pop()
        layout, form = self.pick(["dense"] * 4 + ["transposed", "transposed", "stepped", "offset"]), "{}"
        if layout == "transposed":
            shape, form = shape[::-1], f"pt.permute_dims({{}}, {tuple(range(len(shape)))[::-1]})"
        elif layout == "stepped" and shape:
            shape, form = [2 * shape[0], *shape[1:]], "{}[::-2]"
        elif layout == "offset" and shape:
            shape, form = [*shape[:-1], shape[-1] + 1], "{}[..., 1:]"
        dtype = str(dtype or (graph.dtype if self.chance(0.85) else self.pick([*FLOATS, *INTEGERS, "bool"])))
        array = f"pt.asarray(numbers({graph.random.randrange(1000)}, {tuple(shape)}, {dtype!r}, {graph.kind!r}))"
        return self.argument(form.format(array))

    def argument(self, text):
        name, body = self.fresh("x"), self
        ball = self.graph.given[name] = eval(text, self.graph.given)
        self.graph.inputs[name] = text
        while body:
            body.scope[name] = copy.copy(ball)
            body.names.insert(0, Name(name, ball))
            if not body.parent:
                body.writable.add(name)
                body.locals.add(name)
            body = body.parent
        return Name(name, ball)

    def operand(self, suits=lambda x: True):
        """Mostly a recent variable, so that chains form."""
        if not (names := list(filter(suits, self.names))):
            raise ValueError
        return self.pick([names[-1], names[-1], self.pick(names[-2:]), self.pick(names)])

    def floating(self, least_rank=0):
        return self.operand(lambda x: is_float(x.dtype) and x.ndim >= least_rank)

    def partner(self, shape):
        """A variable that broadcasts with `shape`."""

        def suits(x):
            pairs = list(itertools.zip_longest(x.shape[::-1], shape[::-1], fillvalue=1))
            return all(a == b or 1 in (a, b) for a, b in pairs) and math.prod(map(max, pairs)) <= MOST_ELEMENTS

        if self.chance(0.3):
            return self.input([self.pick([n, n, n, 1]) for n in shape[self.pick([0, self.pick(range(5))]) :]])
        return self.pick(list(filter(suits, self.names)) or [self.input(shape)])

    def number(self, x):
        whole = [0, 1, 2, 3] + [-1] * (x.dtype.kind != "u")
        return self.pick([*whole, 0.5, -0.0, 0.1, 1.5] if is_float(x.dtype) or self.chance(0.1) else whole)

    def axis(self, x):
        if not x.ndim:
            raise ValueError
        return self.pick([x.ndim - 1, self.pick(range(x.ndim))])

    def size(self):
        return self.pick(self.graph.sizes)

    def attempt(self, text):
        """An expression gets a name."""
        if not re.search(r"^[^(]* = |^\w+(\[.*\])? [-+*]?= ", text, re.M):
            text = f"{self.fresh()} = {text}"
        scope = {name: copy.copy(x) if isinstance(x, Ball) else x for name, x in self.scope.items()}
        with np.errstate(all="ignore"):
            exec(text, scope)
        made = {name: x for name, x in scope.items() if name not in self.scope and name[0] == "v"}
        for x in made.values():
            vague = x.radius > 0.1 * abs(1.0 * x.value) + 0.02
            if x.size > MOST_ELEMENTS or x.ndim > 5 or vague.sum() > x.size // 4:
                raise Undecidable
        self.scope = scope
        self.lines.append(text)
        self.names += [Name(*pair) for pair in made.items()]
        self.writable.update(made)
        self.locals.update(made)
