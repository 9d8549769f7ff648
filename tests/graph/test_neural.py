import numpy as np
import pytest
import torch

import pentad as pt
from pentad.errors import IndexingError, ShapeError
from pentad.nn import functional
from support.comparing import (
    FLOATS,
    as_torch,
    assert_close,
    both_ways,
    check,
    check_gradients,
    check_with_torch,
    normal,
)


def compare(function, *arrays, gradients=True):
    """`function` takes either library's `functional` first."""
    pair = [lambda *xs, F=F: function(F, *xs) for F in (functional, torch.nn.functional)]
    check_with_torch(*pair, *arrays)
    if gradients:
        check_gradients(*pair, *arrays)


ROW_FUNCTIONS = {
    "softmax": lambda F, x: F.softmax(x, -1),
    "log_softmax": lambda F, x: F.log_softmax(x, -1),
    "layer_norm": lambda F, x: F.layer_norm(x, x.shape[-1:]),
}
FUNCTIONS = ROW_FUNCTIONS | {
    "relu": lambda F, x: F.relu(x),
    "gelu": lambda F, x: F.gelu(x),
    "tanh gelu": lambda F, x: F.gelu(x, approximate="tanh"),
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_of_one_tensor_in_each_float(device, rng, name, dtype):
    compare(FUNCTIONS[name], normal(rng, (5, 37), dtype), gradients=dtype is pt.float64)


@pytest.mark.parametrize("shape", [(3, 1), (0, 37), (3, 0), (769,), (3, 10007)], ids=str)
@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_rows_of_any_length(device, rng, name, shape):
    compare(ROW_FUNCTIONS[name], 3 * normal(rng, shape), gradients=shape[-1] > 1000)


def test_softmax_along_other_axes(device, rng):
    compare(lambda F, x: F.softmax(x, 0) + F.log_softmax(x.mT, -2).mT, normal(rng, (3, 5, 7)), gradients=False)


@pytest.mark.parametrize("length", [37, 10007])
def test_softmax_of_masked_and_huge_values(device, length):
    x = np.full((3, length), -np.inf, np.float32)
    x[0, -1], x[1, :2] = 0, [1e30, -1e30]
    for name in ("softmax", "log_softmax"):
        compare(ROW_FUNCTIONS[name], x, gradients=False)


@pytest.mark.parametrize("dtype", [pt.bfloat16, pt.float32], ids=str)
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_the_slope_of_gelu_is_0_and_1_far_out(device, dtype, approximate):
    slope = pt.grad(lambda x: pt.sum(functional.gelu(x, approximate)))
    x = pt.asarray([-3e38, -1e30, -1e15, 1e15, 1e30, 3e38], dtype=dtype)
    assert slope(x).numpy().tolist() == pt.jit(slope)(x).numpy().tolist() == [0, 0, 0, 1, 1, 1]


def test_layer_norm_does_not_cancel(device):
    expected = np.array([-1.5, -0.5, 0.5, 1.5]) / np.sqrt(1.25 + 1e-5)
    check(lambda x: functional.layer_norm(x, 4), expected, 50000 + np.arange(4, dtype=np.float32))


def test_layer_norm_over_two_axes_with_weights(device, rng):
    arrays = [normal(rng, shape, pt.float64) for shape in [(2, 3, 5, 7), (5, 7), (5, 7)]]
    compare(lambda F, x, weight, bias: F.layer_norm(x, [5, 7], weight, bias, 0.1), *arrays)


@pytest.mark.parametrize("shape", [(7,), (13, 7), (2, 3, 7), (0, 7)], ids=str)
def test_linear(device, rng, shape):
    compare(lambda F, *xs: F.linear(*xs), *(normal(rng, shape, pt.float64) for shape in [shape, (5, 7), (5,)]))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 5, 7)], ids=str)
def test_batch_norm(device, rng, shape, training):
    x, centre, variance, weight, bias = (rng.uniform(1, 2, shape) for shape in [shape, 3, 3, 3, 3])

    def function(F, x, weight, bias):
        statistics = map(pt.asarray if F is functional else as_torch, (centre, variance))
        return F.batch_norm(x, *statistics, weight, bias, training)

    compare(function, x, weight, bias)


@pytest.mark.parametrize("batch", [0, 5])
def test_batch_norm_updates_running_statistics_as_pytorch(device, rng, batch):
    def statistics(F, x, centre, variance):
        F.batch_norm(x, centre, variance, training=True, momentum=0.3)
        return centre, variance

    arrays = rng.uniform(1, 2, (batch, 3)), rng.uniform(1, 2, 3), rng.uniform(1, 2, 3)
    expected = statistics(torch.nn.functional, *map(as_torch, arrays))
    check(lambda *xs: pt.stack(statistics(functional, *xs)), torch.stack(expected), *arrays)


def test_a_refused_batch_norm_leaves_the_running_statistics(device):
    centre = pt.zeros(3)
    with pytest.raises(ShapeError, match="running statistics"):
        functional.batch_norm(pt.ones((5, 3)), centre, pt.ones(4), training=True)
    assert centre.numpy().tolist() == [0, 0, 0]


def test_embedding_adds_the_gradients_of_repeated_rows(device, rng):
    compare(lambda F, weight, numbers: F.embedding(numbers, weight), normal(rng, (11, 37)), rng.integers(0, 9, (7, 43)))


def test_the_gradient_of_a_16_bit_embedding_is_added_in_float32(device):
    gradient = pt.grad(lambda weight, numbers: pt.sum(functional.embedding(numbers, weight)))
    check(gradient, [[4096], [0]], np.zeros((2, 1), np.float16), np.zeros(4096, np.int32), dtype=pt.float16)


@pytest.mark.parametrize("bad", [np.int64(-1), np.int64(3), np.uint64(2**64 - 1)], ids=str)
def test_a_number_outside_the_rows_or_classes_raises(device, bad):
    with pytest.raises(IndexingError):
        functional.embedding(pt.asarray(np.array([bad])), pt.ones((3, 2))).numpy()
    with pytest.raises(IndexingError):
        functional.cross_entropy(pt.ones((1, 3)), pt.asarray(np.array([bad]))).numpy()


@pytest.mark.parametrize(
    ("shape", "reduction"),
    [((13, 7), "mean"), ((13, 7), "sum"), ((3, 7, 5), "none"), ((7,), "mean"), ((5, 10007), "mean")],
    ids=str,
)
def test_cross_entropy(device, rng, shape, reduction):
    labels = rng.integers(0, 7, shape[:1] + shape[2:]) if len(shape) > 1 else np.array(3)
    labels = np.where(labels == 5, -100, labels)
    compare(lambda F, x, y: F.cross_entropy(x, y, reduction=reduction), 5 * normal(rng, shape), labels)


@pytest.mark.parametrize("labels", [[2, 2], [2, 1]], ids=["all ignored", "one ignored"])
def test_cross_entropy_with_ignored_labels_and_masked_classes(device, labels):
    logits = np.float32([[-np.inf, 1, 2], [-np.inf, 3, 1]])
    compare(lambda F, x, y: F.cross_entropy(x, y, ignore_index=2), logits, np.array(labels))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_mse_loss(device, rng, reduction):
    compare(lambda F, x, y: F.mse_loss(x, y, reduction=reduction), normal(rng, (5, 7)), normal(rng, (5, 7)))


def test_16_bit_losses_are_computed_in_float32(device, rng):
    x = normal(rng, (4099, 7), pt.float16) * np.float16(100)
    compare(lambda F, x, y: F.mse_loss(x, y), x, x[::-1], gradients=False)
    compare(lambda F, x, y: F.cross_entropy(x, y), x, rng.integers(0, 7, 4099), gradients=False)


@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [(5, 7, {}), (7, 7, {"is_causal": True}), (7, 5, {"is_causal": True, "scale": 0.7}), (1, 7, {})],
    ids=str,
)
def test_attention(device, rng, queries, keys, options):
    arrays = [normal(rng, shape) for shape in [(2, 3, queries, 11), (2, 3, keys, 11), (2, 3, keys, 13)]]
    compare(lambda F, *xs: F.scaled_dot_product_attention(*xs, **options), *arrays)


@pytest.mark.parametrize("additive", [False, True])
def test_a_fully_masked_attention_row_gives_zeros(device, rng, additive):
    arrays = [normal(rng, shape) for shape in [(2, 3, 5, 11), (2, 1, 7, 11), (2, 1, 7, 13)]]
    mask = rng.random((5, 7)) < 0.7
    mask[2] = False
    mask = np.where(mask, normal(rng, (5, 7)), -np.inf) if additive else mask
    compare(lambda F, *xs: F.scaled_dot_product_attention(*xs), *arrays, mask)
    check(lambda *xs: functional.scaled_dot_product_attention(*xs)[:, :, 2], np.zeros((2, 3, 13)), *arrays, mask)


@pytest.mark.parametrize(("dtype", "offset"), [(pt.float16, 4), (pt.bfloat16, 4), (pt.float16, 200)], ids=str)
def test_attention_keeps_large_scores_of_16_bit_floats_in_float32(device, rng, dtype, offset):
    q, k, v = (normal(rng, (2, 37, 32)) for _ in range(3))
    k = k + offset if offset < 100 else np.full_like(k, offset)
    arrays = [x.astype(dtype.numpy) for x in (q + offset, k, v)]
    compare(lambda F, *xs: F.scaled_dot_product_attention(*xs), *arrays, gradients=False)


def test_attention_drops_weights_and_scales_the_rest(device):
    pt.random.seed(0)
    zeros, identity = np.zeros((200, 4), np.float32), np.eye(200, dtype=np.float32)
    attend = functional.scaled_dot_product_attention
    for found in both_ways(lambda q, v: attend(q, q, v, dropout_p=0.25), zeros, identity):
        kept = found.numpy() != 0
        assert_close(found, kept / 200 / 0.75)
        assert abs(kept.mean() - 0.75) < 0.01


@pytest.mark.parametrize("dtype", [pt.bfloat16, pt.float32], ids=str)
def test_dropout_and_its_gradient_share_a_mask(device, rng, dtype):
    def function(x):
        y = functional.dropout(x, 0.3)
        return pt.sum(y), y

    pt.random.seed(0)
    x = rng.uniform(1, 2, 40000).astype(dtype.numpy)
    for gradient, y in both_ways(pt.grad(function, has_aux=True), x):
        kept = y.numpy() != 0
        assert abs(kept.mean() - 0.7) < 0.01
        assert_close(y, kept * x.astype(np.float64) / 0.7, dtype)
        assert_close(gradient, kept / 0.7, dtype)


@pytest.mark.parametrize(("p", "training", "factor"), [(0, True, 1), (1, True, 0), (0.5, False, 1)])
def test_dropout_of_nothing_or_everything(device, rng, p, training, factor):
    x = normal(rng, 37)
    check(lambda x: functional.dropout(x, p, training), x * factor, x)
