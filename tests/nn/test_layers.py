"""Each layer against PyTorch's: names and layouts of its state, results, and gradients over several steps."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import pentad as pt
from pentad import nn
from pentad.errors import ArgumentError, DTypeError, ShapeError
from support.twins import twins

# Each is built from our `nn` and from PyTorch's by the same code. Then comes its input's shape.
LAYERS = {
    "linear": (lambda nn: nn.Linear(7, 5), (2, 3, 7)),
    "linear without bias": (lambda nn: nn.Linear(7, 1, False), (7,)),
    "conv": (lambda nn: nn.Conv2d(3, 5, 3, padding=1), (2, 3, 5, 7)),
    "conv with every option": (lambda nn: nn.Conv2d(4, 6, (2, 3), (2, 1), [1, 2], (1, 2), 2, False), (2, 4, 7, 6)),
    "conv of the same size": (lambda nn: nn.Conv2d(3, 5, (2, 3), padding="same", dilation=(3, 1)), (2, 3, 5, 7)),
    "max pool": (lambda nn: nn.MaxPool2d(2), (2, 3, 5, 6)),
    "max pool with every option": (lambda nn: nn.MaxPool2d(3, (1, 2), 1, 2), (2, 3, 7, 8)),
    "average pool": (lambda nn: nn.AvgPool2d(3, 2, 1), (2, 3, 5, 6)),
    "max pool rounded up": (lambda nn: nn.MaxPool2d(3, 2, (0, 1), ceil_mode=True), (2, 3, 6, 5)),
    "average pool of the image alone": (lambda nn: nn.AvgPool2d((2, 3), 2, 1, True, False), (2, 3, 5, 6)),
    "conv that reflects": (lambda nn: nn.Conv1d(3, 5, 4, padding="same", padding_mode="reflect"), (2, 3, 7)),
    "embedding": (lambda nn: nn.Embedding(5, 7), (3, 4)),
    "embedding with padding": (lambda nn: nn.Embedding(5, 7, -2), (3, 4)),
    "layer norm": (lambda nn: nn.LayerNorm(7), (3, 7)),
    "layer norm over two axes": (lambda nn: nn.LayerNorm([3, 5], 0.1, True, False), (2, 3, 5)),
    "layer norm without weights": (lambda nn: nn.LayerNorm(7, elementwise_affine=False), (3, 7)),
    "batch norm": (lambda nn: nn.BatchNorm2d(3), (4, 3, 2, 5)),
    "batch norm without weights": (lambda nn: nn.BatchNorm2d(3, 0.1, 0.4, False), (4, 3, 2, 5)),
    "batch norm of plain means": (lambda nn: nn.BatchNorm1d(3, momentum=None), (6, 3)),
    "batch norm without statistics": (lambda nn: nn.BatchNorm3d(3, track_running_stats=False), (4, 3, 2, 1, 5)),
    "group norm": (lambda nn: nn.GroupNorm(2, 6), (3, 6, 2, 5)),
    "rms norm": (lambda nn: nn.RMSNorm([3, 5]), (2, 3, 5)),
    "unflatten": (lambda nn: nn.Sequential(nn.Identity(3), nn.Unflatten(-2, (2, -1))), (3, 6, 5)),
    "relu": (lambda nn: nn.ReLU(), (3, 7)),
    "gelu": (lambda nn: nn.GELU(), (3, 7)),
    "gelu by tanh": (lambda nn: nn.GELU("tanh"), (3, 7)),
    "flatten": (lambda nn: nn.Flatten(), (2, 3, 5)),
    "flatten in the middle": (lambda nn: nn.Flatten(1, -2), (2, 3, 5, 2)),
    "flatten a number": (lambda nn: nn.Flatten(0), ()),
    "nested": (lambda nn: nn.Sequential(nn.Linear(7, 5), nn.Sequential(nn.GELU(), nn.Linear(5, 2))), (3, 7)),
}


def assert_close(ours, theirs):
    assert ours.shape == tuple(theirs.shape)
    assert_allclose(ours, theirs.detach(), rtol=2e-5, atol=2e-5)


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])
@pytest.mark.parametrize("build, shape", LAYERS.values(), ids=LAYERS)
def test_a_layer_trains_and_evaluates_as_pytorchs(device, rng, build, shape, compiled):
    torch.manual_seed(0)
    ours, theirs = build(nn), build(torch.nn)
    assert [(name, x.shape, f"torch.{x.dtype}") for name, x in ours.state_dict().items()] == [
        (name, x.shape, str(x.dtype)) for name, x in theirs.state_dict().items()
    ]
    ours.load_state_dict(theirs.state_dict())
    theirs.double()
    takes_floats = not isinstance(ours, nn.Embedding)

    def step(x, weights):
        def loss(model, x):
            return pt.sum((y := model(x)) * weights), y

        (by_name, *by_input), y = pt.grad(loss, (0, 1) if takes_floats else (0,), has_aux=True)(ours, x)
        for name, parameter in ours.named_parameters():
            parameter -= 0.05 * by_name[name]
        return y, by_input

    step = pt.jit(step) if compiled else step
    for training in (True, True, True, False):
        ours.train(training)
        x = rng.standard_normal(shape, np.float32) if takes_floats else rng.integers(5, size=shape)
        given = torch.tensor(x, dtype=torch.float64, requires_grad=True) if takes_floats else torch.tensor(x)
        expected = theirs.train(training)(given)
        weights = rng.standard_normal(expected.shape, np.float32)
        expected.backward(torch.tensor(weights).double())
        for parameter in theirs.parameters():
            parameter.data -= 0.05 * parameter.grad
        theirs.zero_grad()

        y, by_input = step(pt.asarray(x), pt.asarray(weights))
        assert_close(y, expected)
        for gradient in by_input:
            assert_close(gradient, given.grad)
        for name, value in theirs.state_dict().items():
            assert_close(ours.state_dict()[name], value)


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.Linear(50, 4000),
        lambda nn: nn.Conv2d(8, 4000, 3, groups=2),
        lambda nn: nn.Embedding(100, 100),
        lambda nn: nn.GRUCell(2, 1000),
        lambda nn: nn.MultiheadAttention(100, 2),
        lambda nn: nn.LayerNorm(9),
        lambda nn: nn.BatchNorm2d(9),
    ],
)
def test_first_values_have_pytorchs_distribution(device, build):
    pt.random.seed(0)
    torch.manual_seed(0)
    ours, levels = build(nn).state_dict(), [0.05, 0.25, 0.5, 0.75, 0.95]
    for name, theirs in build(torch.nn).state_dict().items():
        expected = np.quantile(theirs.numpy(), levels)
        assert_allclose(np.quantile(ours[name].numpy(), levels), expected, atol=0.06 * np.ptp(expected))


def test_dropout_draws_anew_at_each_call_and_its_gradient_has_the_same_mask(device):
    pt.random.seed(0)
    layer, x = nn.Dropout(0.75), pt.ones(20_000)
    step = pt.jit(pt.grad(lambda x: (pt.sum(y := layer(x)), y), has_aux=True))
    (gradient, first), (_, second) = step(x), step(x)
    assert_array_equal(gradient, first)
    assert set(first.numpy()) == {0, 4}
    assert np.mean(first.numpy() > 0) == pytest.approx(1 / 4, abs=0.015)
    assert np.mean((first * second).numpy() > 0) == pytest.approx(1 / 16, abs=0.01)
    assert_array_equal(layer.eval()(x), x)


@pytest.mark.parametrize("dtype", [pt.float16, pt.bfloat16, pt.float64])
def test_layers_keep_the_dtype_that_they_are_given(device, dtype):
    layers = nn.Conv2d(1, 2, 1, dtype=dtype), nn.BatchNorm2d(2, dtype=dtype), nn.LayerNorm(3, dtype=dtype)
    model = nn.Sequential(*layers, nn.Dropout(), nn.Linear(3, 2, dtype=dtype))
    assert model(pt.random.normal((2, 1, 3, 3), dtype=dtype)).dtype == dtype
    assert {x.dtype for x in model.state_dict().values()} == {dtype, pt.int64}


@pytest.mark.parametrize(
    "attempt, error, message",
    [
        (lambda: nn.Linear(-1, 2), ShapeError, "-1"),
        (lambda: nn.Linear("3", 2), ShapeError, "'3'"),
        (lambda: nn.Linear(1, 2, dtype=pt.int32), DTypeError, "int32"),
        (lambda: nn.LayerNorm(2, dtype=pt.int32), DTypeError, "int32"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ArgumentError, "groups"),
        (lambda: nn.Conv2d(3, 4, 1, stride=0), ArgumentError, "stride"),
        (lambda: nn.Conv2d(3, 4, 1, 2, padding="same"), ArgumentError, "stride of 1"),
        (lambda: nn.Conv2d(3, 4, 1, padding="full"), ArgumentError, "'full'"),
        (lambda: nn.ConvTranspose2d(3, 4, 1, padding="same"), ArgumentError, "padding"),
        (lambda: nn.GroupNorm(2, 3), ArgumentError, "2 groups"),
        (lambda: nn.GroupNorm(2, 4, affine=False)(pt.ones((1, 3))), ShapeError, "2 groups"),
        (lambda: nn.RMSNorm(3)(pt.ones(4)), ShapeError, "rms_norm"),
        (lambda: nn.Embedding(3, 2, 3), ArgumentError, "padding_idx"),
        (lambda: nn.BatchNorm2d(3, momentum=2), ArgumentError, "momentum"),
        (lambda: nn.Dropout(1.5), ArgumentError, "1.5"),
        (lambda: nn.Linear(3, 2)(pt.ones((2, 4))), ShapeError, r"\(2, 4\)"),
        (lambda: nn.Linear(3, 2)(np.ones(3)), DTypeError, "float64"),
        (lambda: nn.BatchNorm2d(3)(pt.ones((2, 3))), ShapeError, r"\(2, 3\)"),
        (lambda: nn.Embedding(3, 2)(pt.ones(2)), DTypeError, "integers"),
        (lambda: nn.Flatten(2, 1)(pt.ones((2, 3, 4))), ShapeError, "after"),
    ],
)
def test_misuse_is_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        lambda nn: nn.AvgPool2d(3, 2, 1, divisor_override=2),
        lambda nn: nn.AdaptiveAvgPool2d((None, 2)),
        lambda nn: nn.Conv2d(3, 2, 3, 1, (2, 1), padding_mode="circular"),
        lambda nn: nn.Conv2d(3, 2, 3, 1, (2, 1), padding_mode="replicate"),
    ],
)
def test_other_edges_are_pytorchs(rng, build):
    (ours, theirs), x = twins(build), rng.standard_normal((3, 5, 6), np.float32)
    assert_close(ours(pt.asarray(x)), theirs(torch.tensor(x).double()))


def test_running_statistics_keep_a_small_variance_and_can_be_held(rng):
    ours, theirs = twins(lambda nn: nn.BatchNorm1d(3, momentum=None))
    for scale in (1e-4, 1):
        x = scale * rng.standard_normal((6, 3), np.float32)
        assert_close(ours(pt.asarray(x)), theirs(torch.tensor(x).double()))
        for name, value in theirs.state_dict().items():
            assert_allclose(ours.state_dict()[name], value, rtol=1e-5)
        ours.track_running_stats = theirs.track_running_stats = False
