"""Writes random programs on tensors, as source that runs both on Pentad and on the oracle.

Each statement is tried on the oracle as it is written. It is dropped if its operands do not fit, or if its result is
too uncertain to tell right from wrong.
"""

import copy
import itertools
import math
import re
import textwrap
from collections import Counter

import numpy as np

from fuzz import oracle
from fuzz.balls import BOOL, Ball, Undecidable, is_float
from fuzz.graphs import names_for

FLOATS = ("float32",) * 4 + ("float64", "float64", "float16", "bfloat16")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "int32", "uint32", "int64", "int64", "uint64")
SMALL = (1, 2, 2, 3, 3, 4, 5, 7)
# A kind of graph: how likely it is, how many of its three sizes come from a list, and which statements it favours.
KINDS = [
    (55, 0, (), ""),
    (5, 1, (0,), ""),
    (13, 1, (8, 15, 16, 17, 31, 33, 64, 65, 130), ""),
    (9, 2, (8, 16, 17, 24, 32, 40, 63, 64, 72), ""),
    (3, 3, (3, 8, 9, 16, 24, 32, 40), "convolve differentiate"),
    (2, 3, (5, 16, 32, 40, 64), "attend differentiate"),
    # Rows that take several tiles or launches, and products that are packed or take Tensor Cores.
    (6, 1, (513, 1025, 2048, 4097, 8200, 20_000, 33_001), "reduce normalize order assign"),
    (7, 3, (64, 96, 128, 128, 129, 200, 256, 264, 392), "product assign"),
]
# The methods that write statements, and how likely each is.
SIMPLE = {"unary": 8, "binary": 16, "choose": 4, "convert": 4, "integral": 2, "constant": 1, "view": 14, "join": 4}
SIMPLE |= {"reduce": 12, "normalize": 4, "order": 3, "product": 9, "convolve": 1.5, "attend": 1, "assign": 9}
SIMPLE |= {"contract": 1.5, "loss": 0.7, "alias": 1}
NESTED = {"branch": 2, "repeat": 1, "scan": 1.5, "map": 2, "wrap": 0.7}
DERIVATIVES = {"differentiate": 5, "push_forward": 0.7}
_MOST_ELEMENTS = 250_000
_UNARY = ("tanh({})", "sin({})", "cos({})", "erf({})", "atan({})", "exp(-abs({}))", "expm1({} / 4)", "log1p(abs({}))")
_UNARY += ("log(abs({}) + 0.5)", "sqrt(abs({}) + 0.25)")


class Graph:
    """What the bodies of one program share."""

    def __init__(self, random, large):
        self.random, self.inputs, self.counter = random, {}, itertools.count()
        self.given = names_for(oracle)  # The inputs, before anything is assigned.
        kinds = KINDS if large else KINDS[:-2]
        _, count, sizes, favourites = random.choices(kinds, [kind[0] for kind in kinds])[0]
        # A few statements more are favoured at random, since many faults need the same kind several times over.
        weights = SIMPLE | NESTED | DERIVATIVES
        self.weights = {kind: 4 * weights[kind] for kind in random.sample(list(weights), 3)}
        self.weights |= dict.fromkeys(favourites.split(), 30)
        self.sizes = [random.choice(sizes if i < count else SMALL) for i in range(3)]
        self.dtype = random.choice(FLOATS * 6 + INTEGERS + ("float16", "bfloat16", "int8") * 8 * (count == 3))
        self.kind = random.choice(["normal"] * 5 + ["short"] * 6 + ["holed"])


def write(random, large=True):
    """A program's source. Without `large`, it has no axis of over 130 elements to begin with."""
    graph = Graph(random, large)
    body = Body(graph, None, names_for(oracle), [], set())
    body.input(
        random.sample(graph.sizes, 3 if graph.weights.get("convolve") == 30 else random.choice([1, 2, 2, 2, 2, 3, 3]))
    )
    body.fill(random.randint(3, 8) if random.random() < 0.98 else 30)
    text = "\n".join(body.lines)
    uses = Counter(re.findall(r"\w+", text))
    written = set(re.findall(r"^ *(\w+)(?:\[.*\] \S?| \S)= ", text, re.M))
    results = [x for x in body.names if x not in graph.inputs and (uses[x] == 1 or x in written or body.chance(0.15))]
    uses.update(re.findall(r"x\d+", " ".join(graph.inputs.values())))
    used = [name for name in graph.inputs if uses[name]]
    inputs = "".join(f"    {name} = {graph.inputs[name]}\n" for name in used)
    header = f"def inputs():\n{inputs}    return [{', '.join(used)}]\n\ndef program({', '.join(used)}):\n"
    return header + textwrap.indent(f"{text}\nreturn [{', '.join(results)}]\n", "    ")


class Name(str):
    """A variable, with the value that it has on the oracle."""

    def __new__(cls, name, ball):
        self = super().__new__(cls, name)
        self.shape, self.ndim, self.dtype, self.size = ball.shape, ball.ndim, ball.dtype, ball.size
        return self


class Body:
    """The statements of one function. It may read all of `names`, and assign those in `writable`."""

    def __init__(self, graph, parent, scope, names, writable):
        self.graph, self.parent, self.scope, self.names, self.writable = graph, parent, scope, names, writable
        self.depth, self.lines, self.locals = parent.depth + 1 if parent else 0, [], set()
        self.pick, self.chance = graph.random.choice, lambda p: graph.random.random() < p

    # Variables

    def fresh(self, prefix="v"):
        return f"{prefix}{next(self.graph.counter)}"

    def value(self, text):
        with np.errstate(all="ignore"):
            return eval(text, self.scope)

    def input(self, shape, dtype=None):
        """A new argument of the program, which may be a view."""
        shape, graph = list(shape), self.graph
        while math.prod(shape) > _MOST_ELEMENTS:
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
            return all(a == b or 1 in (a, b) for a, b in pairs) and math.prod(map(max, pairs)) <= _MOST_ELEMENTS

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

    # Statements

    def fill(self, count):
        # A NaN times a slope of 0 is a matter of convention, so a graph with NaN has no derivatives.
        nested = NESTED if self.graph.kind == "holed" else NESTED | DERIVATIVES
        kinds = SIMPLE | (nested if self.depth < 3 else {})
        weights = [self.graph.weights.get(kind, weight) for kind, weight in kinds.items()]
        for _ in range(10 * count):
            if len(self.lines) == count:
                break
            try:
                self.attempt(getattr(self, self.graph.random.choices(list(kinds), weights)[0])())
            except (Undecidable, ValueError, IndexError, OverflowError):
                continue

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
            if x.size > _MOST_ELEMENTS or x.ndim > 5 or vague.sum() > x.size // 4:
                raise Undecidable
        self.scope = scope
        self.lines.append(text)
        self.names += [Name(*pair) for pair in made.items()]
        self.writable.update(made)
        self.locals.update(made)

    def unary(self):
        if self.chance(0.4):
            x = self.operand(lambda x: x.dtype != BOOL)
            forms = [
                "-{}",
                "abs({})",
                "pt.square({})",
                "{} ** 3",
                "pt.sign({})",
                "pt.clip({}, 0, 1)",
                "pt.stop_gradient({})",
            ]
            return self.pick(forms).format(x)
        forms = [*("pt." + form for form in _UNARY), "pt.floor({})", "pt.ceil({})", "pt.round({})"]
        return self.pick([*forms, "F.relu({})", "F.relu({})", "F.gelu({})", "F.silu({})", "F.sigmoid({})"]).format(
            self.floating()
        )

    def binary(self):
        x = self.operand(lambda x: x.dtype != BOOL)
        operands = [x, self.number(x) if self.chance(0.25) else self.partner(x.shape)][:: self.pick([1, -1])]
        forms = ["{} + {}", "{} - {}", "{} * {}"] * 3 + ["{} / {}", "{} / (abs({}) + 1)"]
        return self.pick([*forms, "pt.maximum({}, {})", "pt.minimum({}, {})"]).format(*operands)

    def comparison(self, x):
        other = self.pick([0, 1]) if self.chance(0.5) else self.partner(x.shape)
        return f"{x} {self.pick(['<', '<=', '>', '>=', '==', '!='])} {other}"

    def choose(self):
        x = self.operand()
        if self.chance(0.2):
            return self.comparison(x)
        sides = [x, self.number(x) if self.chance(0.3) else self.partner(x.shape)][:: self.pick([1, -1])]
        return f"pt.where({self.comparison(x)}, {sides[0]}, {sides[1]})"

    def convert(self):
        return f"pt.astype({self.operand()}, pt.{self.pick([*FLOATS, *FLOATS, *INTEGERS, 'bool'])})"

    def integral(self):
        x = self.operand(lambda x: not is_float(x.dtype))
        if self.chance(0.2):
            return f"{x} {self.pick(['<<', '>>'])} {self.pick([0, 1, 3, 7])}"
        other = self.pick([3, 7]) if self.chance(0.3) else self.partner(x.shape)
        return f"{x} {self.pick(['//', '%', '&', '|', '^'])} {other}"

    def alias(self):
        """An argument that shares its memory with another."""
        x = self.operand(lambda x: x in self.graph.inputs)
        return self.argument(self.pick([f"pt.asarray({x})", f"pt.flip({x})", f"{x}[..., ::-1]", f"{x}[1:]"])) + " + 1"

    def constant(self):
        x = self.operand()
        count = f"pt.astype(pt.arange({self.size()}) % 5, pt.{x.dtype})"
        return self.pick([count, f"pt.full({x.shape}, {self.pick([0, 1])}, dtype=pt.{x.dtype})"])

    def reduce(self):
        x = self.operand(lambda x: x.ndim)
        name = self.pick(["sum"] * 5 + ["mean", "mean", "max", "max", "min", "any"] + ["var"] * is_float(x.dtype))
        axes = self.pick([self.axis(x)] * 3 + [None, tuple({self.axis(x), self.axis(x)})])
        return f"pt.{name}({x}, axis={axes}, keepdims={self.chance(0.7)})"

    def normalize(self):
        x = self.floating(1)
        if self.chance(0.6):
            return f"F.{self.pick(['softmax', 'softmax', 'log_softmax'])}({x}, {self.axis(x)})"
        row = x.shape[-1:]
        if self.chance(0.5):
            return f"F.rms_norm({x}, {row}, {self.input(row, x.dtype)}, 0.125)"
        return f"F.layer_norm({x}, {row}, {self.input(row, x.dtype)}, {self.input(row, x.dtype)}, 0.125)"

    def order(self):
        x = self.operand(lambda x: x.ndim and x.dtype != BOOL)
        name = self.pick(["cumulative_sum", "cumulative_sum", "argmax", "argmax", "sort", "argsort"])
        return f"pt.{name}({x}, axis={self.axis(x)})"

    def key(self, x):
        parts = []
        for size in x.shape:
            slices = [":", ":", ":", "::-1", "1:", ":-1", "::2", ":1", "-2::-3", f"{size // 2}:"]
            parts.append(self.pick(slices + ["0", "-1", str(size // 2)] * (size > 0)))
        for axis in {self.axis(x) for _ in range(self.pick([0, 0, 0, 0, 1, 1, 2]) if x.size else 0)}:
            size, count = x.shape[axis], self.graph.sizes[-1]
            places = [str([self.pick(range(-size, size)) for _ in range(min(count, 7))])]
            length = min(self.size(), _MOST_ELEMENTS * size // x.size + 1)
            places += [f"pt.arange({length}) * {self.pick([1, 3, 7])} % {size}"]
            places += [f"pt.astype({y}, pt.int64) % {size}" for y in self.names if y.ndim < 2 and y.size < 99][-1:]
            parts[axis] = self.pick(places)
        if self.chance(0.1):
            parts.insert(self.pick(range(len(parts) + 1)), "None")
        return ", ".join(parts) or "..."

    def view(self):
        x, order = self.operand(), self.graph.random.sample
        shapes = [(x.size,), x.shape[::-1], (*x.shape, 1), (*x.shape[:1], -1), (-1, *x.shape[-1:]), (-1, 2), (2, -1)]
        wider = tuple(self.size() if n == 1 else n for n in (1, *x.shape)[self.pick([0, 1]) :])
        if math.prod(wider) > _MOST_ELEMENTS:
            wider = x.shape
        forms = [
            *[lambda: f"{x}[{self.key(x)}]"] * 6,
            *[lambda: f"pt.permute_dims({x}, {tuple(order(range(x.ndim), x.ndim))})"] * 3,
            *[lambda: f"pt.reshape({x}, {self.pick(shapes)})"] * 3,
            *[lambda: f"pt.broadcast_to({x}, {wider})"] * 2,
            lambda: f"pt.flip({x}, axis={self.axis(x)})",
            lambda: f"pt.roll({x}, {self.pick([1, -2, 9])}, axis={self.axis(x)})",
            lambda: f"pt.tril({x}, k={self.pick([0, 1, -1])})" if x.ndim > 1 else f"pt.tile({x}, (2, 2))",
            lambda: f"pt.pad({x}, {[(self.pick([0, 1, 3]), self.pick([0, 2])) for _ in x.shape] or 0})",
            lambda: self.shuffled(x, self.axis(x)),
        ]
        return self.pick(forms)()

    def shuffled(self, x, axis):
        return f"pt.take_along_axis({x}, pt.argsort({self.input(x.shape, 'int8')}, axis={axis}), axis={axis})"

    def join(self):
        x = self.operand()
        axis, stacks = self.axis(x), self.chance(0.3)

        def rest(y):
            return y.shape if stacks else (y.ndim, y.shape[:axis], y.shape[axis + 1 :])

        others = [self.operand(lambda y: rest(y) == rest(x) and y.dtype == x.dtype) for _ in range(self.pick([0, 1]))]
        pieces = [x, *others, self.pick([y for y in self.names if rest(y) == rest(x)])][:: self.pick([1, -1])]
        return f"pt.{'stack' if stacks else 'concat'}([{', '.join(pieces)}], axis={axis})"

    def product(self):
        x = self.operand(lambda x: x.ndim and x.dtype != BOOL)
        if x.ndim > 1 and self.chance(0.3):
            x = Name(f"{x}.mT", self.value(f"{x}.mT"))
        depth, columns, dtype = x.shape[-1], self.size(), x.dtype if self.chance(0.9) else None
        if x.size // max(depth, 1) * columns > _MOST_ELEMENTS:
            raise ValueError
        if is_float(x.dtype) and self.chance(0.15):
            return f"F.linear({x}, {self.input((columns, depth), x.dtype)}, {self.input((columns,), x.dtype)})"
        known = [(y, y.shape) for y in self.names] + [(f"{y}.mT", y.shape[:-2] + y.shape[:-3:-1]) for y in self.names]
        known = [y for y, shape in known if len(shape) > 1 and shape[-2] == depth and shape[-1] * x.size < 3e7]
        known = [y for y in known if self.value(y).size * x.size <= _MOST_ELEMENTS * depth**2]
        if known and self.chance(0.6):
            return f"{x} @ {self.pick(known)}"
        shape = self.pick([(depth, columns)] * 3 + [(*x.shape[:-2], depth, columns), (depth,)])
        return f"{x} @ {self.input(shape, dtype)}"

    def contract(self):
        x = self.operand(lambda x: 0 < x.ndim < 4 and x.size < 9000 and x.dtype.itemsize > 2)
        sizes = dict(zip("ijk", x.shape, strict=False)) | {"n": min(self.size(), 17)}
        first = "ijk"[: x.ndim]
        second, kept = ("".join(self.graph.random.sample(list(sizes), self.pick(range(len(sizes))) + 1)) for _ in "ab")
        kept = "".join(letter for letter in kept[self.pick([0, 1]) :] if letter in first + second)
        return f"pt.einsum('{first},{second}->{kept}', {x}, {self.input(map(sizes.get, second), x.dtype)})"

    def loss(self):
        x = self.operand(lambda x: x.ndim == 2 and x.size and is_float(x.dtype))
        labels = f"{self.input(x.shape[:1], 'int64')} % {x.shape[1]}"
        return f"F.cross_entropy({x}, {labels}, reduction={self.pick(['mean', 'none'])!r})"

    def convolve(self):
        x = self.floating(2)
        if self.graph.kind == "holed" or not 0 < x.size < 60_000:
            raise ValueError
        shape = (-1, *(1, *x.shape)[-3:]) if x.ndim > 2 or self.chance(0.3) else (1, *x.shape, 1)
        image, channels = f"pt.reshape({x}, {shape})", shape[1]
        size, stride, padding = self.pick([1, 2, 3, 3, 3]), self.pick([1, 1, 2]), self.pick([0, 1, 1])
        if self.chance(0.1):
            return f"F.max_pool2d({image}, {size}, {stride})"
        if self.chance(0.1):
            return f"F.avg_pool2d({image}, {size}, {stride}, {min(padding, size // 2)})"
        groups = self.pick([1, 1, channels, math.gcd(channels, 2)])
        filters = groups * (min(self.size(), 64) if groups < 3 else self.pick([1, 2]))
        weight = self.input((filters, channels // groups, size, size), x.dtype)
        return f"F.conv2d({image}, {weight}, stride={stride}, padding={padding}, groups={groups})"

    def attend(self):
        x = self.floating(2)
        shape = (*x.shape[:-2], self.size(), x.shape[-1])
        if self.graph.kind == "holed" or not 0 < x.size // max(x.shape[-1], 1) * shape[-2] < _MOST_ELEMENTS:
            raise ValueError
        keys, values = (x if self.chance(0.3) and shape == x.shape else self.input(shape, x.dtype) for _ in "kv")
        return f"F.scaled_dot_product_attention({x}, {keys}, {values}, is_causal={self.chance(0.5)})"

    def assign(self):
        x = self.operand(lambda x: x in self.writable)
        if self.chance(0.1):
            return f"{x}[{x} > 0] = {self.pick([0, 1])}"
        if x.ndim and self.chance(0.15):  # Source and destination overlap.
            new, old = self.pick([("1:", ":-1"), (":-1", "1:"), ("1:", ":0:-1")])
            return "{0}[{1}{2}] = {0}[{1}{3}]".format(x, ":, " * self.axis(x), new, old)
        key = self.pick(["...", self.key(x), self.key(x), self.key(x)])
        target = x if key == "..." and x in self.locals and self.chance(0.7) else f"{x}[{key}]"
        part, y = self.value(target), self.operand()
        own = [f"{y}[{key}]", f"{y}[{self.key(y)}]", f"pt.flip({x}[{key}])", self.partner(part.shape)]
        new = self.pick(own)
        if np.broadcast_shapes((found := self.value(new)).shape, part.shape) != part.shape:
            raise ValueError
        new = new if found.dtype == x.dtype else f"pt.astype({new}, pt.{x.dtype})"
        signs = ["+=", "*=", "-="] * (x.dtype != BOOL) + ["="] * 5 * (target != x)
        return f"{target} {self.pick(signs)} {self.pick([new] * 5 + [1] * (x.dtype != BOOL))}"

    # Statements with bodies

    def function(self, *arguments, assigns=False, length=3):
        """A body whose parameters are like the expressions `arguments`. With `assigns`, it may write outer tensors."""
        parameters = {self.fresh("a"): self.value(argument) for argument in arguments}
        scope = {name: copy.copy(x) if isinstance(x, Ball) else x for name, x in (self.scope | parameters).items()}
        names = [Name(*pair) for pair in parameters.items()]
        body = Body(self.graph, self, scope, [*self.names, *names[::-1]], set(self.writable if assigns else ()))
        body.name, body.parameters = self.fresh("f"), names
        body.fill(self.graph.random.randint(1, length))
        return body

    def defined(self, result, parameters=None, *first):
        lines = textwrap.indent("\n".join([*first, *self.lines, f"return {result}"]), "    ")
        return f"def {self.name}({parameters or ', '.join(self.parameters)}):\n{lines}\n"

    def fitted(self, like):
        """The latest value, brought to the shape and dtype of `like`."""
        x = self.names[-1]
        if x.shape != like.shape:
            spreads = x.ndim <= like.ndim and all(
                a in (1, b) for a, b in zip(x.shape[::-1], like.shape[::-1], strict=False)
            )
            x = f"pt.broadcast_to({x}, {like.shape})" if spreads else f"{like} + pt.sum({x})"
        return x if self.value(x).dtype == like.dtype else f"pt.astype({x}, pt.{like.dtype})"

    def predicate(self):
        x = self.operand()
        element = f"{x}[{', '.join(str(self.pick(range(n))) for n in x.shape) or '...'}]" if x.size else None
        return f"{element if element and self.chance(0.7) else f'pt.sum({x})'} > 0"

    def branch(self):
        x = self.operand()
        then, otherwise = (self.function(x, assigns=True, length=2) for _ in range(2))
        first = then.names[-1] if self.chance(0.3) and then.names[-1].shape == x.shape else then.fitted(x)
        like = Name(x, then.value(first))
        bodies = then.defined(first) + otherwise.defined(otherwise.fitted(like))
        return f"{bodies}{self.fresh()} = pt.cond({self.predicate()}, {then.name}, {otherwise.name}, {x})"

    def repeat(self):
        x = self.operand()
        body, limit = (
            self.function(x, assigns=True),
            f"pt.astype({self.predicate()}, pt.int64) + {self.pick([0, 1, 2])}",
        )
        (carry,), end = body.parameters, self.fresh("n")
        text = body.defined(f"state[0] + 1, {body.fitted(carry)}", "state", f"{carry} = state[1]")
        loop = f"pt.while_loop(lambda state: state[0] < {end}, {body.name}, (0, {x}))"
        return f"{text}{end} = {limit}\n{self.fresh()} = {loop}[1]"

    def scan(self):
        x, sequence = self.operand(), self.operand(lambda x: x.ndim and 0 < x.shape[0] < 6)
        body = self.function(x, f"{sequence}[0]", assigns=True)
        text = body.defined(f"{body.fitted(body.parameters[0])}, {body.operand()}")
        options = f"reverse={self.chance(0.3)}, unroll={self.pick([1, 1, 2, True])}"
        return f"{text}{self.fresh()}, {self.fresh()} = pt.scan({body.name}, {x}, {sequence}, {options})"

    def map(self):
        x = self.operand(lambda x: any(0 < n < 8 for n in x.shape))
        size = self.pick([n for n in x.shape if 0 < n < 8])
        operands = [x, *(self.operand(lambda y: size in y.shape) for _ in range(self.pick([0, 1])))]
        axes = tuple(self.pick([i for i, n in enumerate(y.shape) if n == size]) for y in operands)
        body = self.function(*(f"{y}[{':, ' * axis}0]" for y, axis in zip(operands, axes, strict=True)), length=4)
        result = body.names[-1]
        if result.size * size > _MOST_ELEMENTS:
            raise ValueError
        call = f"pt.vmap({body.name}, {axes}, {self.pick(range(result.ndim + 1))})({', '.join(operands)})"
        return f"{body.defined(result)}{self.fresh()} = {call}"

    def wrap(self):
        body = self.function(x := self.operand(), assigns=True)
        text = body.defined(f"pt.asarray({body.names[-1]})")  # Or the result might be an outer tensor itself.
        return f"{text}{self.fresh()} = pt.{self.pick(['jit', 'checkpoint'])}({body.name})({x})"

    def differentiate(self):
        operands = [self.floating() for _ in range(self.pick([1, 1, 2]))]
        body = self.function(*operands, length=5)
        y = [x for x in body.names if is_float(x.dtype)][-1]
        loss = self.pick([f"pt.sum({y})", f"pt.sum({y} * {y})", f"pt.sum({y} * {body.input(y.shape, y.dtype)})"])
        results = f"{self.fresh()}, [{', '.join(self.fresh() for _ in operands)}]"
        call = f"pt.value_and_grad({body.name}, {tuple(range(len(operands)))})({', '.join(operands)})"
        return f"{body.defined(loss)}{results} = {call}"

    def push_forward(self):
        body = self.function(x := self.floating(), length=4)
        y, tangent = [x for x in body.names if is_float(x.dtype)][-1], self.input(x.shape, x.dtype)
        return f"{body.defined(y)}{self.fresh()}, {self.fresh()} = pt.jvp({body.name}, ({x},), ({tangent},))"
