"""Every op's derivative against finite differences, and its rule for `vmap` against a loop."""

import pytest
from numpy.testing import assert_allclose

import pentad as pt
from pentad.graph import autodiff, smooth
from pentad.graph.node import Op
from pentad.graph.ordering import TimesPowerOfTwo
from pentad.nn import functional as F
from pentad.tensor.handle import apply

V, M, IMAGES, HEADS = (5,), (3, 5), (2, 2, 5, 4), (2, 3, 4)


def scatter(x, rows):
    x = pt.asarray(x)
    x[[2, 0, 2]] = rows
    return x


def set_slice(x, y):
    x = pt.asarray(x)
    x[1, ::-1] = y
    return x


def dropping(q, k, v):
    pt.random.seed(0)
    return F.scaled_dot_product_attention(q, k, v, dropout_p=0.3)


def positive(x):
    return x * x + 0.3


def in_some_slices(rows, w, b):
    return pt.vmap(lambda x: pt.cond(x[0] > 0, lambda: pt.sin(x @ w + b), lambda: b * x[1]))(rows)


sine = pt.custom_vjp(lambda x: pt.sin(x))
sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * pt.cos(x),))

# A function, and the shapes of its operands, which are uniform in (-0.9, 0.9).
CASES = {
    **{
        name: (getattr(pt, name), V)
        for name in smooth._FUNCTIONS
        if "log" not in name and name not in ("sqrt", "acosh")
    },
    **{
        name: (lambda x, name=name: getattr(pt, name)(x + 2), V)
        for name in ("log", "log1p", "log2", "log10", "sqrt", "acosh")
    },
    **{name: (getattr(pt, name), M, V) for name in ("add", "subtract", "multiply", "maximum", "minimum", "hypot")},
    **{name: (getattr(pt, name), V, V) for name in ("atan2", "logaddexp", "copysign", "nextafter")},
    **{name: (getattr(F, name), V) for name in ("relu", "sigmoid", "softplus", "gelu")},
    "divide": (lambda x, y: x / positive(y), V, V),
    "remainder": (lambda x, y: x % positive(y), V, V),
    "power": (lambda x, y: positive(x) ** y - abs(-x) ** 3, V, V),
    "where": (lambda x, y: pt.where(x > 0, x, y), V, V),
    "complex": (lambda x, y: pt.imag(pt.log(x + 2 + 1j * y) * pt.astype(x, pt.complex128)), V, V),
    "parts": (lambda x, y: abs(pt.flip(x + 1j * y)), V, V),
    "avg_pool": (lambda x: F.avg_pool2d(x, 2), IMAGES),
    "power of two": (lambda x: apply(TimesPowerOfTwo(), (x, pt.arange(5))), V),
    "cast": (lambda x: pt.astype(pt.astype(x, pt.float32), pt.float64), V),
    "views": (lambda x: pt.reshape(x.T[::-2], -1), M),
    "move": (lambda x: x.to_device("emulator").to_device(x.device) * x, V),
    "concat": (lambda x, y: pt.concat([x, y[None], x]), M, V),
    "set_slice": (set_slice, M, V),
    "gather": (lambda x, y: x[pt.argsort(y)[:3] % 3], M, V),
    "scatter": (scatter, M, M),
    "search": (lambda x, y: y * pt.searchsorted(pt.sort(x), y), V, V),
    "sum": (lambda x: pt.sum(x, axis=0), M),
    "max": (lambda x: pt.max(x, axis=1) * pt.argmax(x, axis=1), M),
    "prod": (lambda x: pt.prod(x, axis=1), M),
    "cumulative": (lambda x: pt.cumulative_sum(x) * pt.cumulative_prod(x), V),
    "matmul": (pt.matmul, (2, 3, 5), (5, 2)),
    "matvec": (pt.matmul, M, V),
    "fft": (lambda x: pt.fft.rfft(x, axis=0), M),
    "inverse": (lambda x: pt.linalg.matrix_power(x + 3 * pt.eye(2), -1), (2, 2)),
    "singular values": (lambda x: pt.linalg.matrix_norm(x, ord=2), (2, 3)),
    "softmax": (lambda x: F.softmax(x, -1) + F.log_softmax(x, -1), M),
    "layer_norm": (lambda x: F.layer_norm(x, 5), M),
    "cross_entropy": (lambda x: F.cross_entropy(x, pt.asarray([4, -100, 0]), label_smoothing=0.1), M),
    "plain cross_entropy": (lambda x: F.cross_entropy(x, pt.asarray([4, -100, 0]), reduction="none"), M),
    "glu": (F.glu, (3, 4)),
    "bce": (lambda x, y: F.binary_cross_entropy(x / 2 + 0.5, y / 2 + 0.5), V, V),
    "conv": (lambda x, w: F.conv2d(x, w, stride=(2, 1), groups=2), IMAGES, (4, 1, 2, 2)),
    "max_pool": (lambda x: F.max_pool2d(x, 2) ** 2, IMAGES),
    "attention": (lambda *xs: F.scaled_dot_product_attention(*xs), HEADS, HEADS, HEADS, (3, 3)),
    "attention with dropout": (dropping, HEADS, HEADS, HEADS),
    "custom": (sine, V),
    "checkpoint": (pt.checkpoint(lambda x, y: sine(x * y)), V, V),
    "cond": (lambda x, y: pt.cond(x[0] > 0, pt.multiply, pt.hypot, x, y), V, V),
    "idle slices": (in_some_slices, (4, 2), (2, 2), (2,)),
    "scan": (lambda x, y: pt.scan(lambda c, row: (c * row, c), y, x)[1], M, V),
    "while": (lambda x: pt.while_loop(lambda y: y < 3, lambda y: y * y + 1, x), ()),
}


def operands(name, rng, *lanes):
    return [pt.asarray(rng.uniform(-0.9, 0.9, (*lanes, *shape))) for shape in CASES[name][1:]]


@pytest.mark.parametrize("name", CASES)
def test_derivatives_agree_with_finite_differences(name, device, rng):
    function, args, options = CASES[name][0], operands(name, rng), {"eps": 1e-3, "rtol": 1e-3} if name == "cast" else {}
    pt.check_grads(function, args, modes=["fwd"], **options)
    pt.check_grads(function, args, order=2, modes=["rev"], **options)


@pytest.mark.parametrize("name", list(CASES)[list(CASES).index("where") :])
def test_vmap_agrees_with_a_loop(name, device, rng):
    """The elementwise ops share one rule, so most of them are left out."""
    function, stacked = CASES[name][0], operands(name, rng, 3)
    count = len(stacked)

    def both(*args):
        y, pullback = pt.vjp(function, *args)
        return y, *pullback(y)

    # Each operand alone, and all of them.
    for axes in dict.fromkeys(
        [(0,) * count, *(tuple(0 if i == j else None for i in range(count)) for j in range(count))]
    ):
        found = pt.vmap(both, axes)(*(x if axis == 0 else x[0] for x, axis in zip(stacked, axes, strict=True)))
        for lane in range(3):
            expected = both(*(x[lane if axis == 0 else 0] for x, axis in zip(stacked, axes, strict=True)))
            for a, b in zip(found, expected, strict=True):
                assert_allclose(a.numpy()[lane], b.numpy(), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["softmax", "cumulative", "concat", "custom", "checkpoint"])
def test_an_op_keeps_its_own_derivative_under_vmap(name, device, rng):
    pt.check_grads(pt.vmap(CASES[name][0]), operands(name, rng, 2))


def subclasses(cls):
    return {cls}.union(*map(subclasses, cls.__subclasses__()))


def test_no_rule_is_left_out(monkeypatch, rng):
    def owner(op):
        return next(cls for cls in type(op).__mro__ if {"backward", "derivative", "pull"} & vars(cls).keys())

    seen, shares = set(), autodiff._shares
    monkeypatch.setattr(autodiff, "_shares", lambda node, *rest: seen.add(owner(node.op)) or shares(node, *rest))
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    for name, (function, *_) in [*CASES.items(), ("softmax", (pt.vmap(CASES["softmax"][0]),))]:

        def total(f):
            return lambda *xs: sum(pt.sum(abs(y)) for y in pt.vjp(f, *xs)[1](f(*xs)))

        pt.explain(pt.grad(total(function)), *operands(name, rng), layers="graph")
    having = {cls for cls in subclasses(Op) if {"backward", "derivative", "pull"} & vars(cls).keys()}
    having = {cls for cls in having if not cls.__module__.startswith("pentad.parallel")}  # Those need several ranks.
    # The bases have no rule of their own, and the next two only refuse. tests/lang has the template's.
    assert {cls.__name__ for cls in having - seen} <= {
        "Op",
        "Elementwise",
        "Nested",
        "KernelCall",
        "Unlisted",
        "ChosenProduct",
    }
