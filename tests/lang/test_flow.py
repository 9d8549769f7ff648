"""Run-time control flow means what it means in Python: each function here runs both ways."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

from pentad import lang as pl
from pentad.targets.cuda.architectures import cuda_target
from pentad.targets.cuda.codegen import to_ptx
from support.kernels import launch, traced
from support.ptxas import assemble

pytestmark = pytest.mark.optimized
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def ladder(out, a, b):
    if a < 0:
        kind = 1
    elif a == b:
        kind = 2.5
    elif not b:
        kind = 3
    else:
        kind = a * b
    out[0] = kind * 2


@program
def truth_values(out, a, b):
    out[0] = a and b
    out[1] = a or b or 9
    out[2] = 0 <= a < b != 3
    out[3] = a if a > b else (b if b % 2 else -1)
    out[4] = min(a, b, 2) + max([a, b]) + abs(a) + int(float(a) / 2) + bool(b)
    out[5] = int is int and isinstance(2.0, float) and int("11", base=2)


@program
def short_circuits(out, a, b):
    def mark(i):
        out[i] = 1
        return i

    out[0] = (a > 0 and mark(1)) + (b > 0 or mark(2)) + (mark(3) if a < b < mark(4) else mark(5))


@program
def ranges(out, a, b):
    i = -9
    for i in range(a):
        out[0] += i + 1
    out[1] = i
    for i in range(a, b):
        out[2] += i
        b += 1
    for i in range(b, a, -2):
        out[3] += i
        i = 100
    for j in range(*(0, 3 * a, b or 1)):
        out[4] += j


@program
def steps_near_the_end_of_int32(out, a, b):
    for _ in range(a % 2, 2**31 - 1, 2**30):
        out[0] += 1
    for _ in range(a % 2, 2**31 - 1, 2**30):
        out[1] += 1
        if out[1] > 5:
            break


@program
def collatz(out, a, b):
    n, steps = abs(a * b) + 1, 0
    while n != 1 and steps < 15:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    out[0], out[1] = n, steps


@program
def breaks_and_continues(out, a, b):
    total = 0
    for i in range(8):
        if i == a:
            continue
        for j in range(i):
            if j > b:
                break
            if (i + j) % 3 == 0:
                continue
            total += i * j
        if total > 40:
            break
        out[1] += 1
    out[0] = total


@program
def returns_from_deep_inside(out, a, b):
    i = 0
    while True:
        i += 1
        if i > 6:
            break
        for j in range(i):
            out[0] += 1
            if i == a and j == b:
                return
        out[1] += 1
    out[2] = i


@program
def unrolled_loops_leave_too(out, a, b):
    last = -1
    for i, weight in enumerate((3, 5, 7, 11)):
        if i == a:
            continue
        if i == b:
            break
        for j in pl.static_range(2):
            if a + b == 7 + j:
                return
            out[0] += weight
        last = i
    out[1] = last


@program
def names_are_free_after_a_return(out, a, b):
    if a < 0:
        return
    a = (a, b)
    if b < 0:
        out[1] = 1
        return
    out, a = [out], sum(a)
    out[0][0] = a


class Pair(NamedTuple):
    low: int
    high: int


@program
def tuples_are_carried(out, a, b):
    pair, nest = Pair(0, 1), [(a, "fixed"), b]
    for i in range(a):
        pair = Pair(pair.high, pair.low + pair.high)
        if i < b:
            nest = [(nest[1], "fixed"), nest[0][0] + i]
    out[0], out[1], out[2], out[3] = *pair, nest[0][0], nest[1]


@program
def a_variable_widens_to_what_it_is_given(out, a, b):
    first = second = 0
    for _ in range(a):
        second = first
        first = first + 0.5
    out[0], out[1] = first * 2, second * 2


@pl.function
def sign_and_size(x, scale=1):
    if x < 0:
        return -1, -x * scale
    if x == 0:
        return 0, 0
    return 1, x * scale


@pl.function
def gcd(a, b):
    while b:
        a, b = b, a % b
    return a


@pl.function
def first_above(limit, candidates):
    for candidate in candidates:
        if candidate > limit:
            return candidate
    return -1


def helpers(out, a, b, sign_and_size=sign_and_size, gcd=gcd, first_above=first_above):
    out[0], out[1] = sign_and_size(a, scale=b)
    for i in range(3):
        out[2] += gcd(a + i, b)
    out[3] = first_above(a, (0, b, 4))


INPUTS = list(itertools.product((-3, 0, 1, 2, 3, 5, 6), repeat=2))


def every_input(function):
    helper = pl.function(function)

    @pl.kernel
    def run(inputs, out):
        row = pl.program_id(0)
        helper(out[row], inputs[row, 0], inputs[row, 1])

    return run, np.array(INPUTS, np.int32), np.zeros((len(INPUTS), 6), np.int32)


def check(device, function, *plain_helpers):
    run, inputs, wanted = every_input(function)
    found = launch(run[len(inputs)], device, inputs, wanted)[1]
    for row, (a, b) in zip(wanted, INPUTS, strict=True):
        function(row, a, b, *plain_helpers)
    np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_kernel_does_what_python_does(device, function):
    check(device, function)


def test_helpers_branch_loop_and_return(device):
    check(device, helpers, *(helper.__wrapped__ for helper in helpers.__defaults__))


@pytest.mark.parametrize("function", [*PROGRAMS, helpers])
def test_control_flow_assembles(function):
    (run, *arrays), target = every_input(function), cuda_target("sm_80")
    assert "Used" in assemble(to_ptx(traced(run, target, *arrays), target), "sm_80")


def recurrence(tile, n):
    previous, total, square = tile.T, 0, tile
    for i in range(n):
        tile, previous = previous, tile
        if i % 3 == 1:
            tile = tile.T + 1
            continue
        square = square.T - tile
        total += square
        if i == 5:
            break
    return total + 3 * tile - previous


@pytest.mark.parametrize("side", [3, 24])
def test_tiles_are_carried_swapped_and_transposed(device, rng, side):
    helper = pl.function(recurrence)

    @pl.kernel
    def run(x, n):
        pl.store(x, (0, 0), helper(pl.load(x, (0, 0), (side, side)), n))

    x = rng.integers(-9, 9, (side, side), np.int32)
    for n in (0, 1, 2, 5, 9):
        np.testing.assert_array_equal(launch(run[1], device, x, n)[0], recurrence(x, n))


def test_a_sum_that_starts_at_zero_keeps_float64(device, rng):
    @pl.kernel
    def add_up(x):
        total = 0.1
        for i in range(x.shape[0]):
            total += x[i]
        x[0] = total

    x = rng.standard_normal(11)
    assert launch(add_up[1], device, x)[0][0] == np.cumsum([0.1, *x])[-1]


def test_a_range_may_count_down_from_an_unsigned_number(device):
    @pl.kernel
    def add_up(x, step):
        for i in range(x[0], -step, -step):
            x[1] += i

    assert launch(add_up[1], device, np.array([4, 0], np.uint32), 1)[0][1] == 10


def test_a_failed_assertion_shows_its_line_once(device):
    @pl.kernel
    def positive(x):
        assert pl.load(x, 0, (37,), fill=1) > 0, "not positive"

    with pytest.raises(pl.KernelError, match=r"not positive\n  test_flow.py:\d+   assert pl.load"):
        launch(positive[1], device, np.arange(35)[::-1])
    launch(positive[1], device, np.arange(1, 35))


def test_a_loops_variable_may_have_held_something_else(device):
    @pl.kernel
    def count(out, n):
        total, _ = 0, pl.zeros((4,))
        for _ in range(n):
            total += 2
        out[0] = total

    assert launch(count[1], device, np.zeros(1, np.int32), 3)[0][0] == 6
