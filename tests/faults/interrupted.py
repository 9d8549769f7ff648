"""Presses Ctrl-C in work that would otherwise never end, and prints what it survived. `test_interrupts` runs it."""

import itertools
import os
import signal
import sys
import threading
import time

import numpy as np

import pentad as pt
from pentad import lang as pl
from pentad.targets.llvm import toolchain


@pl.kernel
def wait_for(x, goal):
    while x[0] < goal:
        x[1] += 1


@pl.thread_kernel
def count_to(x, steps):
    for _ in range(steps):
        x[0] = x[0] * 3 + 1


@pl.kernel
def each_program(x):
    x[0] += 1


def interrupt(work, is_due=lambda: True):
    def press():
        while not is_due():
            time.sleep(0.01)
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGINT)

    try:
        threading.Thread(target=press).start()
        work()
    except KeyboardInterrupt:
        return print(work.__name__, int(pt.sum(pt.arange(100))) == 4950)
    sys.exit(f"{work.__name__} ended by itself.")


def is_in(name):
    return lambda: sys._current_frames()[threading.main_thread().ident].f_code.co_name == name


def kernels():
    x = pt.zeros(2, dtype=pt.int32)
    wait_for[4](x, 0)

    def while_loop():
        wait_for[4](x, 1)

    def for_loop():
        count_to[1, 1](x, 1 << 60)

    def large_grid():
        each_program[1 << 24, 1 << 24](x)

    def long_sum():
        pt.sum(pt.broadcast_to(pt.asarray(np.ones(4096, np.float32)), (1 << 32, 4096)))

    for work in (while_loop, for_loop, large_grid, long_sum):
        interrupt(work, is_in("execute"))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # As a notebook does between cells.
        time.sleep(0.002)


def loops():
    endless = pt.jit(lambda x: pt.while_loop(lambda s: s >= 0, lambda s: s * 1, x))
    x, one = pt.ones(8), pt.asarray(1.0)

    def graph_loop():
        endless(one)

    def small_ops():
        while True:
            x + x

    endless(-one), x + x  # Compiles both.
    interrupt(graph_loop)
    interrupt(small_ops)

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda _: os._exit(3)  # An interrupt that struck in a finaliser would be lost.
    for i in range(150):
        try:
            signal.setitimer(signal.ITIMER_REAL, 1e-4 + i * 1e-6)
            small_ops()
        except KeyboardInterrupt:
            pass


def compiling():
    def long_compile():
        links = (f"%v{i + 1} = udiv i64 %v{i}, %a" for i in range(300_000))
        source = ["define i64 @f(i64 %v0, i64 %a) {", *links, "ret i64 %v300000", "}"]
        toolchain.to_object("\n".join(source), pt.device("cpu").target)

    interrupt(long_compile, is_in("wait_while"))


def own_handler():
    """One that does not raise must find the work done, though it computes in the middle of it."""
    x, heard = pt.asarray(np.arange(4096, dtype=np.int32)), []

    @pt.jit
    def slowly(x, steps):
        temporary, counter = x + 1, pt.zeros(1, dtype=pt.int32)
        each_program[1](temporary)
        count_to[1, 1](counter, steps)
        each_program[1](counter)
        return pt.sum(temporary) + 0 * counter[0]

    slowly(x, 1 << 20)
    signal.signal(signal.SIGINT, lambda *_: heard.append(slowly(-x, 1 << 20)))
    for steps in itertools.takewhile(lambda _: not heard, (1 << n for n in range(28, 31))):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        assert int(slowly(x, steps)) == 4096 * 4097 // 2 + 1
    print("own_handler", bool(heard))


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts by ignoring it.
    for part in (kernels, loops, compiling, own_handler):
        part()
