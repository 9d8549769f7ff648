"""Recurrent layers and cells against PyTorch's: outputs, final states, and every gradient."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, DTypeError, ShapeError
from support.comparing import normal
from support.programs import program
from support.twins import check_twins, eagerly, twins

# A layer, and the shapes of its input and of its first state.
CASES = {
    "lstm": (lambda nn: nn.LSTM(5, 7), [(4, 3, 5)]),
    "deep lstm, both ways": (lambda nn: nn.LSTM(5, 7, 2, True, True, 0, True), [(3, 4, 5), (4, 3, 7), (4, 3, 7)]),
    "projected lstm, no batch": (lambda nn: nn.LSTM(5, 7, 2, False, True, proj_size=3), [(4, 5), (2, 3), (2, 7)]),
    "deep gru, both ways": (lambda nn: nn.GRU(5, 7, 2, bidirectional=True), [(4, 3, 5), (4, 3, 7)]),
    "rnn": (lambda nn: nn.RNN(5, 7, 2, "relu"), [(4, 3, 5)]),
    "lstm cell": (lambda nn: nn.LSTMCell(5, 7), [(3, 5), (3, 7), (3, 7)]),
    "gru cell": (lambda nn: nn.GRUCell(5, 7, bias=False), [(3, 5), (3, 7)]),
    "rnn cell, no batch": (lambda nn: nn.RNNCell(5, 7), [(5,)]),
}


def call(layer, convert, x, *state):
    return layer(x, state if len(state) == 2 else state[0] if state else None)


@pytest.mark.parametrize("build, shapes", CASES.values(), ids=CASES)
def test_results_and_gradients_are_pytorchs(device, rng, build, shapes):
    check_twins(*twins(build), call, *(normal(rng, shape) for shape in shapes))


def test_without_jit(device, rng):
    build, shapes = CASES["lstm"]
    check_twins(*twins(build), call, normal(rng, shapes[0]), mode=eagerly)


def test_lengths_do_what_packing_does_in_pytorch_whatever_the_padding_holds(device, rng):
    lengths, packing = np.array([2, 4, 1]), torch.nn.utils.rnn

    def packed(layer, convert, x):
        if isinstance(x, pt.Tensor):
            padding = np.arange(4)[:, None] >= lengths[:, None, None]
            return layer(pt.where(convert(padding), np.nan, x), lengths=convert(lengths))
        outputs, state = layer(packing.pack_padded_sequence(x, lengths, True, False))
        return packing.pad_packed_sequence(outputs, True)[0], state

    check_twins(*twins(CASES["deep lstm, both ways"][0]), packed, normal(rng, (3, 4, 5)))


def test_dropout_acts_between_layers_in_training(device, rng):
    x, (ours, theirs) = normal(rng, (4, 3, 5)), twins(lambda nn: nn.GRU(5, 7, 2, dropout=1.0))
    for training in (True, False):
        expected = theirs.train(training)(torch.tensor(x).double())[0].detach()
        np.testing.assert_allclose(ours.train(training)(x)[0], expected, atol=1e-6)


def test_the_gradients_traffic_grows_with_the_length_and_not_with_its_square():
    def elements(length):
        layer, x = nn.LSTM(64, 64, device="cpu"), pt.ones((length, 32, 64), device="cpu")
        steps = program(x.device.target, pt.grad(lambda layer: pt.sum(layer(x)[0] ** 2)), layer).steps
        assert max(len(step.inputs()) for step in steps) < 20  # A kernel with many takes long to compile.
        return sum(x.size for step in steps for x in step.inputs())

    assert elements(40) < 4.4 * elements(10)


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda: nn.LSTM(3, 0), ArgumentError, "hidden_size"),
        (lambda: nn.LSTM(3, 4, proj_size=4), ArgumentError, "proj_size"),
        (lambda: nn.GRU(3, 4, dropout=2), ArgumentError, "dropout"),
        (lambda: nn.RNN(3, 4, 1, "gelu"), ArgumentError, "nonlinearity"),
        (lambda: nn.GRU(3, 4)(pt.ones((2, 1, 4))), ShapeError, r"3 features.*\(2, 1, 4\)"),
        (lambda: nn.GRU(3, 4)(pt.ones((0, 1, 3))), ShapeError, "at least one step"),
        (lambda: nn.GRU(3, 4)(pt.ones((2, 5, 3)), pt.ones((1, 1, 4))), ShapeError, r"\(1, 5, 4\), not \(1, 1, 4\)"),
        (lambda: nn.LSTMCell(3, 4)(pt.ones((2, 3)), pt.ones((2, 4))), ArgumentError, r"pair \(h, c\)"),
        (lambda: nn.GRU(3, 4)(pt.ones((2, 5, 3)), lengths=[1, 2]), ShapeError, r"lengths of shape \(5,\)"),
        (lambda: nn.GRU(3, 4)(pt.ones((2, 1, 3)), lengths=[1.5]), DTypeError, "integers"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
