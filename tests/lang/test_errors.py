"""What the language cannot express is a KernelError that names the cause and shows the user's line."""

import itertools
import math
import runpy
import textwrap

import numpy as np
import pytest

from pentad import lang as pl


def branching(x):
    return 1 if x > 0 else 2


# The cause, and a kernel's body. The line at fault is its last, or the one that ends in #.
REFUSED = [
    ("`try` cannot", "try: #\n  pass\nfinally:\n  pass"),
    ("`with` cannot", "with x: pass"),
    ("`import` cannot", "import os"),
    ("`del` cannot", "del n"),
    ("`global` cannot", "global LOG"),
    ("`class` cannot", "class A: pass"),
    ("`match` cannot", "match n: #\n  case 1: pass"),
    ("`:=` cannot", "x[0] = (m := n)"),
    ("cannot have `else`", "for i in range(n): pass #\nelse: pass"),
    ("is not a format for int32", "print(f'{n:s}')"),
    ("`raise` cannot depend", "if n:\n  raise ValueError"),
    ("ValueError: no good", "raise ValueError('no good')"),
    ("An assertion failed: rank", "assert x.ndim == 2, 'rank'"),
    ("NameError.*missing", "x[0] = missing"),
    ("`y` has no value here", "if n:\n  y = 1\nx[0] = y"),
    ("`i` has no value here", "for i in range(n):\n  pass\nx[0] = i"),
    ("`y` is 'b' on one path and 'a'", "y = 'a'\nif n: y = 'b'"),
    ("tuple of 1 on one path and a tuple of 2", "y = (1,)\nfor i in range(n): y = (*y, i)"),
    ("`tile` has the shape", "if n: tile = pl.zeros((3,))"),
    ("`y` is a Python object that changes", "y = []\nfor i in range(n): y.append(i)"),
    ("`y` is a Python object that changes", "y = {'a': [0]}\nif n: y['a'][0] = 1"),
    ("`y` is a Python object that changes", "y = [1]\nn > 0 and y.pop()"),
    ("`y` is a Python object that changes", "y = iter((1, 2))\nfor i in range(n): x[i] = next(y)"),
    ("`y` is a Python object that changes", "y = (k for k in (1, 2))\nfor i in range(n): x[i] = next(y)"),
    ("`LOG` is a Python object that changes", "for i in range(n): LOG.append(1)"),
    ("cannot be returned from inside a run-time loop", "for i in range(n): return 1"),
    (r"@pl\.function", "branching(n)"),
    (r"@pl\.function", "x[0] = n in (1, 2)"),
    ("neither true nor false", "if tile > 0: pass"),
    ("pl.static_range", "for i in range(2):\n  x[i] = (1, 2)[i]"),
    ("known only at run time", "math.sqrt(n)"),
    ("cannot be iterated", "a, b = tile"),
    ("cannot be iterated", "for v in x: pass"),
    ("scalar integers", "for i in range(1.5): pass"),
    ("step of a range cannot be 0", "for i in range(0, n, 0): pass"),
    ("no keyword arguments", "for i in range(n, step=2): pass"),
    ("pl.const", "pl.zeros((n,))"),
    ("positive integers", "pl.zeros((0,))"),
    ("positive integers", "pl.arange(3, 3)"),
    ("over 1,048,576 elements", "pl.zeros((2048, 2048))"),
    ("not a supported dtype", "pl.zeros((2,), None)"),
    ("do not broadcast", "tile + pl.zeros((3,))"),
    ("as many elements", "tile.reshape((3,))"),
    ("only `:` and None", "tile[0]"),
    ("does not support item assignment", "tile[0] = 1"),
    ("has no axis 1", "pl.sum(tile, 1)"),
    ("takes a tile", "pl.max(n, 0)"),
    (r"\(m, k\) and \(k, n\)", "pl.dot(tile[None], tile[None])"),
    ("adds to a float32 tile", "pl.dot(tile[:, None], tile[None], pl.zeros((4, 4), pl.float16))"),
    ("// and % take integers", "tile // 2"),
    ("<< and >> take integers", "tile << 2"),
    ("and cannot take", "tile & tile"),
    ("exponent known at compile time", "2 ** n"),
    ("No integer type holds", "n + 2**64"),
    ("No integer type holds", "n.to(pl.uint64) > -1"),
    ("but got Array", "tile + x"),
    ("not slices", "x[1:]"),
    ("must be an integer", "x[0.5]"),
    ("cannot take 2 indices", "x[0, 0]"),
    ("needs 1 indices", "pl.load(x, (0, 0), (4,))"),
    ("takes an array", "pl.load(tile, 0, (4,))"),
    ("pl.gather", "pl.load(x, pl.arange(0, 4), (4,))"),
    ("pl.store", "x[0] = tile"),
    ("axes 0, 1 and 2", "pl.program_id(3)"),
    ("@pl.thread_kernel", "pl.thread_idx.x"),
    ("@pl.thread_kernel", "pl.shared((4,), pl.float32)"),
    ("@pl.thread_kernel", "pl.sync_threads()"),
    ("cannot launch another", "faulty[1](x, n)"),
]


def assert_refused(folder, decorator, cause, body):
    lines = [f"@{decorator}", "def faulty(x, n):", *textwrap.indent(body, "    ").splitlines()]
    number = next((i for i, line in enumerate(lines, 1) if line.endswith("#")), len(lines))
    (path := folder / "mine.py").write_text("\n".join(lines) + "\n")
    faulty = runpy.run_path(str(path), {"pl": pl, "math": math, "branching": branching, "LOG": []})["faulty"]
    faulty.__wrapped__.__globals__["faulty"] = faulty
    x = np.zeros(4, np.float32)
    with pytest.raises(pl.KernelError, match=cause) as caught:
        faulty[1, 1](x, 3)
    assert f"\n  mine.py:{number}   {lines[number - 1].strip()}" in str(caught.value)
    assert not x.any()


@pytest.mark.parametrize(("cause", "body"), REFUSED, ids=[body for _, body in REFUSED])
def test_a_tile_kernel_refuses(tmp_path, cause, body):
    assert_refused(tmp_path, "pl.kernel", cause, "tile = pl.zeros((4,))\n" + body)


@pytest.mark.parametrize(
    ("cause", "body"),
    [
        ("@pl.kernel", "pl.load(x, 0, (4,))"),
        ("@pl.kernel", "pl.program_id(0)"),
        ("Index 4 is out of range", "pl.shared((4,), pl.float32)[4]"),
    ],
)
def test_a_thread_kernel_refuses(tmp_path, cause, body):
    assert_refused(tmp_path, "pl.thread_kernel", cause, body)


def test_an_error_in_a_helper_shows_each_call():
    @pl.function
    def inner(n):
        return n[0]

    @pl.kernel
    def outer(n):
        if n:
            inner(n)

    with pytest.raises(
        pl.KernelError, match=r"\n  test_errors.py:\d+   return n\[0\]\n  test_errors.py:\d+   inner\(n\)$"
    ):
        outer[1](1)


def test_a_helper_returns_a_value_on_every_path_or_on_none():
    @pl.function
    def sometimes(n):
        if n:
            return 1

    @pl.kernel
    def caller(n):
        sometimes(n)

    with pytest.raises(pl.KernelError, match="on some run-time paths"):
        caller[1](1)


def test_a_kernel_returns_nothing():
    @pl.kernel
    def answer():
        return 42

    with pytest.raises(pl.KernelError, match="answer returns a value"):
        answer[1]()


def generator(x):
    yield x


@pytest.mark.parametrize("mark", [pl.kernel, pl.thread_kernel, pl.function])
def test_only_a_def_with_a_source_can_be_marked(mark):
    exec("def unreadable(): pass", namespace := {})
    functions = {"lambda": lambda: 1, "with def": itertools.count, "yield": generator}
    for cause, function in (functions | {"cannot be read": namespace["unreadable"]}).items():
        with pytest.raises(pl.KernelError, match=cause):
            mark(function)


@pytest.mark.parametrize("call", [lambda: pl.exp(1.0), lambda: pl.program_id(0), lambda: pl.function(branching)(1)])
def test_operations_work_only_inside_a_kernel(call):
    with pytest.raises(pl.KernelError, match="only inside a kernel"):
        call()
