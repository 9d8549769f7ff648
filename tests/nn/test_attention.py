"""`MultiheadAttention` against PyTorch's: results, weights and every gradient."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, DTypeError, ShapeError
from support.comparing import normal
from support.twins import check_twins, twins

LATER = np.triu(np.ones((5, 5), bool), 1)
PADDING = np.arange(5) >= np.array([[5], [3], [4]])
BY_HEAD = np.random.default_rng(0).standard_normal((6, 4, 5), np.float32)

# The layer's settings, the shapes of its inputs, and the call's settings. One input is attended to by itself.
CASES = {
    "causal and padded": (
        {"batch_first": True},
        [(3, 5, 8)],
        {"attn_mask": LATER, "is_causal": True, "key_padding_mask": PADDING, "need_weights": False},
    ),
    "other widths": (
        {"kdim": 3, "vdim": 6, "bias": False},
        [(4, 3, 8), (5, 3, 3), (5, 3, 6)],
        {"attn_mask": BY_HEAD, "average_attn_weights": False},
    ),
    "added keys": (
        {"add_bias_kv": True, "add_zero_attn": True},
        [(5, 3, 8)],
        {"attn_mask": LATER, "is_causal": True, "key_padding_mask": PADDING},
    ),
    "no batch": ({}, [(4, 8), (5, 8), (5, 8)], {"key_padding_mask": PADDING[1]}),
}


@pytest.mark.parametrize("settings, shapes, options", CASES.values(), ids=CASES)
def test_results_and_gradients_are_pytorchs(device, rng, settings, shapes, options):
    ours, theirs = twins(lambda nn: nn.MultiheadAttention(8, 2, **settings))
    for parameter in theirs.parameters():  # Biases start as zeros.
        parameter.data = torch.tensor(0.4 * normal(rng, parameter.shape)).double()
    ours.load_state_dict(theirs.state_dict())

    def call(layer, convert, *inputs):
        given = {name: convert(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
        return layer(*(inputs * 3)[:3], **given)

    check_twins(ours, theirs, call, *(normal(rng, shape) for shape in shapes))


def test_with_dropout_the_result_comes_from_the_weights_that_are_returned(device, rng):
    pt.random.seed(0)
    layer, x = nn.MultiheadAttention(8, 1, dropout=0.5, bias=False), normal(rng, (40, 8))
    result, weights = (y.numpy() for y in layer(x, x, x))
    values = x @ layer.in_proj_weight.numpy()[16:].T
    np.testing.assert_allclose(result, weights @ values @ layer.out_proj.weight.numpy().T, atol=1e-5)
    assert np.mean(weights == 0) == pytest.approx(0.5, abs=0.05)
    assert layer.eval()(x, x, x)[1].numpy().min() > 0


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda layer, x: nn.MultiheadAttention(8, 3), ArgumentError, "3 heads"),
        (lambda layer, x: layer(x, x[:, :1], x[:, :1]), ShapeError, r"length, batch.*\(5, 1, 8\)"),
        (lambda layer, x: layer(x, x, x[:4]), ShapeError, "as many keys as values"),
        (lambda layer, x: layer(x, x, x, PADDING.T), ShapeError, r"key_padding_mask.*\(3, 5\), not \(5, 3\)"),
        (lambda layer, x: layer(x, x, x, attn_mask=LATER[:1]), ShapeError, r"attn_mask.*\(5, 5\) or \(6, 5, 5\)"),
        (lambda layer, x: layer(x, x, x, attn_mask=LATER * 1), DTypeError, "attn_mask.*int64"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(nn.MultiheadAttention(8, 2), pt.ones((5, 3, 8)))
