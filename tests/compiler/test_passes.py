"""What each pass does to a graph, as `explain` shows it, and that none changes a number."""

import gc
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad.runtime.arena import Arena


def layers(function, *args):
    return pt.explain(function, *args, layers=["graph", "pruned", "optimized", "formulas", "partitioned"]).layers


def formulas(function, *args):
    return layers(function, *args)["formulas"].splitlines()


def test_pruning_reaches_into_loops(device):
    def f(x):
        pt.tanh(x)
        return pt.scan(lambda c, _: ((pt.sin(c[0]), pt.cos(c[1])), pt.exp(c[0])), (x, x), length=3)[0][0]

    shown = layers(f, pt.ones(2))
    for name in ("tanh", "cos", "exp"):
        assert f"{name}(" in shown["graph"] and f"{name}(" not in shown["pruned"]
    assert "sin(" in shown["pruned"] and "NextIteration" in shown["partitioned"]


def test_constants_fold_and_equal_nodes_merge(device):
    def f(x):
        six = pt.full(2, 2.0) * 3
        return pt.cond(six[0] < 7, lambda: (pt.exp(x * 1) + -six) * pt.exp(x / 1), lambda: x)

    assert formulas(f, pt.ones(2)) == ["t1 = exp(x)", "result = (t1 + -6) * t1"]
    assert "one plan" in layers(f, pt.ones(2))["partitioned"]


def test_what_every_step_of_a_scan_shares_is_computed_before_it(device):
    shown = layers(lambda x, w: pt.scan(lambda c, _: (c * pt.exp(w), None), x, length=3)[0], pt.ones(2), pt.ones(2))
    assert shown["optimized"].index("exp(") < shown["optimized"].index("while(")


@pytest.mark.parametrize("dtype", [pt.float16, pt.float32, pt.int8], ids=str)
def test_algebra_changes_no_bit(dtype, device):
    special = [0.0, -0.0, 1.5, -np.inf, np.nan, 1e-7] if dtype.is_float else [0, -128, 127, 3]

    def f(x):
        big, third = pt.full((), 100, dtype=dtype), pt.ones((), dtype=pt.float32) / 3
        return [x + 0, x - 0, x * 0, x * 1, x * -1, x - x, 1 + -x, big * big * big, pt.astype(third, dtype), x - -0.0]

    x = pt.asarray(special, dtype=dtype)
    for eager, compiled in zip(f(x), pt.jit(f)(x), strict=True):
        a, b = (y.numpy().astype(np.float64) for y in (eager, compiled))
        assert_array_equal(a, b)
        assert_array_equal(np.signbit(a) | np.isnan(a), np.signbit(b) | np.isnan(b))


def test_a_simplified_result_does_not_follow_borrowed_memory():
    array = np.ones(3, np.float32)
    result = pt.jit(lambda x: x * 1)(pt.from_dlpack(array))
    array[:] = 2
    assert_array_equal(result.numpy(), 1)


def test_a_gradients_formulas_are_python_that_gives_its_value(device, rng):
    def loss(x, y):
        return -((x - y) ** 2) / (1 + pt.exp(-x * y)) - (x - (y - pt.log(y))) * x**y

    x, y = rng.uniform(0.5, 2, 2)
    gradient, names = pt.grad(loss, (0, 1)), {"x": x, "y": y, "result": {}, **vars(np), "equal": np.equal}
    exec("\n".join(formulas(gradient, *(args := [pt.asarray(x), pt.asarray(y)]))), names)
    assert_allclose(list(names["result"].values()), [float(each) for each in gradient(*args)])
    assert formulas(pt.grad(lambda w, x: pt.sum(pt.tanh(x @ w))), pt.ones((2, 3)), pt.ones((4, 2))) == [
        "t1 = tanh(x @ w)",
        "result = x.mT @ (1 - t1 * t1)",
    ]


def chain(x, n):
    for _ in range(n):
        x = pt.sin(x[::-1] @ pt.ones((2, 2)))
    return pt.sum(x)


def test_tracing_and_planning_take_linear_work_and_no_recursion(monkeypatch):
    def calls(n):
        count = [0]
        gc.collect()
        sys.setprofile(lambda *_: count.__setitem__(0, count[0] + 1))
        try:
            pt.jit(pt.grad(lambda x: chain(x, n)))(x)
        finally:
            sys.setprofile(None)
        return count[0] / n

    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    x = pt.ones((2, 2))
    calls(3)
    assert calls(350) < 1.05 * calls(50)  # Each step has several nodes, so that is deeper than Python recurses.


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 50)), max_size=60))
def test_the_arena_never_overlaps_blocks_and_joins_holes(moves):
    arena, alive = Arena(), []
    for size, victim in moves:
        start = arena.take(size)
        assert start + size <= arena.size and all(start + size <= a or a + n <= start or not n * size for a, n in alive)
        alive.append((start, size))
        if victim < len(alive):
            arena.give_back(*alive.pop(victim))
    for block in alive:
        arena.give_back(*block)
    assert arena.take(whole := arena.size) == 0 and arena.size == whole
