"""A fault of the GPU names its kernel. The driver then refuses all work, so each test has a process of its own."""

import numpy as np
import pytest

from pentad.targets.cuda import faults
from pentad.targets.cuda.architectures import cuda_target
from support.kernels import traced
from support.processes import output_of_file
from support.samples import double, reverse

FAULT = """
import pentad as pt
from pentad import lang as pl

@pl.thread_kernel
def culprit(x):
    x[0] = 1
    pl.inline_ptx("trap;", [], [])

@pt.jit
def step(x):
    y = pt.sort(x + 1)
    culprit[1, 1](y)
    return pt.sum(y)

try:
    step(pt.asarray([1.0, 2.0])).numpy()
except pt.errors.DeviceError as error:
    print(error)
print(int(pt.sum(pt.arange(10, device="cpu"))))
"""


@pytest.mark.gpu
@pytest.mark.parametrize(("blocking", "named"), [("0", "one of the kernels"), ("1", "the kernel")])
def test_a_fault_names_its_kernel_and_the_cpu_goes_on(tmp_path, blocking, named):
    printed = output_of_file(tmp_path, FAULT, PENTAD_DEVICE="cuda", CUDA_LAUNCH_BLOCKING=blocking)
    assert f"{named} culprit in script.py" in printed
    assert printed.endswith("\n45\n")


def test_the_suspects_are_the_unfinished_kernels_with_the_users_first(monkeypatch):
    monkeypatch.setattr(faults, "_unfinished", [])
    x, target, queue = np.zeros(256, np.float32), cuda_target("sm_90a"), faults.for_new_queue()
    assert "No kernel of Pentad's" in faults.explanation("an illegal access")
    queue.add(faults.names([traced(reverse, target, x)]))
    assert "the kernel reverse in samples.py." in faults.explanation("an illegal access")
    queue |= {frozenset({"gemm"}), faults.names([traced(double, target, x, x)])}
    assert "kernels double in samples.py, reverse in samples.py, gemm." in faults.explanation("an illegal access")
