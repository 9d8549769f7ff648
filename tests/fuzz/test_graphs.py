"""A few random graphs on every device, and proof that the comparison sees small faults."""

import os
import random

import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import pentad as pt
from fuzz import graphs, writer
from support.commands import finish, start

EXAMPLES = {"cpu": 30, "cuda": 30}  # The slower devices get two.


@pytest.mark.every_device
def test_random_graphs_agree_with_the_oracle(device):
    count = int(os.environ.get("PENTAD_TEST_SEEDS", EXAMPLES.get(device, 2)))

    @settings(max_examples=count, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=False))
    def agrees(choices):
        note(graphs.reproduction(source := writer.write(choices, large=device in EXAMPLES)))
        graphs.check(source)

    agrees()


def one_step(expression, *inputs):
    arrays = ", ".join(f"pt.asarray(numbers({i}, *{each}))" for i, each in enumerate(inputs))
    return f"def inputs(): return [{arrays}]\ndef program({', '.join('xy'[: len(inputs)])}): return [{expression}]"


ROW, SQUARE = ((5000,), "float32", "short"), ((24, 24), "float32")
SLOPE = "pt.value_and_grad(lambda x: pt.sum(pt.maximum(x, 0)), (0,))(x)[1][0]"
PLANTED = {
    "a long sum loses a term": ("sum", lambda f: lambda x: f(x[:-1]), one_step("pt.sum(x)", ROW)),
    "float16 is summed in float16": (
        "sum",
        lambda f: lambda x: f(x + 64) - 64 * 99,
        one_step("pt.sum(x)", ((99,), "float16")),
    ),
    "exp is 20 ulps off": ("exp", lambda f: lambda x: f(x) * (1 + 20 * 2**-23), one_step("pt.exp(x)", SQUARE)),
    "float64 passes through float32": (
        "tanh",
        lambda f: lambda x: pt.astype(f(pt.astype(x, pt.float32)), x.dtype),
        one_step("pt.tanh(x)", ((9,), "float64")),
    ),
    "a product takes TF32": (
        "matmul",
        lambda f: lambda x, y: f(x, y, precision="tf32"),
        one_step("pt.matmul(x, y)", SQUARE, SQUARE),
    ),
    "a tie does not share its gradient": (
        "maximum",
        lambda f: lambda x, y: pt.where(x > y, x, y),
        one_step(SLOPE, ROW),
    ),
    "a maximum drops NaN": (
        "maximum",
        lambda f: lambda x, y: pt.where(x > y, x, y),
        one_step("pt.maximum(x, 0)", (*SQUARE, "holed")),
    ),
    "a transform is 200 ulps off": (
        "real",
        lambda f: lambda z: f(z) * (1 + 200 * 2**-23),
        one_step("pt.real(pt.fft.fft(x, n=None, axis=0, norm='ortho'))", ((7, 24), "float32")),
    ),
    "a sum's infinity is only large": (
        "sum",
        lambda f: lambda x, axis: f(pt.clip(x, -1e30, 1e30), axis=axis),
        one_step("pt.sum(x, axis=0)", (*SQUARE, "infinite")),
    ),
    "an op overwrites its operand": ("square", lambda f: lambda x: x.__imul__(x), one_step("pt.square(x)", SQUARE)),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    name, spoil, source = PLANTED[fault]
    graphs.check(source)
    monkeypatch.setattr(pt, name, spoil(getattr(pt, name)))
    with pytest.raises(AssertionError, match="is wrong in"):
        graphs.check(source)


def test_a_failure_shrinks_to_a_script_that_repeats_it(monkeypatch):
    source = next(x for seed in range(999) if "= pt.tanh(" in (x := writer.write(random.Random(seed), large=False)))
    monkeypatch.setattr(pt, "tanh", lambda x: 1 / 0)
    small = graphs.shrunk(source, 600)
    assert len(small.partition("program")[2]) < len(source.partition("program")[2])
    with pytest.raises(ZeroDivisionError):
        exec(graphs.reproduction(small), {})


def test_the_long_run_counts_what_ran():
    path = os.pathsep.join(os.path.dirname(os.path.dirname(module.__file__)) for module in (pt, graphs))
    status, out, _ = finish(
        start("--graphs", "3", "--inputs", "1", "--seed", "5", entry=("-m", "fuzz"), PYTHONPATH=path)
    )
    assert status == 0 and "3 graphs ran on cpu, and 0 failed." in out and "1 layer tables ran" in out
