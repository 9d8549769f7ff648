"""Random nests of branches and loops on two devices, with state, against the same programs in plain Python."""

import contextlib
import os
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pentad as pt
from support.control import Python

SEEDS = range(int(os.environ.get("PENTAD_TEST_SEEDS", 16)))


def block(choose, depth):
    """A function from three vectors to three, which may read the weights and add to a counter."""
    kind = choose.choice(["mix", "swap", "write", "count", *["pair", "pair", "cond", "while", "scan", "far"] * depth])
    i, j, number = choose.randrange(3), choose.randrange(3), choose.randrange(4)
    first, second = (block(choose, depth - 1), block(choose, depth - 1)) if depth else (None, None)

    def run(xp, outer, v):
        v = list(v)
        if kind == "mix":
            v[i] = pt.sin(v[j] + outer["w"]) + 0.5 * v[i]
        elif kind == "swap":
            v[i], v[j] = v[j][::-1], pt.broadcast_to(v[i][0], (3,)) if number else outer["w"]
        elif kind == "write":
            v[i] = pt.asarray(v[i])
            v[i][j] = v[j][i] * 0.9
        elif kind == "count":
            outer["count"] += 1
        elif kind == "pair":
            v = second(xp, outer, first(xp, outer, v))
        elif kind == "cond":
            v = xp.cond(v[i][j] > 0, lambda: first(xp, outer, v), lambda: second(xp, outer, v))
        elif kind == "while":
            limit = pt.astype(v[i][j] > 0, pt.int64) + number // 2
            v = xp.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, first(xp, outer, s[1])), (0, v))[1]
        elif kind == "scan":

            def step(carry, x):
                return (new := first(xp, outer, [carry[0] + x, *carry[1:]])), new[j][i]

            v, ys = xp.scan(step, v, v[i], reverse=number > 1)
            v[j] = ys
        else:
            with outer["far"]:
                v = first(xp, outer, v)
        return v

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_values_gradients_and_state_agree(seed, device):
    program, arrays, found = block(random.Random(seed), 4), np.random.default_rng(seed).normal(size=(4, 3)), []
    second = pt.device("emulator" if device == "cpu" else "cpu")
    for xp, wrap, far in ((pt, pt.jit, second), (Python(pt), lambda f: f, contextlib.nullcontext())):
        count = pt.zeros((), dtype=pt.int64)

        def loss(x):
            v = program(xp, {"w": x[3], "count": count, "far": far}, [x[0], x[1], x[2]])
            return pt.sum(v[0] * v[1] + pt.sin(v[2]))

        value, gradient = wrap(pt.value_and_grad(loss))(pt.asarray(arrays))
        found.append([float(value), int(count), *gradient.numpy().ravel()])
    assert_allclose(*found, rtol=1e-9, atol=1e-12)
