"""Results lie where their users want them, and have the right values there."""

import numpy as np
import pytest
import torch
import torch.nn.functional as T

import pentad as pt
from pentad.compiler import lower
from pentad.nn import functional as F
from pentad.targets.cuda.architectures import cuda_target
from support.comparing import as_torch, assert_close, check, check_gradients, normal, wide
from support.programs import program


def copies(function, *shapes, dtype=pt.bfloat16):
    tensors = [pt.zeros(shape, dtype=dtype, device="cpu") for shape in shapes]
    launches = program(cuda_target("sm_90a"), function, *tensors).schedule.launches
    return sum(launch.origin.ops in (("copy",), ("set_slice",)) for launch in launches)


def self_attention(x, w, permute=pt.permute_dims, attend=F.scaled_dot_product_attention, reshape=pt.reshape):
    q, k, v = permute(reshape(x @ w, (*x.shape[:2], 3, 2, -1)), (2, 0, 3, 1, 4))
    return reshape(permute(attend(q, k, v, is_causal=True), (0, 2, 1, 3)), x.shape) @ w


def test_splitting_and_joining_heads_copies_nothing():
    loss = pt.grad(lambda x, w: pt.sum(self_attention(x, w) ** 2), (0, 1))
    assert copies(loss, (2, 128, 128), (128, 384)) == 0


def test_heads_get_their_gradients_in_place(device, rng):
    def theirs(x, w):
        return self_attention(x, w, torch.permute, T.scaled_dot_product_attention, torch.reshape)

    check_gradients(self_attention, theirs, normal(rng, (2, 5, 8), pt.float64), normal(rng, (8, 24), pt.float64) / 4)


def test_a_concatenation_copies_only_the_pieces_that_others_use():
    assert copies(lambda x, w: pt.concat([x @ w, pt.exp(x), x], axis=1), (64, 64), (64, 64)) == 1


def test_long_ragged_rows_are_updated_in_place():
    def function(x):
        (y := x * 2)[pt.argmax(x[:2], axis=1) % 4] = x[2:]
        return pt.sum(y, axis=0)

    assert copies(function, (4, 9001)) == 0


def test_changing_a_concatenation_leaves_its_pieces(device, rng):
    def function(x, xp=pt):
        whole = xp.concat([piece := x * 2, (x @ x).T, x + 1], axis=1)
        whole[:, ::2] = 0
        return whole + xp.sum(piece)

    x = normal(rng, (5, 5), pt.float32)
    check(function, function(wide(x), np), x)


def test_overlapping_slices_add_their_gradients(device, rng):
    def function(x):
        return x[:3] * x[3:6] + x[2:5] * x[6:] + x[8:5:-1]

    def theirs(x):
        return x[:3] * x[3:6] + x[2:5] * x[6:] + x[6:].flip(0)

    check_gradients(function, theirs, normal(rng, (9, 2), pt.float64))


@pytest.mark.parametrize(("least_reused", "count"), [(1 << 30, 2), (0, 1)])
def test_the_rows_of_an_odd_vocabulary_need_no_copy(monkeypatch, least_reused, count):
    monkeypatch.setattr(lower, "_LEAST_REUSED", least_reused)
    labels = pt.zeros(256, dtype=pt.int64, device="cpu")
    gradients = pt.value_and_grad(lambda hidden, table: F.cross_entropy(hidden @ table.T, labels), (0, 1))
    x, table = (pt.zeros(shape, dtype=pt.bfloat16, device="cpu") for shape in [(256, 64), (9001, 64)])
    launches = program(cuda_target("sm_90a"), gradients, x, table).schedule.launches
    assert len({memory for launch in launches for memory in launch.memories() if memory.nbytes > 256 * 9001}) == count


@pytest.mark.parametrize("device", ["cpu", "emulator", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_padded_rows_give_the_right_values(device, rng):
    x, table = normal(rng, (70, 16), pt.float16), normal(rng, (2059, 16), pt.float16)
    found = pt.jit(lambda x, table: pt.max(x @ table.T, axis=1))(pt.asarray(x), pt.asarray(table))
    assert_close(found, (wide(x) @ wide(table).T).max(1))
    last = pt.jit(lambda x, table: (x @ table.T)[:, -70:] * 2)(pt.asarray(x), pt.asarray(table))
    assert_close(last, 2 * (wide(x) @ wide(table).T)[:, -70:])


@pytest.mark.parametrize("device", ["cpu", "emulator", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_logits_become_their_gradient_in_place(device, rng, monkeypatch):
    monkeypatch.setattr(lower, "_LEAST_REUSED", 0)
    x, table, labels = (
        normal(rng, (140, 4), pt.float32),
        normal(rng, (8201, 4), pt.float32),
        rng.integers(8201, size=140),
    )
    rows = 140 if device == "cuda" else 3  # A GPU walks along rows only if it has enough.
    x, labels = x[:rows], labels[:rows]
    both = pt.value_and_grad(lambda x: F.cross_entropy(x @ pt.asarray(table).T, pt.asarray(labels)))
    T.cross_entropy((exact := as_torch(x).requires_grad_()) @ as_torch(table).T, torch.from_numpy(labels)).backward()
    assert_close(pt.jit(both)(pt.asarray(x))[1], exact.grad.numpy())
