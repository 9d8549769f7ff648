"""Losses against PyTorch's, through their layers: values and gradients."""

import numpy as np
import pytest
import torch

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, IndexingError, ShapeError
from pentad.nn import functional
from support.comparing import assert_close, check, check_gradients, check_with_torch, normal
from support.twins import check_twins

WEIGHTS = np.float32([0.5, 2, 0, 1, 3])


def pair(name, **settings):
    return [
        getattr(library, name)(**{key: convert(x) if isinstance(x, np.ndarray) else x for key, x in settings.items()})
        for library, convert in ((nn, pt.asarray), (torch.nn, lambda x: torch.tensor(x).double()))
    ]


@pytest.mark.parametrize(
    "name, settings",
    [
        ("CrossEntropyLoss", {"weight": WEIGHTS}),
        ("CrossEntropyLoss", {"label_smoothing": 0.2}),
        ("CrossEntropyLoss", {"weight": WEIGHTS, "label_smoothing": 0.2}),
        ("CrossEntropyLoss", {"weight": WEIGHTS, "label_smoothing": 1.0, "reduction": "none"}),
        ("NLLLoss", {"weight": WEIGHTS}),
        ("NLLLoss", {"reduction": "sum"}),
    ],
)
def test_losses_of_class_numbers(device, rng, name, settings):
    ours, theirs = pair(name, ignore_index=3, **settings)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    labels = rng.integers(5, size=(7, 3))
    check_twins(ours, theirs, lambda loss, convert, x: loss(x, convert(labels)), 3 * normal(rng, (7, 5, 3)))


@pytest.mark.parametrize(
    "name, settings",
    [
        ("CrossEntropyLoss", {"weight": WEIGHTS, "label_smoothing": 0.1}),
        ("BCELoss", {"weight": WEIGHTS}),
        ("BCEWithLogitsLoss", {}),
        ("BCEWithLogitsLoss", {"weight": WEIGHTS, "pos_weight": WEIGHTS[::-1].copy(), "reduction": "none"}),
        ("L1Loss", {}),
        ("MSELoss", {"reduction": "sum"}),
        ("HuberLoss", {"delta": 0.3}),
        ("SmoothL1Loss", {"beta": 0.3}),
        ("SmoothL1Loss", {"beta": 0}),
        ("KLDivLoss", {"reduction": "batchmean"}),
        ("KLDivLoss", {"reduction": "sum", "log_target": True}),
    ],
)
def test_losses_of_two_float_tensors(device, rng, name, settings):
    x, target = rng.uniform(0.01, 0.99, (2, 7, 5)).astype(np.float32)
    check_twins(*pair(name, **settings), lambda loss, _, *xs: loss(*xs), x, target)


@pytest.mark.parametrize(
    "name, x, target",
    [
        ("binary_cross_entropy", [0, 1, 0, 1], [0, 1, 1, 0]),
        ("binary_cross_entropy_with_logits", [-1e4, 1e4, -30, 30], [1, 0, 0, 1]),
        ("kl_div", [-1, -2, -1e30, -1], [0, 1, 0, 0.5]),
        ("huber_loss", [1e30, -1e30, 1, 0], [0, 0, 0, 0]),
    ],
)
def test_certain_and_far_answers(device, name, x, target):
    x, target, given = np.float32(x), np.float32(target), torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = getattr(torch.nn.functional, name)(given, torch.tensor(target).double(), reduction="none")
    expected.sum().backward()

    def loss(x):
        return pt.sum(losses := getattr(functional, name)(x, target, reduction="none")), losses

    slopes, losses = pt.jit(pt.grad(loss, has_aux=True))(x)
    np.testing.assert_allclose(losses, expected.detach(), rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(slopes, given.grad, rtol=1e-6, atol=1e-12)


def test_cross_entropy_under_other_transformations(device, rng):
    x, labels = normal(rng, (3, 5)), rng.integers(5, size=3)
    check_gradients(functional.cross_entropy, torch.nn.functional.cross_entropy, x, labels, order=2)
    slopes = torch.tensor(x).double().softmax(-1).numpy() - np.eye(5)[labels]
    assert_close(pt.jit(pt.vmap(pt.grad(functional.cross_entropy)))(x, labels), slopes)
    _, change = pt.jit(lambda x: pt.jvp(lambda x: functional.cross_entropy(x, labels), (x,), (x,)))(x)
    assert_close(change, np.sum(slopes * x) / 3)


def test_targets_may_be_bools(device, rng):
    x, target = normal(rng, 9), rng.random(9) < 0.5
    expected = torch.nn.functional.binary_cross_entropy_with_logits(torch.tensor(x), torch.tensor(target).float())
    assert_close(functional.binary_cross_entropy_with_logits(x, target), expected, pt.float32)


def test_one_hot(device, rng):
    labels = rng.integers(5, size=(2, 3))
    check(lambda x: functional.one_hot(x, 5), np.eye(5, dtype=int)[labels], labels, dtype=pt.int64)
    for bad in (-1, 5):
        with pytest.raises(IndexingError):
            functional.one_hot(pt.asarray([[0, 1, 2], [3, 4, bad]]), 5).numpy()


@pytest.mark.parametrize(
    "function",
    [
        lambda F, x, y: F.cosine_similarity(x, y, -1),
        lambda F, x, y: F.normalize(x, 1.5) + F.normalize(y, float("inf"), 0),
    ],
)
def test_lengths_and_angles(device, rng, function):
    both = [lambda *xs, F=F: function(F, *xs) for F in (functional, torch.nn.functional)]
    arrays = normal(rng, (4, 7)), normal(rng, 7)
    check_with_torch(*both, *arrays)
    check_gradients(*both, *arrays)


def test_a_zero_vector_is_normalised_without_nan(device):
    assert pt.grad(lambda x: pt.sum(functional.normalize(x, eps=0.5)))(pt.zeros((1, 2))).numpy().tolist() == [[2, 2]]


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda x: functional.cross_entropy(x, [0, 1], pt.ones(2)), ShapeError, "each of 3 classes"),
        (lambda x: functional.cross_entropy(x, [0, 1], label_smoothing=2), ArgumentError, "label_smoothing"),
        (lambda x: functional.nll_loss(x, x), ShapeError, "nll_loss"),
        (lambda x: functional.binary_cross_entropy(x, x[0]), ShapeError, "one shape"),
        (lambda x: functional.binary_cross_entropy(x, x, pt.ones((4, 1, 1))), ShapeError, "weights that broadcast"),
        (lambda x: functional.l1_loss(x, x, reduction="batchmean"), ArgumentError, "'batchmean'"),
        (lambda x: functional.huber_loss(x, x, delta=0), ArgumentError, "delta"),
        (lambda x: functional.one_hot([0], -1), ArgumentError, "number of classes"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt(pt.ones((2, 3)))
