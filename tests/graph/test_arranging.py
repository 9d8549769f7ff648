"""Joining, repeating, mirroring and padding, against NumPy's values and PyTorch's gradients."""

import numpy as np
import pytest
import torch

import pentad as pt
from support.comparing import check, check_gradients, normal

FUNCTIONS = {
    "moveaxis": lambda xp, x: xp.moveaxis(x, (0, -1), (1, 0)),
    "flip": lambda xp, x: xp.flip(x) + xp.flip(x, axis=(0, 2)),
    "roll": lambda xp, x: xp.roll(x, 7) + xp.roll(x, (-1, 9), axis=(0, 2)) + xp.roll(x, 5, axis=(1, 2)),
    "tile": lambda xp, x: xp.tile(x, (2, 1, 1, 3)) + xp.tile(x, (3,)),
    "triangles": lambda xp, x: xp.tril(x, k=1) - xp.triu(x, k=-2) + xp.tril(x, k=2**40),
    "unstack": lambda xp, x: xp.stack(xp.unstack(x, axis=-1)[::-1]),
    "diff": lambda xp, x: xp.diff(x, axis=1, n=2, prepend=1.5, append=x[:, :2]),
    "meshgrid": lambda xp, x: xp.stack(xp.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0])),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values(device, rng, name):
    x = normal(rng, (3, 5, 4))
    expected = FUNCTIONS[name](np, x) if name != "triangles" else np.tril(x, 1) - np.triu(x, -2) + x
    check(lambda x: FUNCTIONS[name](pt, x), expected, x, dtype=pt.float32)


@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
@pytest.mark.parametrize("widths", [2, (0, 1), [(7, 11), (2, 0), (0, 0)]], ids=str)
def test_pad(device, rng, mode, widths):
    x, options = normal(rng, (3, 1, 4)), {"constant_values": -2.5} if mode == "constant" else {}
    check(lambda x: pt.pad(x, widths, mode, **options), np.pad(x, widths, mode, **options), x, dtype=pt.float32)


def test_gradients(device, rng):
    def ours(x):
        joined = pt.concat([pt.roll(pt.flip(x, axis=1), 2, axis=2), pt.tril(x)], axis=1)
        return pt.pad(pt.pad(pt.tile(joined, (2,)), [(0, 0), (0, 0), (3, 2)], "reflect"), 1, constant_values=3) ** 2

    def theirs(x):
        joined, pad = torch.cat([x.flip(1).roll(2, 2), x.tril()], 1), torch.nn.functional.pad
        return pad(pad(joined.tile(2), (3, 2), "reflect"), [1] * 6, value=3) ** 2

    check_gradients(ours, theirs, normal(rng, (2, 3, 4)))
