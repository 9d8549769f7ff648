import numpy as np
import pytest
import torch

import pentad as pt
from support.comparing import assert_close, check_gradients, check_with_torch, normal


def pair(name, *args, **options):
    libraries = (pt.nn.functional, torch.nn.functional)
    return [lambda *xs, library=library: getattr(library, name)(*xs, *args, **options) for library in libraries]


@pytest.mark.parametrize(
    ("images", "weights", "options"),
    [
        ((2, 3, 7, 11), (5, 3, 3, 3), {"padding": 1}),
        ((3, 7, 11), (5, 3, 2, 3), {"stride": (3, 2), "padding": [0, 4]}),
        ((2, 6, 13, 11), (4, 3, 3, 2), {"stride": 2, "dilation": (2, 3), "padding": 2, "groups": 2}),
        ((2, 5, 7, 7), (5, 1, 3, 3), {"groups": 5}),
        ((2, 67, 5, 5), (71, 67, 1, 1), {"stride": 3}),
        ((1, 1, 1, 1), (1, 1, 3, 3), {"padding": 1}),
        ((5, 2, 61, 67), (3, 2, 3, 3), {}),
        ((0, 3, 7, 11), (5, 3, 3, 3), {}),
    ],
    ids=str,
)
def test_convolution_and_its_gradients(device, rng, images, weights, options):
    arrays = [normal(rng, shape) for shape in (images, weights, weights[:1])]
    check_with_torch(*pair("conv2d", **options), *arrays)
    check_gradients(*pair("conv2d", **options), *arrays)


@pytest.mark.parametrize("dtype", [pt.float16, pt.bfloat16, pt.float64], ids=str)
def test_convolution_in_other_floats(device, rng, dtype):
    arrays = normal(rng, (2, 19, 7, 7), dtype), normal(rng, (5, 19, 3, 3), dtype)
    check_with_torch(*pair("conv2d"), *arrays)
    check_gradients(*pair("conv2d"), *arrays)


def test_convolution_of_views(device, rng):
    ours, theirs = pair("conv2d", padding=1)
    arrays = normal(rng, (2, 3, 11, 14)), normal(rng, (5, 3, 3, 3))
    check_with_torch(
        lambda x, w: ours(x.mT[:, :, ::2], w[..., ::-1]), lambda x, w: theirs(x.mT[:, :, ::2], w.flip(-1)), *arrays
    )


def test_second_derivatives_of_a_convolution_and_pools(device, rng):
    def network(functional):
        return lambda x, w: functional.avg_pool2d(functional.max_pool2d(functional.conv2d(x, w) ** 2, 2), 2, 1) ** 2

    arrays = normal(rng, (2, 2, 7, 7), pt.float64), normal(rng, (3, 2, 2, 2), pt.float64)
    check_gradients(network(pt.nn.functional), network(torch.nn.functional), *arrays, order=2)


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("max_pool2d", (2, 3, 7, 11), (2,)),
        ("max_pool2d", (3, 7, 11), (3, 2, 1)),
        ("max_pool2d", (2, 67, 13, 11), ((3, 2), (1, 3), 1, 2)),
        ("max_pool2d", (0, 3, 7, 11), (2,)),
        ("avg_pool2d", (2, 3, 7, 11), (2,)),
        ("avg_pool2d", (3, 7, 11), (3, 2, 1)),
        ("avg_pool2d", (2, 3, 7, 11), ((7, 11),)),
        ("avg_pool2d", (2, 3, 7, 11), (1, (2, 3))),
    ],
    ids=str,
)
def test_pooling_and_its_gradient(device, rng, name, shape, arguments):
    x = normal(rng, shape) - np.float32(3)  # Negative, so that padding must not count as a maximum of 0.
    check_with_torch(*pair(name, *arguments), x)
    check_gradients(*pair(name, *arguments), x)


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
def test_pooling_large_float16_values(device, rng, name):
    check_with_torch(*pair(name, 3), rng.uniform(3e4, 6e4, (2, 3, 7, 11)).astype(np.float16))


def test_max_pooling_chooses_among_ties_infinities_and_nan_as_pytorch(device, rng):
    x = rng.choice(np.float32([-np.inf, 0, 1, np.nan]), (3, 7, 11), p=[0.6, 0.2, 0.15, 0.05])
    x[0] = -np.inf
    check_with_torch(*pair("max_pool2d", 3, 2, 1), x)
    check_gradients(*pair("max_pool2d", 3, 2, 1), x)


def test_an_input_that_no_window_covers_leaves_the_weights_gradient_finite(device, rng):
    x, weight = normal(rng, (1, 1, 7, 7)), normal(rng, (1, 1, 2, 2))
    x[..., -1], x[..., -1, :] = np.inf, np.nan
    check_gradients(*pair("conv2d", stride=2), x, weight)


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("conv1d", [(2, 4, 19), (6, 2, 3), (6,)], {"stride": 2, "groups": 2}),
        ("conv3d", [(3, 5, 6, 4), (3, 1, 2, 3, 2), (3,)], {"padding": 1, "groups": 3}),
        ("conv_transpose1d", [(2, 4, 5), (4, 3, 4), (3,)], {"stride": 3, "dilation": 2}),
        ("conv_transpose1d", [(2, 4, 5), (4, 3, 2)], {"output_padding": 2, "dilation": 3}),
        (
            "conv_transpose2d",
            [(2, 4, 1, 5), (4, 3, 3, 3), (6,)],
            {"stride": 2, "padding": 1, "output_padding": (1, 0), "groups": 2},
        ),
        ("max_pool3d", [(2, 3, 5, 6, 7)], {"kernel_size": 2, "padding": 1}),
        ("avg_pool1d", [(2, 3, 17)], {"kernel_size": 3, "stride": 2}),
        ("adaptive_avg_pool2d", [(2, 3, 7, 12)], {"output_size": (5, 4)}),
        ("adaptive_avg_pool1d", [(3, 4)], {"output_size": 7}),
        ("adaptive_max_pool2d", [(2, 3, 6, 11)], {"output_size": 3}),
    ],
    ids=str,
)
def test_other_ranks_transposes_and_adaptive_windows(device, rng, name, shapes, options):
    arrays = [normal(rng, shape) for shape in shapes]
    check_with_torch(*pair(name, **options), *arrays)
    check_gradients(*pair(name, **options), *arrays)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("ConvTranspose3d", (4, 6, 2, 2, 0, 1, 2)), ("Conv1d", (4, 2, 3)), ("AdaptiveAvgPool2d", (1,))],
)
def test_their_layers_take_pytorchs_weights(rng, monkeypatch, name, arguments):
    monkeypatch.setenv("PENTAD_DEVICE", "cpu")
    ours, theirs = (getattr(library.nn, name)(*arguments) for library in (pt, torch))
    ours.load_state_dict({key: value.numpy() for key, value in theirs.state_dict().items()})
    x = normal(rng, (2, 4, *[3] * int(name[-2])))
    assert_close(ours(pt.asarray(x)), theirs(torch.from_numpy(x)))
