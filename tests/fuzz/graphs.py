"""Runs a program's source on the oracle, eagerly and under `jit`, and compares the three."""

import ast
import time

import numpy as np

import pentad
from fuzz import balls, oracle


def numbers(seed, shape, dtype, kind="normal"):
    """The elements of an input. `short` ones are quarters, whose sums are exact, and which often tie."""
    rng, dtype = np.random.default_rng(seed), balls.BFLOAT16 if dtype == "bfloat16" else np.dtype(dtype)
    if dtype == balls.BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    if not balls.is_float(dtype):
        low, high = (-4, 5) if kind == "short" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(rng.integers(max(low, np.iinfo(dtype).min), high, shape, dtype, endpoint=True))
    values = np.asarray(rng.integers(-6, 7, shape) / 4 if kind == "short" else rng.standard_normal(shape))
    if kind == "holed" and values.size:
        values.flat[rng.integers(values.size)] = np.nan
    if kind == "infinite" and values.size:
        values.flat[rng.integers(values.size, size=2)] = rng.choice([-np.inf, np.inf], 2)
    return values.astype(dtype)


def names_for(side):
    """What a program's source may use."""
    return {"pt": side, "F": oracle if side is oracle else pentad.nn.functional, "numbers": numbers}


def _loaded(source, side):
    exec(source, scope := names_for(side))
    return scope["inputs"], scope["program"]


def _run(inputs, program):
    """The results, and then the inputs as they are left."""
    return [*program(*(given := inputs())), *given]


def check(source):
    """`source` defines `inputs()` and `program(*inputs)`. It runs on the default device."""
    with np.errstate(all="ignore"):
        expected = _run(*_loaded(source, oracle))
    inputs, program = _loaded(source, pentad)
    compiled = pentad.jit(program)
    modes = {"Under jit": compiled, "At jit's second call": compiled, "Eagerly": program}
    # All run before any is looked at, since a later run must not change an earlier one's results.
    for mode, values in {mode: _run(inputs, function) for mode, function in modes.items()}.items():
        for position, (found, wanted) in enumerate(zip(values, expected, strict=True)):
            _compare(found.numpy(), wanted, f"{mode}, value {position}")


@np.errstate(invalid="ignore")  # Infinities are subtracted.
def _compare(found, wanted, what):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), (
        f"{what} is {found.dtype}{found.shape}, not {wanted.dtype}{wanted.shape}."
    )
    found = found.astype(wanted.value.dtype)
    right = (found == wanted.value) | (np.isnan(found) & np.isnan(wanted.value))
    right |= (abs(1.0 * found - wanted.value) <= wanted.radius) & (wanted.radius > 0)
    if not right.all():
        at = tuple(map(int, np.argwhere(~right)[0]))
        raise AssertionError(
            f"{what} is wrong in {np.sum(~right)} of {right.size} elements. "
            f"At {at} it is {found[at]}, not {wanted.value[at]} ± {wanted.radius[at]:.3g}."
        )


def failure(source):
    try:
        check(source)
    except Exception as error:
        return error
    return None


def shrunk(source, seconds):
    """Drops results and statements, for as long as the program still fails with the same kind of error."""
    kind, end, tree = type(failure(source)), time.monotonic() + seconds, ast.parse(source)
    program = tree.body[-1]
    bodies = [node.body for node in ast.walk(program) if isinstance(node, ast.FunctionDef)]
    for items in (program.body[-1].value.elts, *bodies):
        for i in reversed(range(len(items))):
            if time.monotonic() < end and not isinstance(items[i], ast.Return):
                item = items.pop(i)
                if type(failure(ast.unparse(tree))) is not kind:
                    items.insert(i, item)
    return ast.unparse(tree) + "\n"


def reproduction(source):
    return f'from fuzz.graphs import check\n\ncheck("""\n{source}""")\n'
