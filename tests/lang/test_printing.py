"""`print` and `assert` show run-time values as Python would."""

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from support.kernels import launch

pytestmark = pytest.mark.every_device


@pl.thread_kernel
def chatter(x):
    t = pl.thread_idx.x
    if t % 16 == 1:
        print("block", pl.block_idx.x, f"thread {t:02d}: {x[t]:.3f}", x[t] > 0)


def test_threads_print(device, rng, capsys):
    x = rng.standard_normal(40, np.float32)
    launch(chatter[2, 40], device, x)
    wanted = [f"block {b} thread {t:02d}: {x[t]:.3f} {x[t] > 0}" for b in range(2) for t in (1, 17, 33)]
    assert sorted(capsys.readouterr().out.splitlines()) == wanted


@pl.kernel
def show(x):
    print(pl.load(x, (0, 0), (2, 3)), "of", x.shape[0], end="!")


def test_a_program_prints_a_tile_once(device, rng, capsys):
    x = rng.integers(-9, 0, (4, 5), np.int8)
    launch(show[1], device, x)
    assert capsys.readouterr().out == f"{x[:2, :3]} of 4!"


@pl.thread_kernel
def insist(x):
    i = pl.block_idx.x * pl.block_dim.x + pl.thread_idx.x
    assert x[i] >= 0, f"x[{i}] is {x[i]}"


def test_an_assertion_names_its_thread_values_and_line(device):
    x = np.arange(64, dtype=np.int32)
    x[37] = -5
    with pytest.raises(pl.KernelError, match=r"block \(1, 0, 0\), thread \(5, 0, 0\): x\[37\] is -5\n.*assert x\[i\]"):
        launch(insist[2, 32], device, x)
    launch(insist[2, 32], device, abs(x))


def test_a_flood_is_cut_short_and_says_so(capsys):
    chatter[20000, 64](np.zeros(64, np.float32))
    printed = capsys.readouterr()
    assert "The rest is lost" in printed.err
    assert all(line.endswith("0.000 False") for line in printed.out.splitlines())


@pl.kernel
def must_be_positive(x):
    print("saw", x[0])
    assert x[0] > 0, "not positive"


def test_a_kernel_that_only_prints_and_asserts_runs_under_jit(device, capsys):
    @pt.jit
    def decrement(x):
        must_be_positive[1](x * 1)
        must_be_positive[1](x)
        x -= 1

    decrement(x := pt.ones(1, dtype=pt.int32))
    assert int(x[0]) == 0 and capsys.readouterr().out == "saw 1\n" * 2
    with pytest.raises(pl.KernelError, match="not positive"):
        decrement(x)
        x.numpy()
