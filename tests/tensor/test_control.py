"""`cond`, `while_loop` and `scan`, and their derivatives, against Python's own control flow on PyTorch."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import lang as pl
from pentad import nn
from pentad.errors import ArgumentError, DTypeError, IndexingError, KernelError, ShapeError, TraceError
from support.control import Python

TORCH = Python(torch)
MODES = pytest.mark.parametrize("wrap", [lambda f: f, pt.jit], ids=["eager", "jit"])


def branch(xp, x, w):
    return xp.sum(xp.cond(xp.sum(x) > 0, lambda y: xp.tanh(y @ w), lambda y: y * y, x) ** 2)


def doubling(xp, x, w):
    count, y = xp.while_loop(
        lambda s: xp.sum(s[1] * s[1]) < 300, lambda s: (s[0] + 1, 1.3 * s[1] + xp.sin(s[1] @ w)), (0, x)
    )
    return xp.sum(xp.sin(y)) * count


def recurrence(xp, x, w, **options):
    def step(h, row):
        h = xp.tanh(h @ w + row)
        return h, h * row

    last, ys = xp.scan(step, x[0], x, **options)
    return xp.sum(last) + xp.sum(ys * x)


def unrolled_backward(xp, x, w):
    return recurrence(xp, x, w, reverse=True, unroll=2)


def nested(xp, x, w):
    def step(h, row):
        def grow(y):
            return xp.cond(y[0] > y[1], lambda: y * 1.5 + 0.1 * row, lambda: y * 1.4 + 0.1 * xp.sin(y @ w))

        y = xp.while_loop(lambda y: xp.sum(y * y) < 20, grow, h + row)
        return xp.tanh(y), xp.sum(y)

    return xp.sum(xp.scan(step, x[0], x)[1] ** 2)


def scan_in_while(xp, x, w):
    def body(state):
        return state[0] + 1, xp.scan(lambda h, row: (xp.sin(h + row @ w), h), x[0], state[1])[1]

    return xp.sum(xp.while_loop(lambda state: state[0] < 3, body, (0, x))[1] ** 2)


PROGRAMS = [branch, doubling, recurrence, unrolled_backward, nested, scan_in_while]


def operands(rng):
    return rng.normal(size=(5, 3)), rng.normal(size=(3, 3)) / 2


@pytest.mark.parametrize("program", PROGRAMS)
@MODES
def test_values_and_gradients_follow_pythons(program, wrap, device, rng):
    ours = wrap(pt.value_and_grad(lambda x, w: program(pt, x, w), (0, 1)))
    x, w = operands(rng)
    for scale in (1, -1, 0.01):  # Other branches, and other numbers of trips.
        leaves = [torch.tensor(a, requires_grad=True) for a in (scale * x, w)]
        expected = program(TORCH, *leaves)
        value, found = ours(pt.asarray(scale * x), pt.asarray(w))
        assert_allclose(float(value), expected.item(), rtol=1e-10)
        for a, b in zip(found, torch.autograd.grad(expected, leaves, materialize_grads=True), strict=True):
            assert_allclose(a.numpy(), b, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("program", [branch, doubling, recurrence, nested])
def test_second_derivatives_in_both_orders(program, device, rng):
    (x, w), v = operands(rng), rng.normal(size=(3, 3))
    expected = torch.autograd.functional.hvp(lambda w: program(TORCH, torch.tensor(x), w), *map(torch.tensor, (w, v)))[
        1
    ]
    x, w, v = map(pt.asarray, (x, w, v))
    gradient = pt.grad(lambda w: program(pt, x, w))
    assert_allclose(pt.jit(lambda w: pt.jvp(gradient, (w,), (v,))[1])(w).numpy(), expected, rtol=1e-7, atol=1e-9)
    assert_allclose(pt.jit(pt.grad(lambda w: pt.sum(gradient(w) * v)))(w).numpy(), expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("program", [branch, doubling, unrolled_backward, nested])
def test_vmap_lets_each_slice_go_its_own_way(program, device, rng):
    x, w = operands(rng)
    xs = np.stack([x, -x, 0.01 * x, 30 * x])
    values, found = pt.jit(pt.vmap(pt.value_and_grad(lambda w, x: program(pt, x, w)), (None, 0)))(w, xs)
    summed = pt.jit(pt.grad(lambda w: pt.sum(pt.vmap(lambda x: program(pt, x, w))(xs))))(w)
    leaf = torch.tensor(w, requires_grad=True)
    expected = [program(TORCH, torch.tensor(each), leaf) + 0 * leaf.sum() for each in xs]
    gradients = np.stack([torch.autograd.grad(each, leaf)[0] for each in expected])
    assert_allclose(values.numpy(), [each.item() for each in expected], rtol=1e-10)
    assert_allclose(found.numpy(), gradients, rtol=1e-8, atol=1e-10)
    assert_allclose(summed.numpy(), gradients.sum(0), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("trips", [0, 1, 2, 255, 256, 700])
def test_a_gradient_takes_more_trips_than_it_has_checkpoints(trips, device):
    def power(x, n):
        return pt.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * x), (0, 1.0))[1]

    found = pt.jit(pt.grad(power))(pt.asarray(1.001, dtype=pt.float64), pt.asarray(trips))
    assert_allclose(float(found), trips * 1.001 ** (trips - 1), rtol=1e-11)


def test_a_variable_that_only_the_test_reads_gives_no_nan(device):
    def root(a):  # The last error is exactly 0, where sqrt has no slope.
        def step(s):
            return (new := (s[0] + a / s[0]) / 2), pt.sqrt((new - s[0]) ** 2)

        return pt.while_loop(lambda s: s[1] > 0, step, (a, 1.0))[0]

    a = pt.asarray(4.0, dtype=pt.float64)
    assert_allclose([float(pt.grad(root)(a)), float(pt.jvp(root, (a,), (1.0,))[1])], 0.25)


def test_an_idle_slice_neither_indexes_nor_spoils_the_gradient(device):
    table = pt.asarray([1.0, 2.0, 4.0])

    def rest(i):
        return pt.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + table[s[0]]), (i, 0.0))[1]

    assert_array_equal(pt.vmap(rest)(pt.arange(4)).numpy(), [7, 6, 4, 0])
    safe = pt.vmap(lambda x: pt.cond(x > 0, pt.sqrt, lambda x: -x, x))
    assert_array_equal(pt.grad(lambda x: pt.sum(safe(x)))(pt.asarray([4.0, 0.0, -1.0])).numpy(), [0.25, -1, -1])


@pytest.mark.every_device
def test_only_the_chosen_branch_runs(device):
    pick = pt.jit(lambda x, i: pt.cond(i < 3, lambda: x[i], lambda: -1))
    x = pt.asarray([5.0, 6.0, 7.0])
    assert [float(pick(x, pt.asarray(i))) for i in (2, 9)] == [7, -1]
    with pytest.raises(IndexingError):
        pick(x, pt.asarray(-9)).numpy()
    assert float(pick(x, pt.asarray(0))) == 5


@MODES
def test_a_body_assigns_outer_tensors_as_often_as_it_runs(wrap, device):
    calls, odd = pt.zeros((), dtype=pt.int64), pt.zeros(2)

    def mark():
        odd[0] += 1

    def body(i):
        calls[...] += 1
        local = pt.asarray(odd)
        local += 100
        pt.cond(i % 2 == 1, mark, lambda: None)
        return i + 1

    run = wrap(lambda n: pt.while_loop(lambda i: i < n, body, 0))
    assert [int(run(pt.asarray(n))) for n in (5, 0, 2)] == [5, 0, 2]
    assert int(calls) == 7 and odd.numpy().tolist() == [3, 0]


def test_each_step_draws_new_numbers_and_the_gradient_sees_the_same(device):
    pt.random.seed(3)
    expected = np.stack([pt.random.uniform(4).numpy() for _ in range(4)])
    pt.random.seed(3)
    total = pt.grad(lambda x: pt.sum(pt.scan(lambda c, _: (c, x * pt.random.uniform(4)), 0, length=3)[1]))(pt.ones(4))
    assert_allclose(total.numpy(), expected[:3].sum(0), rtol=1e-6)
    assert_array_equal(pt.random.uniform(4).numpy(), expected[3])


def test_a_module_trains_inside_a_scan(device, rng):
    cell, xs = nn.Linear(3, 3), pt.asarray(rng.normal(size=(4, 2, 3)), dtype=pt.float32)

    def looped(m):
        h = xs[0]
        for x in xs:
            h = pt.tanh(m(h) + x)
        return pt.sum(h)

    found = pt.jit(pt.grad(lambda m: pt.sum(pt.scan(lambda h, x: (pt.tanh(m(h) + x), None), xs[0], xs)[0])))(cell)
    for name, expected in pt.grad(looped)(cell).items():
        assert_allclose(found[name].numpy(), expected.numpy(), rtol=1e-4, atol=1e-6)


def test_a_users_rule_holds_inside_a_loop_and_under_vmap(device):
    scaled = pt.custom_vjp(lambda x, k: x)
    scaled.defvjp(lambda x, k: (x, k), lambda k, g: (g * k, None))

    def chain(x, ks):
        return pt.scan(lambda c, k: (scaled(c, k), None), x, ks)[0]

    ks = pt.asarray([[2.0, 3.0, 4.0], [1.0, 1.0, 5.0]])
    assert float(pt.grad(chain)(1.0, ks[0])) == 24 == float(pt.jvp(lambda x: chain(x, ks[0]), (1.0,), (1.0,))[1])
    assert pt.grad(lambda x: pt.sum(pt.vmap(chain)(x, ks)))(pt.ones(2)).numpy().tolist() == [24, 5]


@pl.thread_kernel
def say(x):
    assert x[0] < 50, "too large"
    print("saw", x[0])


@MODES
def test_kernels_print_and_assert_in_order(wrap, device, capfd):
    def tell(i):
        say[1, 1](pt.reshape(i, (1,)))
        return i + 1

    @wrap
    def run(n):
        tell(n - 10)
        pt.while_loop(lambda i: i < n, tell, n - 2)
        tell(n + 10)

    run(pt.asarray(3))
    pt.device().synchronize()
    assert capfd.readouterr().out.split()[1::2] == ["-7", "1", "2", "13"]
    with pytest.raises(KernelError, match="too large"):
        pt.while_loop(lambda i: i < 52, tell, 50).numpy()


@pytest.mark.parametrize("length", [0, 1, 5])
@pytest.mark.parametrize("unroll", [1, 3, True])
def test_scan_takes_trees_and_any_length(length, unroll, device, rng):
    xs = {"a": rng.normal(size=(length, 2)), "empty": np.zeros((length, 0)), "none": None}

    def step(carry, x):
        return {"count": carry["count"] + 1, "sum": carry["sum"] + x["a"][0]}, (carry["sum"], x["empty"], x["a"] * 1j)

    last, (sums, empty, turned) = pt.scan(step, {"sum": 0.0, "count": 0}, xs, unroll=unroll)
    assert int(last["count"]) == length and last["sum"].dtype == pt.float64 and empty.shape == (length, 0)
    assert_allclose(sums.numpy(), np.cumsum(xs["a"][:, 0]) - xs["a"][:, 0], atol=1e-12)
    assert_array_equal(turned.numpy(), xs["a"] * 1j)


def test_a_carry_may_change_its_layout_or_swap_places(device, rng):
    a, b = rng.normal(size=(2, 3, 3))
    x, y = pt.asarray(a), pt.asarray(b)
    first, second = pt.jit(lambda x, y: pt.scan(lambda c, _: ((c[1].T, c[0][::-1]), None), (x, y), length=3)[0])(x, y)
    assert_array_equal(first.numpy(), b.T[::-1].T)
    assert_array_equal(second.numpy(), a[::-1].T[::-1])


@pytest.mark.optimized
def test_a_loop_updates_in_place_and_leaves_its_operand_alone(device):
    def fill(x, n):
        def body(state):
            i, y = state
            y[i] = i
            return i + 1, y

        return pt.while_loop(lambda state: state[0] < n, body, (0, x))[1]

    x, run = pt.asarray(np.zeros(1000, np.int64)), pt.jit(fill)
    run(x, pt.asarray(1))
    ten = pt.asarray(10)
    with pt.profile() as recording:
        y = run(x, ten)
    assert y.numpy()[:11].tolist() == [*range(10), 0] and not x.numpy().any()
    copied = sum(row.bytes for row in recording.report().kernels)
    assert 2 * 8000 <= copied < 3 * 8000


def test_a_python_if_names_its_line_and_the_remedy(device):
    def absolute(x):
        return x if x > 0 else -x

    line = rf"test_control.py:{absolute.__code__.co_firstlineno + 1} +return x if x > 0.*\n.*pentad.cond"
    for run in (pt.jit(absolute), lambda x: pt.cond(True, absolute, absolute, x), lambda x: pt.vmap(absolute)(x[None])):
        with pytest.raises(TraceError, match=line):
            run(pt.asarray(1.0))


def test_faults_are_named(device):
    x, kept = pt.ones(3), []
    for error, message, call in [
        (ShapeError, r"one bool.*\(3,\)", lambda: pt.cond(x > 0, lambda: x, lambda: x)),
        (ShapeError, r"\(3,\) and \(2,\)", lambda: pt.cond(True, lambda: x, lambda: x[:2])),
        (TraceError, r"structure: \* and \(\*, \*\)", lambda: pt.cond(True, lambda: x, lambda: (x, x))),
        (TraceError, "a tensor and None", lambda: pt.cond(True, lambda: x, lambda: None)),
        (DTypeError, "float32 and bool", lambda: pt.while_loop(lambda y: y[0] < 0, lambda y: y > 0, x)),
        (DTypeError, "predicate", lambda: pt.while_loop(lambda y: None, lambda y: y, x)),
        (ShapeError, "3 and 2", lambda: pt.scan(lambda c, y: (c, y), 0, (x, x[:2]))),
        (ArgumentError, "xs, or a length", lambda: pt.scan(lambda c, y: (c, y), 0)),
        (ArgumentError, "returns a pair", lambda: pt.scan(lambda c, y: c, 0, x)),
        (ArgumentError, "takes a function", lambda: pt.cond(True, x, x)),
        (TraceError, "used outside", lambda: (pt.scan(lambda c, y: (c, kept.append(y + 1)), 0, x), kept[0].numpy())),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize(
    "around",
    [
        lambda f: pt.cond(True, f, f),
        lambda f: pt.scan(lambda c, _: (c, f()), 0, length=1)[1],
        lambda f: pt.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, f()), (0, pt.zeros(2)))[1],
        lambda f: pt.vmap(f, axis_size=1)(),
        lambda f: pt.checkpoint(f)(),
    ],
    ids=["cond", "scan", "while_loop", "vmap", "checkpoint"],
)
def test_a_body_is_differentiated_by_a_constant_that_it_captures(around, device):
    def cubes(w):
        return pt.sum(around(lambda: w**3))

    found = pt.jit(lambda: (pt.grad(cubes)(w := pt.full(2, 2.0)), pt.jvp(cubes, (w,), (pt.ones(2),))[1]))()
    assert [x.numpy().tolist() for x in found] == [[12, 12], 24]


def averaged(xp, xs):
    def step(state, x):
        i, mean, total = state
        i += 1
        total += x * 0.5**i
        return (i, mean + (x - mean) / i, total), xp.cond(x > 0, lambda: i * x, lambda: x)

    (_, mean, total), ys = xp.scan(step, (0, 0, 0.0), xs)
    return mean, total, ys


def swapped(xp, xs):
    return xp.scan(lambda c, x: ((c[1], c[0] + x), x), (0, 0.5), xs)[0]


def counted_twice(xp, xs):
    def outer(s):
        return s[0] + 1, xp.while_loop(lambda t: t[0] < 3, lambda t: (t[0] + 1, t[1] + t[0] * xs), s)[1]

    return xp.while_loop(lambda s: s[0] < 3, outer, (0, xs))[1:]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("program", [averaged, swapped, counted_twice])
def test_a_number_in_the_carry_promotes_as_a_number(program, dtype, device):
    xs = np.array([0.1, -2, 3], dtype)
    for found, expected in zip(program(pt, pt.asarray(xs)), program(Python(np), xs), strict=True):
        assert found.numpy().dtype == expected.dtype
        assert_allclose(found.numpy(), expected, rtol=10 * np.finfo(dtype).eps)


def test_a_carry_lies_where_it_is_computed(device):
    step = pt.asarray(2.0, device="emulator")
    last = pt.while_loop(lambda c: c < 5, lambda c: c + step, 0)
    assert float(last) == 6 and last.device == "emulator"

    @pt.jit
    def placed(x):
        with pt.device("emulator"):
            return pt.while_loop(lambda c: c < 5, lambda c: c + x, x)

    assert placed(pt.asarray(2.0)).device == "emulator"


@MODES
def test_a_branch_has_its_own_lists_and_dictionaries(wrap, device):
    def doubled(state):
        state["x"] = state["x"] * 2
        return state

    run = wrap(lambda x: pt.cond(x > 0, doubled, lambda state: state, {"x": x})["x"])
    assert [float(run(pt.asarray(x))) for x in (3.0, -3.0)] == [6, -3]


@MODES
def test_python_cannot_carry_a_tensor_out_of_a_body(wrap, device):
    def leak(control, x):
        box = [x]
        control(lambda *_: box.append(box.pop() + 1) or (None, None))
        return box[0]

    for control in (lambda f: pt.cond(False, f, lambda: (None, None)), lambda f: pt.scan(f, None, length=3)):
        with pytest.raises(TraceError, match="used outside"):
            wrap(leak)(control, pt.ones(())).numpy()
    with pytest.raises(TraceError, match="only in tuples"):
        pt.while_loop(lambda s: s.x < 3, lambda s: SimpleNamespace(x=s.x + 1), SimpleNamespace(x=pt.ones(())))


@pytest.mark.parametrize("dtype", [pt.float32, pt.bfloat16])
def test_the_gradient_of_a_lookup_costs_a_step_only_its_rows(dtype, device):
    def total(table, rows):
        return pt.scan(lambda c, i: (c + pt.sum(table[i] ** 2 + table[i + 1], dtype=pt.float32), None), 0.0, rows)[0]

    table, rows, expected = pt.ones((4096, 2), dtype=dtype), np.arange(40) % 7, np.zeros((4096, 2))
    np.add.at(expected, rows, 2)
    np.add.at(expected, rows + 1, 1)
    assert_array_equal(pt.grad(total)(table, pt.asarray(rows)).numpy(), expected)
    kernels = pt.explain(pt.grad(total), table, pt.asarray(rows), layers="fused").kernels
    assert not any("add" in kernel.ops and kernel.bytes > table.size for kernel in kernels)


def test_vmap_takes_a_long_chain_of_branches(device):
    def chain(x, n, k=0):
        return x if k == 24 else pt.cond(n == k, lambda: x + k, lambda: chain(x, n, k + 1))

    assert pt.vmap(chain, (0, None))(pt.arange(2), pt.asarray(20)).numpy().tolist() == [20, 21]
