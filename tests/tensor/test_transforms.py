"""`jvp`, `vjp`, `vmap`, `checkpoint` and `check_grads` as users call them. tests/graph/test_rules.py has each op's."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, DTypeError, GradientError, ShapeError, TraceError
from support.samples import softmax

MODES = pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])


def several(xp, p):
    return {"y": xp.tanh(p["x"] @ p["w"][0]), "z": [xp.sum(p["x"] ** 2) * p["w"][1]]}


def tree(make):
    return {"x": make((4, 3)), "w": [make((3, 2)), make(())]}


def converted(convert, *trees):
    return torch.utils._pytree.tree_map(convert, trees)


def assert_trees_close(ours, theirs):
    torch.utils._pytree.tree_map(lambda a, b: assert_allclose(a.numpy(), b.detach(), rtol=1e-10), ours, theirs)


@MODES
def test_jvp_and_vjp_take_trees(wrap, device, rng):
    p, t = (tree(lambda shape: rng.normal(size=shape)) for _ in range(2))
    g = {"y": rng.normal(size=(4, 2)), "z": [rng.normal(size=())]}
    theirs, ours = converted(torch.tensor, p, t, g), converted(pt.asarray, p, t, g)
    found = wrap(lambda p, t: pt.jvp(lambda p: several(pt, p), (p,), (dict(reversed(t.items())),)))(*ours[:2])
    assert_trees_close(found, torch.func.jvp(lambda p: several(torch, p), theirs[:1], theirs[1:2]))
    found = wrap(lambda p, g: pt.vjp(lambda p: several(pt, p), p)[1](g))(ours[0], ours[2])
    assert_trees_close(found, torch.func.vjp(lambda p: several(torch, p), theirs[0])[1](theirs[2]))


def test_a_pullback_can_be_used_again_and_under_other_transformations(device, rng):
    x, w = rng.normal(size=3), rng.normal(size=(3, 3))
    y, pullback, aux = pt.vjp(lambda x: (pt.sin(x @ pt.asarray(w)), "kept"), pt.asarray(x), has_aux=True)
    jacobian, eye = (w * np.cos(x @ w)).T, pt.asarray(np.eye(3))
    assert aux == "kept"
    assert_allclose(y.numpy(), np.sin(x @ w))
    assert_allclose([pullback(row)[0].numpy() for row in eye], jacobian)
    for wrapped in (pt.vmap(pullback), pt.jit(pt.vmap(pullback))):
        assert_allclose(wrapped(eye)[0].numpy(), jacobian)
    assert_allclose(pt.grad(lambda g: pt.sum(pullback(g)[0]))(eye[0]).numpy(), jacobian.sum(1))


def test_the_modes_nest_in_any_order(device):
    def forward(f):
        return lambda x: pt.jvp(f, (x,), (1.0,))[1]

    def reverse(f):
        return lambda x: pt.vjp(f, x)[1](1.0)[0]

    x = pt.asarray(0.7, dtype=pt.float64)
    for a, b, c in [(forward, forward, forward), (reverse, forward, pt.grad), (forward, reverse, reverse)]:
        assert_allclose(float(a(b(c(lambda x: x * pt.sin(x))))(x)), -3 * np.sin(0.7) - 0.7 * np.cos(0.7))
    # The inner derivative is by y alone, although x and y have one value.
    assert_allclose(float(forward(lambda x: x * forward(lambda y: x + y)(x))(x)), 1)


def test_a_module_has_tangents_by_name_and_gradients_for_each_example(device, rng):
    model, x = nn.Linear(3, 2), rng.normal(size=(5, 3)).astype(np.float32)
    t = {"bias": np.ones(2, np.float32), "weight": rng.normal(size=(2, 3)).astype(np.float32)}
    assert_allclose(pt.jvp(lambda m: m(pt.asarray(x)), (model,), (t,))[1].numpy(), x @ t["weight"].T + 1, atol=1e-5)
    each = pt.vmap(pt.grad(lambda m, x: pt.sum(m(x))), (None, 0))(model, x)
    assert_allclose(each["weight"].numpy(), np.stack([x, x], 1))


@MODES
def test_vmap_takes_axes_as_trees_and_nests(wrap, device, rng):
    a, b, c = rng.normal(size=(3, 4)), rng.normal(size=(3,)), rng.normal(size=(4, 3))

    def f(p, *, c):
        return {"sum": p["a"] + p["b"] + c, "fixed": p["b"] * 2, "spread": p["b"]}

    found = wrap(pt.vmap(f, ({"b": None, "a": -1},), {"sum": 1, "spread": 0, "fixed": None}))({"a": a, "b": b}, c=c)
    assert_allclose(found["sum"].numpy(), a + b[:, None] + c.T)
    assert_array_equal(found["fixed"].numpy(), 2 * b)
    assert_array_equal(found["spread"].numpy(), [b] * 4)
    assert_allclose(wrap(pt.vmap(pt.vmap(pt.matmul, (None, 1)), (0, None)))(a, c).numpy(), a @ c)
    assert pt.vmap(lambda x: x @ x)(pt.zeros((0, 3))).shape == (0,)
    assert pt.vmap(lambda: 1.0, axis_size=2)().numpy().tolist() == [1, 1]


def test_vmap_runs_a_users_kernel_slice_by_slice(device, rng):
    def rows(x):
        softmax[2](x, out := pt.empty_like(x), 8)
        return out

    x = rng.normal(size=(3, 2, 8)).astype(np.float32)
    assert_allclose(pt.vmap(rows)(x).numpy(), torch.softmax(torch.tensor(x), -1), rtol=1e-5)


@MODES
def test_checkpoint_saves_memory_and_changes_no_number(wrap, device):
    def block(x):
        for _ in range(8):
            x = pt.sin(x @ w)
        return nn.functional.dropout(x, 0.1)

    def run(mark):
        def loss(x):
            for _ in range(6):
                x = mark(block)(x)
            return pt.sum(x)

        pt.random.seed(1)
        pt.device().release_memory()
        before, gradient = pt.device().memory_stats().allocated, wrap(pt.grad(loss))(x).numpy()
        return gradient, pt.device().memory_stats().peak - before

    w, x = pt.random.normal((16, 16)) / 4, pt.random.normal((4096, 16))
    (plain, most), (again, fewer) = run(lambda f: f), run(pt.checkpoint)
    assert_allclose(again, plain, rtol=1e-4, atol=1e-6)
    assert fewer < 0.6 * most


def test_a_checkpointed_batch_norm_updates_its_statistics_once(device, rng):
    x, norms = pt.asarray(rng.normal(size=(6, 2)), dtype=pt.float32), [nn.BatchNorm1d(2), nn.BatchNorm1d(2)]
    plain = pt.grad(lambda m: pt.sum(m(x) ** 3))(norms[0])
    again = pt.grad(lambda m: pt.sum(pt.checkpoint(m)(x) ** 3))(norms[1])
    assert_allclose(again["weight"].numpy(), plain["weight"].numpy(), rtol=1e-4)
    assert_allclose(norms[1].running_mean.numpy(), 0.1 * x.numpy().mean(0), rtol=1e-5)


@pytest.mark.parametrize("dtype", [pt.float32, pt.float64])
def test_check_grads_finds_a_rule_that_is_five_percent_off(dtype, device, rng):
    def sine(factor, slope=pt.cos):
        f = pt.custom_vjp(lambda a, x: a * pt.sin(x))
        f.defvjp(lambda a, x: (f(a, x), (a, x)), lambda s, g: (g * pt.sin(s[1]), factor * g * s[0] * slope(s[1])))
        return f

    args = [pt.asarray(x, dtype=dtype) for x in rng.normal(size=(2, 7))]
    pt.check_grads(sine(1), args, order=2)
    with pytest.raises(GradientError, match="forward derivative by argument 1 is off"):
        pt.check_grads(sine(1.05), args)
    with pytest.raises(GradientError, match="reverse derivative by argument 1 is off"):
        pt.check_grads(sine(1.05), args, modes=["rev"])
    pt.check_grads(frozen := sine(1, lambda x: pt.stop_gradient(pt.cos(x))), args)
    with pytest.raises(GradientError, match="derivative of the reverse one by argument 1"):
        pt.check_grads(frozen, args, order=2, modes=["rev"])


def test_check_grads_takes_a_module_and_leaves_it_alone(device):
    model, x = nn.Linear(3, 2), pt.random.normal((4, 3))
    before = model.weight.numpy()
    pt.check_grads(lambda m, x: pt.tanh(m(x)), (model, x), order=2)
    with pytest.raises(GradientError, match="argument 0, bias"):
        pt.check_grads(lambda m: m(x) + pt.stop_gradient(m.bias), (model,))
    assert_array_equal(model.weight.numpy(), before)


def test_faults_are_named(device):
    x, total = pt.ones((2, 3)), pt.zeros(3)
    for error, message, call in [
        (ShapeError, "2 and 3", lambda: pt.vmap(pt.maximum, (0, 1))(x, x)),
        (ShapeError, "no axis 2", lambda: pt.vmap(pt.exp, 2)(x)),
        (ShapeError, "out_axes is None", lambda: pt.vmap(pt.exp, 0, None)(x)),
        (ArgumentError, r"in_axes is \(\*, \*\)", lambda: pt.vmap(pt.exp, (0, 0))(x)),
        (ArgumentError, "a tensor to map over", lambda: pt.vmap(pt.exp, None)(x)),
        (DTypeError, "not over Linear", lambda: pt.vmap(lambda m, x: m(x))(nn.Linear(3, 1), x)),
        (TraceError, "differs from slice to slice", lambda: pt.vmap(total.__iadd__)(x)),
        (ArgumentError, "two tuples", lambda: pt.jvp(pt.exp, x, x)),
        (ShapeError, r"\(3,\) is not \(2, 3\)", lambda: pt.jvp(pt.exp, (x,), (total,))),
        (ArgumentError, "structure of the results", lambda: pt.vjp(lambda x: (x, x), x)[1](x)),
        (ArgumentError, "as a tuple", lambda: pt.check_grads(pt.exp, x)),
        (ArgumentError, "float argument", lambda: pt.check_grads(abs, (pt.arange(2),))),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not total.numpy().any()


def test_stop_gradient_takes_a_tree(device):
    found = pt.grad(lambda x: x * pt.stop_gradient({"a": [x * x, None]})["a"][0])(3.0)
    assert float(found) == 9


@pytest.mark.parametrize(
    "root",
    [
        lambda x: pt.cond(x >= 0, pt.sqrt, lambda x: x, x),
        lambda x: pt.while_loop(lambda s: s[0] >= 0, lambda s: (-1, pt.sqrt(s[1])), (x, x))[1],
    ],
    ids=["cond", "while_loop"],
)
def test_an_idle_slice_adds_nothing_to_an_infinite_slope(device, root):
    slopes = pt.jit(pt.grad(lambda x: pt.sum(pt.vmap(root)(x))))(pt.asarray([0.0, 4.0, -1.0]))
    assert_array_equal(slopes.numpy(), [np.inf, 0.25, 1])


def one_step(f):
    return lambda w, x: pt.while_loop(lambda s: s[0], lambda s: (False, f(w, s[1])), (x[0] >= 0, x))[1]


def one_branch(f):
    return lambda w, x: pt.cond(x[0] >= 0, f, lambda w, x: x, w, x)


def carried(w, x):
    return pt.scan(lambda c, _: (pt.sqrt(c * x), None), w[0], length=2)[0]


# The first slice's x has a 0, where a root's slope is infinite.
STEEP = {
    "elementwise": (one_branch, lambda w, x: pt.sqrt(w[0] * (x + 1) - w[1])),
    "in a loop": (one_step, lambda w, x: pt.sqrt(w[0] * (x + 1) - w[1])),
    "a product": (one_branch, lambda w, x: pt.sqrt((x + 1) @ w - 3)),
    "a product of an infinity": (one_branch, lambda w, x: (1 / x) @ w),
    "a gather": (one_branch, lambda w, x: pt.sqrt(w[0][pt.astype(x, pt.int64)] - 1)),
    "nested": (one_branch, pt.checkpoint(lambda w, x: pt.cond(x[1] > 0, lambda: pt.sqrt(w[1] + x - 1), lambda: x))),
    "a carry": (one_branch, lambda w, x: carried(w - 1, x + 1)),
}


@pytest.mark.parametrize("case", STEEP)
def test_idle_slices_leave_a_shared_infinite_gradient_infinite(device, case):
    (only_some, f), w, xs = STEEP[case], pt.ones((2, 2)), pt.asarray([[0.0, 1], [-1, 1], [1, 1]])
    expected = sum(pt.grad(lambda w: pt.sum(f(w, xs[i])))(w).numpy() for i in (0, 2))
    assert np.isinf(expected).any() and not np.isnan(expected).any()
    found = pt.jit(pt.grad(lambda w: pt.sum(pt.vmap(only_some(f), (None, 0))(w, xs))))(w)
    assert_allclose(found.numpy(), expected, rtol=1e-6)


def test_each_slice_draws_its_own_random_numbers(device):
    def draws(x):
        return pt.vmap(pt.vmap(lambda y: y + pt.random.uniform((500,), dtype=pt.float64)))(x)

    found = []
    for function in (draws, pt.jit(draws)):
        pt.random.seed(7)
        found.append([function(pt.zeros((3, 3))).numpy().reshape(9, 500) for _ in range(2)])
    assert_array_equal(*found)
    rows = np.concatenate(found[0])
    assert len(np.unique(rows)) == rows.size
    assert abs(np.corrcoef(rows) - np.eye(18)).max() < 0.2  # 4.5 standard deviations.


def test_each_example_has_its_own_dropout_mask_and_its_gradient_the_same(device):
    def kept(x):
        return pt.sum(y := nn.functional.dropout(x, 0.5)), y

    slopes, outputs = pt.vmap(pt.grad(kept, has_aux=True))(pt.ones((4, 64)))
    assert_array_equal(slopes.numpy(), outputs.numpy())
    assert len(np.unique(outputs.numpy(), axis=0)) == 4
