"""The namespace against array-api-strict, the standard's reference, on arguments that hypothesis draws.

Each new dtype and layout compiles a kernel, so the examples are few and always the same. PENTAD_TEST_EXAMPLES=200
searches widely, and anew each time.
"""

import inspect
import math
import operator
import os

import numpy as np
import pytest

import pentad as pt

strict = pytest.importorskip("array_api_strict")
hypothesis = pytest.importorskip("hypothesis")
st = pytest.importorskip("hypothesis.strategies")
hnp = pytest.importorskip("hypothesis.extra.numpy")

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
EXAMPLES = os.environ.get("PENTAD_TEST_EXAMPLES")
INFO = strict.__array_namespace_info__()
DTYPES = [np.dtype(name) for name in INFO.dtypes()]
FACTORISATIONS = {"cholesky", "det", "eigh", "eigvalsh", "inv", "matrix_rank", "pinv", "qr", "slogdet", "solve"}
FACTORISATIONS |= {"svd", "svdvals", "eig", "eigvals"}
STANDARD = [name for name in strict.__all__ if "strict" not in name.lower() and name != "Device"]


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")


def for_examples(count, body):
    """Calls `body(draw)`."""
    options = {"max_examples": int(EXAMPLES or count), "derandomize": not EXAMPLES, "database": None, "deadline": None}
    # Shrinking a failure would compile kernels for minutes.
    settings = hypothesis.settings(
        **options, phases=[hypothesis.Phase.generate], suppress_health_check=list(hypothesis.HealthCheck)
    )
    settings(hypothesis.given(st.data())(lambda data: body(data.draw)))()


def convert(xp, x):
    """NumPy's arrays and dtypes as those of a namespace."""
    if isinstance(x, list | tuple):
        return type(x)(convert(xp, item) for item in x)
    if isinstance(x, dict):
        return {name: convert(xp, item) for name, item in x.items()}
    return xp.asarray(x.copy()) if isinstance(x, np.ndarray) else getattr(xp, x.name) if isinstance(x, np.dtype) else x


def assert_same(found, expected, ulps, floor=0):
    """An error counts against the element's size plus `floor`. With no `ulps`, even the signs of zeros must match."""
    if isinstance(expected, tuple):
        assert isinstance(found, tuple)
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, ulps, floor)
        return
    found, expected = found.numpy(), np.from_dlpack(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if found.dtype.kind not in "fc" or not ulps:
        np.testing.assert_array_equal(found, expected)
        if found.dtype.kind == "f":
            np.testing.assert_array_equal(*(np.signbit(x[~np.isnan(x)]) for x in (found, expected)))
        return
    info = np.finfo(found.dtype)
    np.testing.assert_allclose(found, expected, ulps * info.eps, ulps * (floor * info.eps + info.smallest_subnormal))


def compare(function, *arguments, ulps=0, floor=0, **options):
    """`function` is a name in the namespace, or takes the arguments itself."""

    def run(xp):
        call = operator.attrgetter(function)(xp) if isinstance(function, str) else function
        return call(*convert(xp, arguments), **convert(xp, options))

    assert_same(run(pt), run(strict), ulps, floor)


def dtypes(kinds="biufc"):
    return st.sampled_from([dtype for dtype in DTYPES if dtype.kind in kinds])


def shapes(min_dims=0, min_side=0, max_dims=3):
    return hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=4)


def arrays(draw, kinds="biufc", shape=None, tame=False):
    """Tame floats are sixteenths below 8, so that sums and products do not depend on their order."""
    dtype = kinds if isinstance(kinds, np.dtype) else draw(dtypes(kinds))
    shape = shapes() if shape is None else shape
    if not tame or dtype.kind not in "fc":
        return draw(hnp.arrays(dtype, shape, fill=st.nothing()))
    parts = st.integers(-127, 127).map(lambda n: n / 16)
    elements = parts if dtype.kind == "f" else st.builds(complex, parts, parts)
    return draw(hnp.arrays(dtype, shape, elements=elements, fill=st.nothing()))


def promotable(draw, kinds):
    first = draw(dtypes(kinds))

    def meets(other):
        try:
            return strict.result_type(*convert(strict, (first, other))) is not None
        except TypeError:
            return False

    return first, draw(dtypes(kinds).filter(meets))


def pair(draw, kinds, shape_pair=None, tame=False):
    shape_pair = (
        shape_pair or draw(hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=3))[0]
    )
    return [arrays(draw, *each, tame=tame) for each in zip(promotable(draw, kinds), shape_pair, strict=True)]


def axis_of(draw, x):
    return draw(st.integers(-x.ndim, x.ndim - 1))


def axes_of(draw, x):
    return draw(st.none() | hnp.valid_tuple_axes(x.ndim) | (st.integers(-x.ndim, x.ndim - 1) if x.ndim else st.none()))


# The namespace itself


def parameters(function):
    return [(p.name, p.kind) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("part", ["", "fft", "linalg"])
def test_every_name_is_there_with_its_parameters(part):
    ours, theirs = (getattr(xp, part, xp) for xp in (pt, strict))
    names = set(theirs.__all__ if part else STANDARD) - FACTORISATIONS - {"__version__"}
    assert names <= set(ours.__all__)
    for name in (name for name in names if inspect.isfunction(getattr(theirs, name))):
        wanted = parameters(getattr(theirs, name))
        assert parameters(getattr(ours, name))[: len(wanted)] == wanted, name


def test_a_tensor_has_every_member_and_finds_its_namespace():
    x, others = pt.ones(1), {"__annotations__", "__buffer__", "__release_buffer__"}
    assert {name for name in dir(strict.ones(1)) if name[0] != "_" or name[1] == "_"} - others <= set(dir(x))
    assert x.__array_namespace__() is x.__array_namespace__(api_version=strict.__array_api_version__) is pt
    assert pt.__array_api_version__ == strict.__array_api_version__


def test_inspection():
    info = pt.__array_namespace_info__()
    assert info.capabilities() == INFO.capabilities()
    assert info.default_device() == pt.ones(1).device
    assert info.default_device() in info.devices()
    made = {"real floating": 1.0, "complex floating": 1j, "integral": 1, "indexing": pt.argmax(pt.ones(1))}
    assert info.default_dtypes() == {kind: pt.asarray(x).dtype for kind, x in made.items()}
    for kind in [None, "bool", "integral", "numeric", ("unsigned integer", "complex floating"), "real floating"]:
        assert info.dtypes(kind=kind) == {name: getattr(pt, name) for name in INFO.dtypes(kind=kind)}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_questions_about_dtypes(dtype):
    ours, theirs = convert(pt, dtype), convert(strict, dtype)
    if dtype.kind != "b":
        found, wanted = ((xp.iinfo if dtype.kind in "iu" else xp.finfo)(convert(xp, dtype)) for xp in (pt, strict))
        assert vars(found) == vars(wanted) | {"dtype": ours.part}
    for other in [*DTYPES, True, 1, 1.0, 1j]:
        try:
            wanted = strict.result_type(theirs, convert(strict, other))
        except TypeError:
            continue
        assert getattr(strict, pt.result_type(ours, convert(pt, other)).name) == wanted
        if isinstance(other, np.dtype):
            assert pt.can_cast(ours, convert(pt, other)) == strict.can_cast(theirs, convert(strict, other))


# Elementwise functions: their kinds of operand, and their error in ulps.

SMOOTH = "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh reciprocal"
UNARY = {
    **dict.fromkeys(SMOOTH.split(), ("f", 6)),  # `tests/ir` has their complex forms, where NumPy is not the standard.
    **dict.fromkeys(["negative", "positive", "round", "real", "conj", "isnan", "isinf", "isfinite"], ("iufc", 0)),
    **dict.fromkeys(["floor", "ceil", "trunc", "square", "sign"], ("iuf", 0)),
    **{
        "abs": ("iufc", 2),
        "imag": ("c", 0),
        "signbit": ("f", 0),
        "logical_not": ("b", 0),
        "bitwise_invert": ("biu", 0),
    },
}
BINARY = {
    **dict.fromkeys(["add", "subtract"], ("iufc", 0)),
    **dict.fromkeys(["multiply", "remainder", "less", "less_equal", "greater", "greater_equal"], ("iuf", 0)),
    **dict.fromkeys(["maximum", "minimum"], ("iuf", 0.1)),  # Of two zeros, either may be the larger.
    **dict.fromkeys(["equal", "not_equal"], ("biufc", 0)),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], ("b", 0)),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], ("biu", 0)),
    **dict.fromkeys(["bitwise_left_shift", "bitwise_right_shift"], ("iu", 0)),
    **dict.fromkeys(["divide", "copysign", "nextafter"], ("f", 0)),
    **{"atan2": ("f", 4), "hypot": ("f", 2), "logaddexp": ("f", 4), "pow": ("iuf", 2), "floor_divide": ("iuf", 2)},
}


@pytest.mark.parametrize("name", UNARY)
def test_function_of_one_operand(name):
    kinds, ulps = UNARY[name]
    for_examples(4, lambda draw: compare(name, arrays(draw, kinds), ulps=ulps))


@pytest.mark.parametrize("name", BINARY)
def test_function_of_two_operands(name):
    def body(draw):
        a, b = pair(draw, BINARY[name][0])
        if b.dtype.kind == "i" and ("shift" in name or name == "pow"):
            b = np.asarray(np.maximum(b, 0))
        if a.dtype.kind == "f" and name == "floor_divide":  # NumPy takes Python's way with infinities.
            a, b = (np.asarray(np.nan_to_num(x, nan=np.nan)) for x in (a, b))
        if b.size and draw(st.booleans()) and np.can_cast(b.dtype, a.dtype) and name != "pow":
            b = b.flat[0].item()
        compare(name, a, b, ulps=BINARY[name][1], floor=name == "logaddexp")

    for_examples(5, body)


@pytest.mark.parametrize("name", ["multiply", "divide", "pow", "sign", "square", "reciprocal"])
def test_complex_arithmetic(name):
    def body(draw):
        a, b = pair(draw, "c", tame=True)
        compare(name, *((a, b) if name in BINARY else (a,)), ulps=200 if name == "pow" else 4)

    for_examples(3, body)


# The other functions. Each entry draws arguments and compares.

CASES = {}


def case(*names, examples=4):
    return lambda body: CASES.update(dict.fromkeys(names, (body, examples)))


@case("sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "count_nonzero")
def _(draw, name):
    kinds = {"mean": "fc", "var": "f", "std": "f", "max": "iuf", "min": "iuf", "sum": "iufc", "prod": "iufc"}
    x = arrays(
        draw, kinds.get(name, "biufc"), shapes(min_side=name in ("max", "min"), max_dims=2 + (name != "prod")), True
    )
    options = {"axis": axes_of(draw, x), "keepdims": draw(st.booleans())}
    if name in ("var", "std") and x.size and options["axis"] is None:
        options["correction"] = draw(st.sampled_from([0, 0.5, x.size - 1]))
    compare(name, x, **options, ulps=32)


@case("argmax", "argmin")
def _(draw, name):
    x = arrays(draw, "iuf", shapes(min_side=1))
    compare(name, x, axis=axis_of(draw, x) if x.ndim and draw(st.booleans()) else None, keepdims=draw(st.booleans()))


@case("cumulative_sum", "cumulative_prod")
def _(draw, name):
    x = arrays(draw, "iufc", shapes(1), tame=True)
    compare(name, x, axis=axis_of(draw, x), include_initial=draw(st.booleans()), ulps=8)


@case("sort", "argsort")
def _(draw, name):
    x = arrays(draw, "iuf", shapes(1))
    compare(name, x, axis=axis_of(draw, x), descending=draw(st.booleans()), ulps=0.1)


@case("diff")
def _(draw, name):
    x = arrays(draw, "iufc", shapes(1))
    ends = {end: arrays(draw, x.dtype, x.shape) for end in ("prepend", "append") if draw(st.booleans())}
    compare(name, x, axis=axis_of(draw, x), n=draw(st.integers(1, 3)), **ends)


@case("clip")
def _(draw, name):
    x = arrays(draw, "iuf")
    bounds = np.sort(arrays(draw, x.dtype, (2, *x.shape[1:])), axis=0)
    lowest, highest = (np.asarray(bound) if draw(st.booleans()) else None for bound in bounds)
    compare(name, x, lowest, highest, ulps=0.1)


@case("where")
def _(draw, name):
    a, b = pair(draw, "biufc")
    compare(name, arrays(draw, "b", a.shape), a, b)


@case("astype")
def _(draw, name):
    x = arrays(draw, tame=True)
    dtype = draw(dtypes("c" if x.dtype.kind == "c" else "bifc" if x.dtype.kind == "f" else "biufc"))
    compare(name, x, dtype, copy=draw(st.booleans()))


@case("zeros_like", "ones_like", "full_like", examples=3)
def _(draw, name):
    dtype = draw(dtypes())
    compare(name, arrays(draw), *[arrays(draw, dtype, ()).item()] * (name == "full_like"), dtype=dtype)


@case("eye")
def _(draw, name):
    sizes = draw(st.integers(0, 5)), draw(st.none() | st.integers(0, 5))
    compare(name, *sizes, k=draw(st.integers(-6, 6)), dtype=draw(dtypes()))


@case("arange")
def _(draw, name):
    dtype = draw(dtypes("if"))
    start, stop, step = (draw(st.integers(-40, 40)) / (4 if dtype.kind == "f" else 1) for _ in range(3))
    compare(name, *(x if dtype.kind == "f" else int(x) for x in (start, stop, step or 1)), dtype=dtype, ulps=1)


@case("linspace")
def _(draw, name):
    ends = arrays(draw, "fc", (2,), tame=True)
    options = {"dtype": ends.dtype, "endpoint": draw(st.booleans())}
    compare(name, *ends.tolist(), draw(st.integers(0, 9)), **options, ulps=4, floor=8)


@case("tril", "triu", "linalg.diagonal", "linalg.trace")
def _(draw, name):
    x = arrays(draw, "iufc", shapes(2), tame=True)
    compare(name, x, **{"offset" if "." in name else "k": draw(st.integers(-5, 5))})


@case("meshgrid")
def _(draw, name):
    dtype = draw(dtypes("iufc"))
    lines = [arrays(draw, dtype, shapes(1, max_dims=1)) for _ in range(draw(st.integers(0, 3)))]
    compare(name, *lines, indexing=draw(st.sampled_from(["xy", "ij"])))


@case("broadcast_arrays", "isin")
def _(draw, name):
    a, b = pair(draw, "iu" if name == "isin" else "biufc")
    compare(name, a, np.concatenate([b.ravel(), a.ravel()[::2].astype(np.result_type(a, b))]) if name == "isin" else b)


@case("concat", "stack")
def _(draw, name):
    shape = draw(shapes(1))
    a, b = pair(draw, "biufc", (shape, shape))
    compare(name, [a, b, a], axis=draw(st.none()) if name == "concat" and draw(st.booleans()) else axis_of(draw, a))


@case("flip", "roll", "expand_dims", "squeeze")
def _(draw, name):
    x = arrays(draw)
    if name in ("flip", "roll"):
        compare(name, x, *[draw(st.integers(-9, 9))] * (name == "roll"), axis=axes_of(draw, x) or None)
    else:
        axes = draw(hnp.valid_tuple_axes(x.ndim + 2, min_size=2, max_size=2))
        compare(name, x if name == "expand_dims" else np.expand_dims(x, axes), axis=axes)


@case("moveaxis", "permute_dims", "unstack", "reshape")
def _(draw, name):
    x = arrays(draw, shape=shapes(1))
    order = tuple(draw(st.permutations(range(-x.ndim, 0))))
    given = {"moveaxis": [order[1:], order[:-1]], "permute_dims": [order], "reshape": [x.shape[::-1]]}.get(name, [])
    compare(name, x, *given, **{"axis": order[0]} if name == "unstack" else {})


@case("tile")
def _(draw, name):
    compare(name, arrays(draw), tuple(draw(st.lists(st.integers(0, 3), max_size=4))))


@case("repeat")
def _(draw, name):
    x = arrays(draw)
    axis = axis_of(draw, x) if x.ndim and draw(st.booleans()) else None
    count = draw(st.sampled_from([1, x.size if axis is None else x.shape[axis]]))
    repeats = draw(st.integers(0, 3) | hnp.arrays(dtypes("iu"), count, elements=st.integers(0, 3)))
    compare(name, x, repeats, axis=axis)


@case("take", "take_along_axis")
def _(draw, name):
    x = arrays(draw, shape=shapes(1, 1))
    axis, count = axis_of(draw, x) % x.ndim, draw(st.integers(0, 5))
    shape = (count,) if name == "take" else (*x.shape[:axis], count, *x.shape[axis + 1 :])
    indices = draw(hnp.arrays(np.int64, shape, elements=st.integers(-x.shape[axis], x.shape[axis] - 1)))
    compare(name, x, indices, axis=axis)


@case("nonzero")
def _(draw, name):
    x = arrays(draw, shape=shapes(1))
    compare(name, np.where(arrays(draw, "b", x.shape), x, np.zeros_like(x)))


@case("searchsorted")
def _(draw, name):
    line, values = pair(draw, "iuf", (draw(shapes(1, max_dims=1)), draw(shapes())))
    options = {"sorter": np.argsort(line)} if draw(st.booleans()) else {}
    values = np.concatenate([values.ravel(), line[:2]]) if values.ndim == 1 else values
    compare(name, line if options else np.sort(line), values, side=draw(st.sampled_from(["left", "right"])), **options)


@case("unique_all", "unique_counts", "unique_inverse", "unique_values", examples=4)
def _(draw, name):
    x = arrays(draw, tame=True)
    x = np.stack([x, np.flip(x)]) if draw(st.booleans()) else x
    if name == "unique_values":  # NumPy gives these in no order.
        return assert_same(pt.unique_values(pt.asarray(x)), strict.unique_all(strict.asarray(x)).values, 0)
    return compare(name, x)


@case("matmul")
def _(draw, name):
    drawn = hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=4, max_dims=2)
    compare(name, *pair(draw, "iufc", draw(drawn)[0], tame=True), ulps=1)


@case("vecdot", "linalg.cross")
def _(draw, name):
    drawn = hnp.mutually_broadcastable_shapes(signature="(3),(3)->()", min_side=0, max_side=3, max_dims=2)
    a, b = pair(draw, "iufc", draw(drawn)[0], tame=True)
    axis = draw(st.integers(-min(a.ndim, b.ndim), -1))
    compare(name, np.moveaxis(a, -1, axis), np.moveaxis(b, -1, axis), axis=axis, ulps=1)


@case("tensordot", "linalg.outer")
def _(draw, name):
    if name == "linalg.outer":
        return compare(name, *pair(draw, "iufc", [draw(shapes(1, max_dims=1)) for _ in "ab"], tame=True), ulps=1)
    before, shared, after = (draw(shapes(max_dims=2)) for _ in range(3))
    a, b = pair(draw, "iufc", (before + shared, shared + after), tame=True)
    listed = tuple(range(len(shared))), tuple(range(len(shared)))[::-1]
    return compare(
        name, *((a, b) if (plain := draw(st.booleans())) else (a.T, b)), axes=len(shared) if plain else listed, ulps=1
    )


@case("linalg.vector_norm")
def _(draw, name):
    x, order = (
        arrays(draw, "fc", shapes(min_side=1), tame=True),
        draw(st.sampled_from([2, 1, 0, -1, 3.5, math.inf, -math.inf])),
    )
    compare(name, x, axis=axes_of(draw, x), keepdims=draw(st.booleans()), ord=order, ulps=16)


@case("linalg.matrix_norm")
def _(draw, name):
    spectral = ["nuc", 2, -2] if EXAMPLES else []  # Slow to compile, and `tests/tensor/test_linalg.py` has them.
    order = draw(st.sampled_from(["fro", 1, -1, math.inf, -math.inf, *spectral]))
    x = arrays(draw, "fc", shapes(2, 1), tame=True)
    compare(name, x, keepdims=draw(st.booleans()), ord=order, ulps=16, floor=8)


@case("linalg.matrix_power")
def _(draw, name):
    size, n = draw(st.integers(0, 4)), draw(st.integers(-3, 5))
    x = arrays(draw, "fc", (*draw(shapes(max_dims=1)), size, size), tame=True)
    x = x + 50 * np.eye(size, dtype=x.dtype)[::-1] if n < 0 else x
    compare(name, x, n, ulps=64, floor=50.0**n if n < 0 else 16.0**n)


@case("fft.fft", "fft.irfft", "fft.rfftn", "fft.hfft", "fft.fftshift", examples=3)
def _(draw, name):
    x = arrays(draw, "f" if name == "fft.rfftn" else "c", shapes(1, 2), tame=True)
    options = {} if name == "fft.fftshift" else {"norm": draw(st.sampled_from(["backward", "ortho", "forward"]))}
    compare(name, x, **options, ulps=8, floor=8 * x.size)


@case("x[key]", "x[key] = value", examples=12)
def _(draw, name):
    x = arrays(draw)
    keys = hnp.basic_indices(x.shape, allow_newaxis=name == "x[key]") | hnp.arrays(
        bool, x.shape[: draw(st.integers(0, 3))]
    )
    key = draw(keys | hnp.integer_array_indices(x.shape) if x.size and x.ndim else keys)
    if name == "x[key]":  # The standard asks for less than NumPy gives, so that is the oracle here.
        return assert_same(pt.asarray(x)[convert(pt, key)], np.asarray(x[key]), 0)
    ours, value = pt.asarray(x), arrays(draw, x.dtype, x[key].shape[draw(st.integers(0, 2)) :])
    ours[convert(pt, key)], x[key] = pt.asarray(value), value
    return assert_same(ours, x, 0)


@pytest.mark.parametrize("name", CASES)
def test_function(name):
    body, examples = CASES[name]
    for_examples(examples, lambda draw: body(draw, name))
