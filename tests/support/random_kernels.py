"""Random tile programs, as source that runs both as a kernel and as plain Python on NumPy arrays.

Every number is a small integer or wraps, so the two must agree exactly, in whatever order they add.
"""

import random
import runpy
from types import SimpleNamespace

import numpy as np

from pentad import lang as pl
from pentad.lang.specialize import tile_template
from support.launching import Bench

SIZES = (1, 2, 3, 4, 7, 8, 16, 17, 24, 32, 40)
SIDE, RESULTS = 48, 6


class Writer:
    """`tiles` gives the shape of each variable in scope, and `indices` names the indices of the open loops."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.dtype = self.random.choice([pl.float32] * 3 + [pl.int32] * 2 + [pl.float64, pl.float16, pl.int64, pl.int8])
        self.sizes = self.random.sample(SIZES, self.random.choice([1, 2, 2, 3]))
        self.lines, self.tiles, self.indices, self.depth, self.count = [], {}, [], 1, 0

    def source(self):
        for _ in range(self.random.randint(4, 9)):
            self.statement()
        for i, name in enumerate(list(self.tiles)[-RESULTS:]):
            if self.random.random() < 0.8:
                self.line(f"pl.store(out, ({i}, 0, 0), {name})")
        return "\n".join(["def program(pl, T, a, b, c, out, two):", *self.lines, ""])

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def shape(self):
        return self.random.choice(self.sizes), self.random.choice(self.sizes)

    def start(self):
        moving = [f"{step} * {index}" for index in self.indices for step in (1, 8)]
        return self.random.choice(["0", "0", "8", "1", "-3", "two", "36", *moving])

    def small(self, text):
        """Brings floats back to where their sums and products are exact."""
        return f"pl.cast((pl.cast({text}, pl.int32) & 7) - 3, T)" if self.dtype.is_float else f"pl.cast({text}, T)"

    def places(self, shape):
        """Tiles of indices, no two alike."""
        lines = [self.random.choice(["{}", "{}", "(20 - {})", "2 * {}"]).format(f"pl.arange(0, {n})") for n in shape]
        rows, columns = f"({lines[0]} + {self.start()})[:, None]", f"({lines[1]} + {self.start()})[None, :]"
        return self.random.choice([f"({rows}, {columns})", f"({columns}, {rows})"])

    def tile(self, shape, depth):
        """An expression of this shape."""
        (m, n), pick, k = shape, self.random.choice, self.random.choice(self.sizes)
        known = [name for name, own in self.tiles.items() if own == shape]
        known += [f"{name}.T" for name, own in self.tiles.items() if own == (n, m)]
        if depth == 0 and known and self.random.random() < 0.75:
            return pick(known)

        def part(*shape):
            return self.tile(shape, self.random.randrange(depth))

        def load():
            return f"pl.load({pick('abc')}, ({self.start()}, {self.start()}), {shape}, {pick([0, 2])})"

        def gather():
            return f"pl.gather({pick('abc')}, {self.places(shape)}, fill=1)"

        if depth == 0:
            return pick([load, load, load, gather])()
        reduction = pick(["pl.sum", "pl.sum", "pl.max", "pl.min"])
        forms = [
            lambda: self.small(f"{part(m, n)} {pick('+-*')} {part(m, n)}"),
            lambda: self.small(f"{part(m, n)} {pick('+-*')} {part(m, n)}"),
            lambda: self.small(f"{part(m, 1)} {pick('+-*')} {part(1, n)}"),
            lambda: self.small(f"{part(m, n)} - {reduction}({part(m, k)}, 1, keepdims=True)"),
            lambda: self.small(f"{part(m, n)} - {reduction}({part(k, n)}, 0)"),
            lambda: self.small(f"{part(m, n)} + pl.max({part(k, n)})"),
            lambda: self.small(f"{part(m, n)} + {pick('abc')}[1, two]"),
            lambda: self.small(f"pl.dot({part(m, k)}, {part(k, n)})"),
            lambda: self.small(f"pl.dot({part(m, k)}, {part(k, n)}, pl.wide({part(m, n)}))"),
            lambda: self.small(f"{reduction}({part(m, min(k, 4))}[:, :, None] * {part(min(k, 4), n)}[None], 1)"),
            lambda: f"pl.where({part(m, n)} < {part(1, n)}, {part(m, n)}, {part(m, 1)})",
            lambda: f"{part(n, m)}.T",
            lambda: f"{part(n, m)}.reshape({shape})",
            lambda: f"{part(m, n)}.reshape(({n}, 1, {m})).T.reshape({shape})",
            lambda: f"pl.gather({pick('abc')}, (pl.cast({part(m, n)}, pl.int32) & 7, pl.arange(0, {n})))",
        ]
        return pick(forms)()

    def statement(self):
        compound = [self.loop, self.loop, self.branch] if self.depth < 3 and self.tiles else []
        changes = [self.assign] * (self.depth * 2 - 1) if self.tiles else []
        self.random.choice([self.define] * 3 + [self.store] * 2 + changes + compound)()

    def define(self):
        name, shape = self.fresh("v"), self.shape()
        self.line(f"{name} = {self.tile(shape, self.random.randrange(3))}")
        self.tiles[name] = shape

    def assign(self):
        names = self.random.sample(list(self.tiles), min(len(self.tiles), self.random.randint(1, 2)))
        values = [self.tile(self.tiles[name], self.random.randrange(2)) for name in names]
        self.line(f"{', '.join(names)} = {', '.join(values)}")

    def store(self):
        shape, array = self.shape(), self.random.choice("bc")
        value = self.tile(shape, self.random.randrange(2))
        window = f"pl.store({array}, ({self.start()}, {self.start()}), {value})"
        scattered = f"pl.scatter({array}, {self.places(shape)}, {value})"
        self.line(self.random.choice([window, window, window, scattered, f"{array}[1, two] = pl.min({value})"]))

    def body(self, *last):
        outer, self.depth = dict(self.tiles), self.depth + 1
        for _ in range(self.random.randint(1, 3)):
            self.statement()
        for line in last:
            self.line(line)
        self.tiles, self.depth = outer, self.depth - 1

    def loop(self):
        self.indices.append(index := self.fresh("i"))
        if self.random.random() < 0.7:
            self.line(f"for {index} in range({self.random.choice(['two', 'two + 1', '3', 'two - 2'])}):")
            self.body()
        else:
            self.line(f"{index} = 0")
            self.line(f"while {index} < two:")
            self.body(f"{index} += 1")
        self.indices.pop()

    def branch(self):
        tests = [
            "two > 1",
            "two > 2",
            f"pl.max({self.tile(self.shape(), 0)}) > 2",
            *(f"{i} == 1" for i in self.indices),
        ]
        self.line(f"if {self.random.choice(tests)}:")
        self.body()
        if self.random.random() < 0.5:
            self.line("else:")
            self.body()


def _inside(x, indices):
    indices = np.broadcast_arrays(*indices)
    inside = np.all([(i >= 0) & (i < n) for i, n in zip(indices, x.shape, strict=True)], axis=0)
    return inside, tuple(i[inside] for i in indices)


def _gather(x, indices, fill=0):
    inside, places = _inside(x, indices)
    tile = np.full(inside.shape, fill, x.dtype)
    tile[inside] = x[places]
    return tile


def _scatter(x, indices, tile):
    inside, places = _inside(x, indices)
    x[places] = tile[inside]


def _window(at, shape):
    return [*at[:-2], *(start + steps for start, steps in zip(at[-2:], np.indices(shape), strict=True))]


def _wide(x):
    return x.astype(np.float64 if x.dtype.kind == "f" else np.int64)


ON_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in ("arange", "int32", "max", "min", "sum", "where")},
    gather=_gather,
    scatter=_scatter,
    load=lambda x, at, shape, fill: _gather(x, _window(at, shape), fill),
    store=lambda x, at, tile: _scatter(x, _window(at, tile.shape), tile),
    dot=lambda a, b, total=0: _wide(a) @ _wide(b) + total,
    cast=lambda x, dtype: x.astype(dtype),
    wide=_wide,
)
ON_DEVICE = type(
    "Language",
    (),
    {name: getattr(pl, name) for name in pl.__all__}
    | {"cast": pl.Value.to, "wide": lambda x: x.to({pl.float16: pl.float32, pl.int8: pl.int32}.get(x.dtype, x.dtype))},
)


class Case:
    """A program, and its arrays a, b and c: views of three memories, or of fewer, so that they overlap."""

    def __init__(self, seed, folder):
        writer = Writer(seed)
        self.source, self.dtype, pick = writer.source(), writer.dtype, writer.random.choice
        (path := folder / f"program_{seed}.py").write_text(self.source)
        self.function = runpy.run_path(str(path))["program"]
        self.threads = pick([32, 64, 128, 128, 256])
        numbers = np.random.default_rng(seed).integers(-3, 5, (3, SIDE, SIDE))
        self.memories = [*numbers.astype(self.dtype.numpy), np.zeros((RESULTS, 40, 40), self.dtype.numpy)]
        whole, every = (slice(0, SIDE, 1),) * 2, slice(0, SIDE, 1)
        parts = [whole, whole, whole, (slice(1, 38, 1), slice(2, 45, 1)), (slice(47, 2, -1), every)]
        parts += [(every, slice(46, 0, -3)), (slice(8, 24, 1), slice(16, 32, 1))]
        self.arrays = [(memory, pick(parts), pick([0, 0, 1])) for memory in pick([(0, 1, 2), (0, 1, 1), (0, 0, 0)])]

    def expected(self):
        memories = [memory.copy() for memory in self.memories]
        arrays = [memories[i][part].T if flipped else memories[i][part] for i, part, flipped in self.arrays]
        with np.errstate(over="ignore"):
            self.function(ON_NUMPY, self.dtype.numpy, *arrays, memories[3], 2)
        return memories

    def launch(self, target, memories):
        views = []
        for i, part, flipped in self.arrays:
            shape = [len(range(SIDE)[axis]) for axis in part]
            view = memories[i].slice([axis.start for axis in part], shape, [axis.step for axis in part])
            views.append(view.mT if flipped else view)
        template = tile_template(self.function)
        return template.bind(target, 1, ON_DEVICE, self.dtype, *views, memories[3], 2, threads=self.threads)

    def check(self, device):
        bench = Bench(device)
        memories = list(map(bench.put, self.memories))
        bench.run([self.launch(bench.target, memories)])
        for view, wanted in zip(memories, self.expected(), strict=True):
            np.testing.assert_array_equal(bench.get(view), wanted, err_msg=self.source)
