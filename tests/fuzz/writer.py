"""Writes random programs on tensors, as source that runs both on Pentad and on the oracle.

Each statement is tried on the oracle as it is written. It is dropped if its operands do not fit, or if its result is
too uncertain to tell right from wrong.
"""

import copy
import itertools
import re
import textwrap
from collections import Counter

from fuzz import oracle
from fuzz.balls import Ball, Undecidable, is_float
from fuzz.graphs import names_for
from fuzz.scope import FLOATS, INTEGERS, MOST_ELEMENTS, Name
from fuzz.statements import Statements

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
SIMPLE |= {"contract": 1.5, "loss": 0.7, "alias": 1, "complex": 3}
NESTED = {"branch": 2, "repeat": 1, "scan": 1.5, "map": 2, "wrap": 0.7}
DERIVATIVES = {"differentiate": 5, "push_forward": 0.7}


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
        self.rank = 3 if "convolve" in favourites else None  # Of the first input.
        self.sizes = [random.choice(sizes if i < count else SMALL) for i in range(3)]
        self.dtype = random.choice(FLOATS * 6 + INTEGERS + ("float16", "bfloat16", "int8") * 8 * (count == 3))
        self.kind = random.choice(["normal"] * 5 + ["short"] * 6 + ["holed", "infinite"])
        self.is_finite = self.kind in ("normal", "short")


def write(random, large=True):
    """A program's source. Without `large`, it has no axis of over 130 elements to begin with."""
    graph = Graph(random, large)
    body = Body(graph, None, names_for(oracle), [], set())
    body.input(random.sample(graph.sizes, graph.rank or random.choice([1, 2, 2, 2, 2, 3, 3])))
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


class Body(Statements):
    """Adds the statements that hold bodies of their own."""

    def fill(self, count):
        # A NaN times a slope of 0 is a matter of convention, so only a graph of finite numbers has derivatives.
        nested = NESTED | DERIVATIVES if self.graph.is_finite else NESTED
        kinds = SIMPLE | (nested if self.depth < 3 else {})
        weights = [self.graph.weights.get(kind, weight) for kind, weight in kinds.items()]
        for _ in range(10 * count):
            if len(self.lines) == count:
                break
            try:
                self.attempt(getattr(self, self.graph.random.choices(list(kinds), weights)[0])())
            except (Undecidable, ValueError, IndexError, OverflowError):
                continue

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
        if result.size * size > MOST_ELEMENTS:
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
