"""Without a GPU: every kernel of the demo's training step and of GPT-2's steps compiles to PTX that assembles."""

import functools
from unittest import mock

import pytest

from pentad.compiler import Passes, compile_graph
from pentad.demo import Digits
from pentad.ir.text import to_text
from pentad.models.generation import generate
from pentad.models.gpt2 import GPT2, Config
from pentad.targets import get_device
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.ptxas import assemble


def demo():
    digits = Digits(get_device("cpu"))
    next(digits.train())
    digits.count_correct()


def gpt2():
    """At its real width. Each layer has the same kernels, so one is enough."""
    model = GPT2(Config(n_layer=1), get_device("cpu")).eval()
    list(generate(model, [1, 2, 3, 4, 5], 2))  # Plans decoding, and the prompt.
    list(generate(model, [1], 1, temperature=1.0))


@functools.cache
def graphs(program):
    """What each `jit` function of `program` gives the compiler."""
    with mock.patch("pentad.tensor.jit.compile_graph", wraps=compile_graph) as spy:
        program()
    return [call.args[0] for call in spy.call_args_list]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90a"])
@pytest.mark.parametrize("program, plans", [(demo, 2), (gpt2, 3)])
def test_every_kernel_assembles(program, plans, architecture):
    target = cuda_target(architecture)
    schedules = [Passes(graph, target).partitioned().schedule for graph in graphs(program)]
    kernels = {to_text(x.kernel, locations=False): x.kernel for schedule in schedules for x in schedule.launches}
    assert len(schedules) == plans and len(kernels) > 10
    for kernel in kernels.values():
        assert f"for '{architecture}'" in assemble(to_ptx(kernel, target), architecture)
