import numpy as np
import pytest

import pentad as pt
from support.comparing import check, normal

FUNCTIONS = {
    "reshape": lambda xp, x: xp.reshape(x, (5, -1)),
    "reshape that must copy": lambda xp, x: xp.reshape(x.mT, (-1,)),
    "reshape of a reversed view": lambda xp, x: xp.reshape(x[::-1, ::-1, ::-1], (6, 5)),
    "reshape of a broadcast": lambda xp, x: xp.reshape(xp.broadcast_to(x[:, :1], (2, 4, 5)), (8, 5)),
    "reshape of nothing": lambda xp, x: xp.reshape(x[:0], (-1, 3)),
    "shape as an array": lambda xp, x: xp.reshape(x, np.array([10, 3])),
    "permute twice": lambda xp, x: xp.permute_dims(xp.permute_dims(x, (1, -1, 0)), [1, 0, 2]),
    "transpose": lambda xp, x: x[1].T,
    "broadcast to nothing": lambda xp, x: xp.broadcast_to(x[:1], (0, 3, 5)),
    "expand": lambda xp, x: xp.expand_dims(xp.expand_dims(x, -1), (0, 2)),
    "squeeze": lambda xp, x: xp.squeeze(x[:1, :, :1], (0, -1)),
    "concat": lambda xp, x: xp.concat([x, x[:, :0], x[:, ::-2]], axis=-2),
    "concat flat": lambda xp, x: xp.concat((x, x[0].T), axis=None),
    "concat promotes": lambda xp, x: xp.concat([x > 0, x]),
    "stack": lambda xp, x: xp.stack([x[0], x[1], x[0]], axis=-1),
    "stack numbers": lambda xp, x: xp.stack([x[0, 0, 0], x[1, 2, 4]]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_rearranging_follows_numpy(device, rng, name):
    x = normal(rng, (2, 3, 5))
    check(lambda x: FUNCTIONS[name](pt, x), FUNCTIONS[name](np, x), x, dtype=pt.float32)


def test_a_size_given_as_a_tensor_is_read_at_each_call(device):
    size, x = pt.asarray(2), pt.arange(6)
    assert (pt.zeros(size).shape, pt.reshape(x, (size, -1)).shape) == ((2,), (2, 3))
    size += 1
    assert (pt.zeros(size).shape, pt.reshape(x, (size, -1)).shape) == ((3,), (3, 2))
