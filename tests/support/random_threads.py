"""Random thread programs without races, as source that runs both as a kernel and as plain Python, one thread a
generator. Every number stays a small integer, so the two must agree exactly.
"""

import itertools
import math
import random
import re
import runpy
from types import SimpleNamespace

import numpy as np

from pentad import lang as pl
from support.kernels import launch

BLOCKS = [(1, 1, 1), (32, 1, 1), (64, 1, 1), (40, 1, 1), (7, 3, 1), (8, 4, 2), (1, 16, 2), (16, 1, 4), (3, 5, 3)]
GRID, VARIABLES = (2, 1, 2), ("a", "b", "c", "d")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.block = self.random.choice(BLOCKS)
        self.threads, self.lines, self.depth, self.indices = math.prod(self.block), [], 1, []

    def source(self):
        self.line("x, y, z = pl.thread_idx.x, pl.thread_idx.y, pl.thread_idx.z")
        self.line("n = pl.block_idx.x + 2 * pl.block_idx.z")
        self.line("t = x + pl.block_dim.x * (y + pl.block_dim.y * z)")
        self.line(f"common, own = pl.shared(({self.threads},), pl.int32), pl.local((4,), pl.int32)")
        self.line("own[0] = own[1] = own[2] = own[3] = t")
        self.line("a, b, c, d = x, y, n, 3")
        for _ in range(self.random.randint(5, 9)):
            self.statement(together=True)
        for i, name in enumerate(VARIABLES):
            self.line(f"out[n, {i}, t] = {name}")
        return "\n".join(["def program(pl, data, out, totals, two):", *self.lines, ""])

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def number(self, depth=2):
        pick = self.random.choice
        if depth == 0:
            return pick([*VARIABLES, *VARIABLES, *self.indices, "x", "y", "z", "t", "n", "two", "5"])
        a, b = self.number(self.random.randrange(depth)), self.number(0)
        forms = [f"(({a} {op} {b}) & 31)" for op in "+-*^"] + [f"({a} if {b} > 6 else 2)"]
        return pick([*forms, f"data[({a} + 1) & 63]", f"own[{a} & 3]", f"pl.constant([3, 1, 4, 1])[{a} & 3]"])

    def condition(self):
        return self.random.choice([f"{self.number(1)} < {self.number(1)}", f"{self.number(1)} & 1", "t == 0", "y < 2"])

    def statement(self, together):
        """`together` says that all threads of the block are here."""
        choices = [self.assign] * 3 + [self.write] * 2 + [self.branch, self.loop] * 2 * (self.depth < 4)
        choices += [self.leave] * bool(self.indices and not together)
        choices += [self.exchange, self.exchange, self.uniform_loop] * (together and self.depth < 3)
        self.random.choice(choices)()

    def body(self, header, together=False):
        self.line(header)
        self.depth += 1
        for _ in range(self.random.randint(1, 3)):
            self.statement(together)
        self.depth -= 1

    def assign(self):
        self.line(f"{self.random.choice(VARIABLES)} = {self.number()}")

    def write(self):
        a, b = self.number(1), self.number(1)
        atomic = f"pl.atomic_add(totals, {a} & 7, {b})"
        self.line(self.random.choice([f"own[{a} & 3] = {b}", f"out[n, 4, t] += {a}", atomic]))

    def leave(self):
        self.line(f"if {self.condition()}: {self.random.choice(['break', 'continue'])}")

    def branch(self):
        outer, self.indices = self.indices, [] if "u" in "".join(self.indices[-1:]) else self.indices
        self.body(f"if {self.condition()}:")
        if self.random.random() < 0.5:
            self.body("else:")
        self.indices = outer

    def loop(self):
        index, a, b = f"i{self.depth}", self.number(1), self.number(1)
        self.indices.append(index)
        if self.random.random() < 0.6:
            bounds = [f"{a} & 3", f"{a} & 7, 9, ({b} & 3) + 1", f"{a} & 7, {b} & 3, -2", "two"]
            self.body(f"for {index} in range({self.random.choice(bounds)}):")
        else:
            self.line(f"{index} = {a} & 7")
            self.body(f"while {index} < ({b} & 7):\n{'    ' * (self.depth + 1)}{index} += 2")
        self.indices.pop()

    def uniform_loop(self):
        self.indices.append(f"u{self.depth}")
        self.body(f"for {self.indices[-1]} in range(two + (n & 1)):", together=True)
        self.indices.pop()

    def exchange(self):
        pick, value = self.random.choice, self.number(1)
        if self.threads % 32 or self.random.random() < 0.5:
            self.line(f"common[t] = {value}")
            self.line("pl.sync_threads()")
            self.line(f"{pick(VARIABLES)} = common[{self.number(1)} % {self.threads}]")
            self.line("pl.sync_threads()")
        else:
            shuffle = f"pl.shfl{pick(['', '_up', '_down', '_xor'])}_sync(-1, {value}, {self.number(1)} & 31)"
            call, name = pick([shuffle, shuffle, f"pl.ballot_sync(-1, {value} & 1)"]), pick(VARIABLES)
            self.line(f"got = {call}")
            self.line(f"{name} = {'got' if call is shuffle else 'pl.popc(got)'}")


def _add(x, index, value):
    x[index] += value


def _answer(requests, thread):
    """What a thread gets from the call at which its whole block is waiting."""
    name, *arguments = requests[thread]
    first, lane = thread - thread % 32, thread % 32
    if name == "ballot_sync":
        return sum(bool(requests[first + i][2]) << i for i in range(32))
    if name != "sync_threads":
        step = arguments[2]
        other = {"shfl": step, "shfl_up": lane - step, "shfl_down": lane + step, "shfl_xor": lane ^ step}[name[:-5]]
        return requests[first + other if 0 <= other < 32 else thread][2]
    return None


def _run_block(program, place, block, arguments):
    def axes(numbers):
        return SimpleNamespace(**dict(zip("xyz", numbers, strict=True)))

    common = [0] * math.prod(block)
    names = {"block_idx": axes(place), "block_dim": axes(block), "int32": None, "atomic_add": _add, "constant": list}
    names |= {"shared": lambda *_: common, "local": lambda *_: [0] * 4, "popc": int.bit_count}
    places = [index[::-1] for index in itertools.product(*map(range, block[::-1]))]
    threads = [program(SimpleNamespace(thread_idx=axes(index), **names), *arguments) for index in places]
    requests = [next(thread) for thread in threads]
    while requests[0]:
        requests = [thread.send(_answer(requests, i)) for i, thread in enumerate(threads)]


def check(seed, folder, device):
    writer = Writer(seed)
    source, block = writer.source(), writer.block
    (path := folder / f"threads_{seed}.py").write_text(source)
    generator = re.sub(r"pl\.(sync_threads)\(\)", r"(yield ('\1',))", source) + "    yield None\n"
    generator = re.sub(r"pl\.(shfl\w+|ballot_sync)\((.*)\)$", r"(yield ('\1', \2))", generator, flags=re.M)
    (plain := folder / f"plain_{seed}.py").write_text(generator)
    data = np.random.default_rng(seed).integers(0, 32, 64, np.int32)
    out, totals = np.zeros((4, 5, writer.threads), np.int32), np.zeros(8, np.int32)
    kernel = pl.thread_kernel(runpy.run_path(str(path))["program"])
    found = launch(kernel[GRID, block], device, Language, data, out, totals, 2)
    for place in itertools.product(*map(range, GRID)):
        _run_block(runpy.run_path(str(plain))["program"], place, block, (data.tolist(), out, totals, 2))
    for got, wanted in zip(found, (data, out, totals), strict=True):
        np.testing.assert_array_equal(got, wanted, err_msg=f"{block}\n{source}")


Language = type("Language", (), {name: getattr(pl, name) for name in pl.__all__})
