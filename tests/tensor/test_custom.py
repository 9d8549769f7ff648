"""`custom_vjp`: `grad` follows the user's rule, and never drops a gradient without a word."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import lang as pl
from pentad.errors import ArgumentError, ShapeError, TraceError
from pentad.runtime import cache
from support.comparing import both_ways, check_gradients, normal


@pl.kernel
def apply(function: pl.const, x, out):
    pl.store(out, 0, function(pl.load(x, 0, (64,))))


def by_kernel(function):
    def run(x):
        apply[1](function, x, out := pt.empty_like(x))
        return out

    return pt.custom_vjp(run)


sin, cos = by_kernel(pl.sin), by_kernel(pl.cos)
sin.defvjp(lambda x: (sin(x), x), lambda x, g: (g * cos(x),))
cos.defvjp(lambda x: (cos(x), x), lambda x, g: (-g * sin(x),))


@pytest.mark.every_device
@pytest.mark.parametrize("order", [1, 2])
def test_a_kernel_gets_its_gradients_from_its_rule(device, rng, order):
    check_gradients(lambda x: sin(x * x) * x, lambda x: torch.sin(x * x) * x, normal(rng, 50), order=order)


def test_a_second_eager_gradient_plans_nothing(device):
    gradient = pt.grad(lambda x: pt.sum(sin(x) * 2))
    gradient(pt.zeros(5) + 1)
    before = cache.counts["planned"]
    np.testing.assert_allclose(gradient(pt.zeros(5)).numpy(), 2)
    assert cache.counts["planned"] == before


def test_the_rule_gets_all_results_at_once_with_zeros_for_unused_ones(device, rng):
    def backward(limit, _, g):
        scale = limit / pt.sqrt(sum(pt.sum(g[key] ** 2) for key in "abc"))
        return ({key: g[key] * scale for key in "abc"},)

    clip = pt.custom_vjp(lambda limit, tree: tree, nondiff_argnums=(0,))
    clip.defvjp(lambda limit, tree: (tree, None), backward)

    def loss(a, b, c):
        tree = clip(2.0, tree={"a": a, "b": b, "c": c})
        return 3 * pt.sum(tree["a"]) + 4 * pt.sum(tree["b"])

    for found in both_ways(pt.grad(loss, (0, 1, 2)), *(normal(rng, 1) for _ in range(3))):
        np.testing.assert_allclose([float(x[0]) for x in found], [1.2, 1.6, 0], rtol=1e-6)


def test_one_tensor_twice_integers_and_none(device, rng):
    scale = pt.custom_vjp(lambda x, y, z, n: x * y * pt.astype(n, x.dtype))
    scale.defvjp(lambda *xs: (scale(*xs), xs), lambda s, g: (g * s[1] * 3, g * s[0] * 3, None, None))
    x, n = normal(rng, 4), np.full(4, 3)
    check_gradients(lambda x, n: scale(x, x, x, n), lambda x, n: x * x * n, x, n)


def test_what_was_saved_outlasts_a_later_assignment(device):
    exp = pt.custom_vjp(pt.exp)
    exp.defvjp(lambda x: (y := pt.exp(x), y), lambda y, g: (g * y,))

    def loss(x):
        y = exp(x)
        y *= 2
        return pt.sum(y)

    np.testing.assert_allclose(pt.grad(loss)(pt.ones(2)).numpy(), 2 * np.e, rtol=1e-6)


def test_outside_grad_only_the_function_runs(device):
    double = pt.custom_vjp(lambda x: 2 * x)
    assert [float(x) for x in both_ways(double, np.float32(4))] == [8, 8]


def test_a_captured_tensor_cannot_lose_its_gradient(device):
    def loss(x, w, read):
        times = pt.custom_vjp(lambda x: x * read(w))
        times.defvjp(lambda x: (times(x), None), lambda _, g: (g * w,))
        return times(x)

    assert float(pt.grad(loss)(2.0, pt.asarray(3.0), pt.asarray)) == 3
    assert list(map(float, pt.grad(loss, (0, 1))(2.0, 3.0, pt.stop_gradient))) == [3, 0]
    with pytest.raises(TraceError, match="for which its rule gives no gradient"):
        pt.grad(loss, (0, 1))(2.0, 3.0, pt.asarray)


def plain(x):
    return x, None


def writes(x):
    x += 1
    return x, None


@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (None, TraceError, "no derivative yet"),
        ((lambda x: x, print), ArgumentError, r"a pair: \(result, saved\)"),
        ((writes, print), TraceError, "cannot write to its arguments"),
        ((plain, lambda _, g: g), ArgumentError, "a tuple with a gradient for each of 1"),
        ((plain, lambda _, g: (g, g)), ArgumentError, "not 2 items"),
        ((plain, lambda _, g: (g[:1],)), ShapeError, r"shape \(1,\) for an argument of \(3,\)"),
        ((plain, lambda _, g: ([g],)), ArgumentError, "a list as the gradient"),
    ],
)
def test_a_fault_is_named(rule, error, message):
    function = pt.custom_vjp(lambda x: x)
    if rule:
        function.defvjp(*rule)
    with pytest.raises(error, match=message):
        pt.grad(lambda x: pt.sum(function(x)))(pt.ones(3, device="cpu"))


def test_an_outer_grad_looks_inside_the_forward_function(device):
    """JAX gives 6 too."""
    triple = pt.custom_vjp(lambda x: x)
    triple.defvjp(lambda x: (x * 1, None), lambda _, g: (3 * g,))
    assert float(pt.grad(pt.grad(lambda x: triple(x) ** 2))(1.0)) == 6


def test_a_method(device):
    class Reversal:
        strength = 2.0
        apply = pt.custom_vjp(lambda self, x: x, nondiff_argnums=(0,))
        apply.defvjp(lambda self, x: (x, None), lambda self, _, g: (-self.strength * g,))

    assert float(pt.grad(Reversal().apply)(1.0)) == -2


@pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])
def test_a_rule_may_take_derivatives_itself(wrap, device):
    def square(x):
        return x * x

    for pair in [
        (lambda x: (x * x, x), lambda x, g: pt.vjp(square, x)[1](g)),
        (lambda x: pt.vjp(square, x), lambda pullback, g: pullback(g)),
        (pt.value_and_grad(square), lambda slope, g: (slope * g,)),
    ]:
        (f := pt.custom_vjp(square)).defvjp(*pair)
        assert float(wrap(pt.grad(lambda x, f=f: f(f(x))))(pt.asarray(2.0))) == 4 * 2**3


@pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])
def test_a_rule_assigns_at_each_call_of_a_pullback(wrap, device):
    seen, tap = pt.ones(()), pt.custom_vjp(lambda x: x)
    tap.defvjp(lambda x: (x, None), lambda _, g: (seen.__iadd__(g) * 1,))

    def run():
        pullback = pt.vjp(lambda x: tap(x) * seen, 1.0)[1]
        return pullback(2.0)[0], pullback(3.0)[0]

    assert [float(x) for x in (*wrap(run)(), seen)] == [3, 6, 6]
