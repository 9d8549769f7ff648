"""Rows that are too long for the chip, and rows that do not lie along memory."""

import numpy as np
import pytest
import torch.nn.functional as T

import pentad as pt
from pentad.nn import functional as F
from pentad.targets import get_device
from pentad.targets.cuda.architectures import cuda_target
from support.comparing import as_torch, check, check_gradients, check_with_torch, normal
from support.programs import program

FUNCTIONS = {
    "softmax": lambda F: lambda x: F.softmax(x, -1),
    "log_softmax": lambda F: lambda x: F.log_softmax(x, -1),
    "layer norm": lambda F: lambda x: F.layer_norm(x, x.shape[-1:]),
}


def long_rows(device, extra=0):
    target = get_device(device).target
    return target.units + 1, 2 * target.row_elements + extra


@pytest.mark.sampled
@pytest.mark.parametrize(("extra", "dtype"), [(0, pt.float32), (77, pt.float32), (3, pt.bfloat16)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_long_rows(device, rng, name, extra, dtype):
    x = normal(rng, long_rows(device, extra), dtype)
    check_with_torch(FUNCTIONS[name](F), FUNCTIONS[name](T), x)
    check_gradients(FUNCTIONS[name](F), FUNCTIONS[name](T), x)


@pytest.mark.sampled
@pytest.mark.parametrize("shape", [(5, 40), (3, 10, 16), (300, 77), (5000, 150)], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_rows_across_memory(device, rng, name, shape):
    ours, theirs = (lambda x, F=F: FUNCTIONS[name](F)(x.mT) for F in (F, T))
    check_with_torch(ours, theirs, x := normal(rng, shape))
    check_gradients(ours, theirs, x)


def test_results_for_each_row_and_each_element_at_once(device, rng):
    def both(xp, x):
        largest = xp.max(x, axis=1, keepdims=True)
        return xp.concat([largest * 2, x - largest, xp.sum(x > 0, axis=1, keepdims=True) + largest], axis=1)

    for x, turn in ((normal(rng, long_rows(device, 5)), lambda x: x), (normal(rng, (37, 50)), lambda x: x.T)):
        check(lambda x: both(pt, turn(x)), both(np, turn(x)), x)


@pytest.mark.parametrize("dtype", [pt.bool, pt.int8, pt.float16], ids=str)
def test_reductions_of_columns(device, rng, dtype):
    x = (3 * normal(rng, (130, 45))).astype(np.int8).astype(dtype.numpy)
    for name in ("max", "min", "argmax", "all", "any"):
        check(lambda x: getattr(pt, name)(x.T, axis=1), getattr(np, name)(x.T, axis=1), x)


def test_masked_and_nan_rows(device):
    x = np.full(long_rows(device, 1), -np.inf, np.float32)
    x[:, -1], x[1, 5] = 0, np.nan
    check_with_torch(FUNCTIONS["softmax"](F), FUNCTIONS["softmax"](T), x)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_many_long_rows_take_one_launch_and_a_few_are_shared_out(monkeypatch, name):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    many, few = (program(cuda_target("sm_90a"), FUNCTIONS[name](F), pt.zeros((n, 50257))) for n in (200, 2))
    assert len(many.schedule.launches) == 1
    assert max(launch.programs for launch in few.schedule.launches) > 2


@pytest.mark.sampled
@pytest.mark.parametrize("across", [False, True])
@pytest.mark.parametrize("length", [768, 100_000, 1 << 18])
def test_a_large_mean_leaves_norms_and_variances_alone(device, length, across):
    pattern = np.float32(50000.3) + np.arange(length, dtype=np.float32) % 4
    x = np.stack([pattern, np.full_like(pattern, 1000.1)] * (get_device(device).target.units // 2 + 8))
    tensor = pt.asarray(x.T.copy()).T if across else pt.asarray(x)
    expected = T.layer_norm(as_torch(x[:2]), (length,))
    np.testing.assert_allclose(F.layer_norm(tensor, length)[:2].numpy(), expected, atol=1e-4)
    np.testing.assert_allclose(pt.var(tensor, axis=1)[:2].numpy(), [1.25, 0], atol=1e-5)
