"""Ctrl-C ends kernels, loops, compilations and waits, and the process goes on."""

from pathlib import Path

import pytest

from pentad.targets.cpu.host import host_target
from pentad.targets.llvm import toolchain
from support.processes import output_of_file


@pytest.mark.optimized
def test_ctrl_c_ends_any_work_on_the_cpu(tmp_path):
    source = Path(__file__).with_name("interrupted.py").read_text()
    printed = output_of_file(tmp_path, source, PENTAD_DEVICE="cpu")
    names = "while_loop for_loop large_grid long_sum graph_loop small_ops long_compile own_handler "
    assert printed == names.replace(" ", " True\n")


def test_a_long_kernel_gets_the_same_code_from_another_process(monkeypatch):
    source, target = "define i64 @f(i64 %a) {\n %b = mul i64 %a, 9\n ret i64 %b\n}", host_target()
    here = toolchain.to_object(source, target)
    monkeypatch.setattr(toolchain, "_LONG_SOURCE", 0)
    assert toolchain.to_object(source, target) == here


WAITS = """
import os, signal, threading
import numpy as np
import pentad as pt
from pentad import lang as pl

@pl.thread_kernel
def count_to(x, steps):
    total = x[0]
    for i in range(steps):
        total = total * total + 12345
    x[0] = total

signal.signal(signal.SIGINT, signal.default_int_handler)
x, queue = pt.zeros(1, dtype=pt.int32), pt.device().queue
count_to[1, 1](x, np.int64(1))
x.numpy()
count_to[1, 1](x, np.int64(STEPS))
end = queue.record()
try:
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    x.numpy()
except KeyboardInterrupt:
    print(end.done(), flush=True)
os._exit(0)
"""


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu), "opencl"], indirect=True)
def test_ctrl_c_ends_the_wait_for_a_device_that_is_still_busy(device, tmp_path):
    steps = {"cuda": 2 << 30, "opencl": 8 << 30}[device]  # Several seconds.
    assert output_of_file(tmp_path, WAITS.replace("STEPS", str(steps))) == "False\n"
