"""ONNX's ops beyond onnx's node tests: against ONNX Runtime, against worked examples, and on bad input."""

import numpy as np
import pytest

import pentad as pt
from pentad.errors import ArgumentError, IndexingError, ModelError, ShapeError
from support.comparing import normal
from support.onnx_calls import FAMILIES, call, floats
from support.onnx_models import assert_matches, needs_opset_29, parse, reference

ROW = floats(1, 2, 3, 4, 5).reshape(1, 1, 5)
NO_REGIONS = np.zeros((0, 4), np.float32), np.zeros(0, np.int64)


@pytest.mark.parametrize("family", FAMILIES)
def test_random_calls_match_onnx_runtime(family, device, rng):
    for each in family(rng):
        each.compare(constants=True)  # The node tests feed every input.


@needs_opset_29
def test_worked_examples(device):
    zeros, high = np.zeros((1, 2, 2), np.float32), np.full((1, 1, 2), 255, np.uint8)
    weights, one, zero = np.full((1, 1, 2), 127, np.int8), np.float32(1), np.uint8(0)
    full_bias = np.int32([2**31 - 1])
    examples = [
        (call("MaxPool", ROW, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1), [1, 3, 5]),
        (call("AveragePool", ROW, kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1), [1.5, 3.5, 5]),
        (call("ConvTranspose", ROW[..., :2], ROW[..., :3] ** 0, strides=[2], auto_pad="SAME_UPPER"), [1, 1, 3, 2]),
        (call("ConvTranspose", ROW[..., :2], ROW[..., :3] ** 0, strides=[2], auto_pad="SAME_LOWER"), [1, 3, 2, 2]),
        (call("Softmax", zeros, opset=11), [0.25] * 4),
        (call("Softmax", zeros, opset=13), [0.5] * 4),
        (call("Slice", floats(0, 1, 2), [-1], [-(2**63)], [0], [-1]), [2, 1, 0]),
        (call("Gather", floats(10, 20, 30), [-1, -3]), [30, 10]),
        (call("MatMulInteger", high[0], weights[0].T), [64770]),
        (call("MatMulInteger", high[0, 0], weights[0, 0]), [64770]),
        (call("MatMulInteger", np.uint8([[3, 4], [5, 7]]), np.int8([[1], [2]]), np.uint8([3, 4])), [2, 7]),
        (call("ConvInteger", high, weights), [64770]),
        (call("QLinearConv", high, one, zero, weights, one, np.int8(0), np.float32(2**24), zero, full_bias), [128]),
        (call("QuantizeLinear", floats(0.5, 1.5, 1e30, -np.inf), one, np.int8(1)), [1, 3, 127, -128]),
        (call("ScatterElements", [2**63 - 1], [0], [2**63 - 3], opset=29, reduction="mean"), [2**63 - 2]),
        (call("Resize", floats(*range(10)), None, floats(0.7), nearest_mode="floor"), [0, 1, 3, 4, 5, 7, 8]),
        (call("GridSample", ROW[None], floats(np.inf, 0, 1e30, 0, 0, 0).reshape(1, 1, 3, 2)), [0, 0, 3]),
        (call("RoiAlign", ROW[None], *NO_REGIONS), []),
        (call("Det", floats(0, 1, 0, 2).reshape(2, 2)), [0]),
        (
            call(
                "GroupNormalization",
                floats(1, 3).reshape(1, 2),
                floats(2),
                floats(1),
                opset=18,
                num_groups=1,
                epsilon=0.0,
            ),
            [-1, 3],
        ),
    ]
    for each, expected in examples:
        assert each.run()[0].ravel().tolist() == expected, each


def test_a_mean_or_a_sum_of_many_halves_does_not_overflow_on_the_way(device):
    large = np.float16([4e4, 3e4])
    for each in call("Mean", large, large, large), call("Sum", large, large, -large):
        np.testing.assert_array_equal(each.run()[0], large, strict=True)


def test_bad_input_is_named(device):
    image, square = ROW[None], np.ones((2, 2), np.float32)
    examples = [
        (call("GatherElements", square, [[2, 0]]), IndexingError, "out of range"),
        (call("ScatterND", square, [[0, 2]], floats(1), reduction="max"), IndexingError, "out of range"),
        (call("RoiAlign", image, floats(0, 0, 1, 1)[None], [1]), IndexingError, "out of range"),
        (call("ScatterND", square, [[0]], floats(1)), ShapeError, "do not fit"),
        (call("MaxPool", ROW, kernel_shape=[6]), ShapeError, "does not fit"),
        (call("Conv", ROW, ROW, strides=[0]), ModelError, "must be positive"),
        (call("Resize", ROW, None, floats(1, 1, -2)), ArgumentError, "must be positive"),
        (call("Resize", ROW, None, floats(1, 1, 2), mode="sinc"), ModelError, "'sinc' is not supported"),
        (call("QuantizeLinear", square, floats(1, 2, 3)), ShapeError, "do not fit axis 1"),
        (call("LSTM", ROW, ROW, ROW), ShapeError, "do not fit"),
        (call("Pad", ROW, [0, 0, -3, 0, 0, -3]), ShapeError, "more than all"),
    ]
    for each, error, cause in examples:
        with pytest.raises(error, match=cause):
            each.run()


def test_the_ops_of_onnx_runtimes_quantizer_are_within_a_step_of_its_own(device, rng):
    x, y = (
        [rng.integers(256, size=(2, 3, 4, 4), dtype=np.uint8), np.float32(s), np.uint8(z)]
        for s, z in ((0.02, 99), (0.03, 140))
    )
    out, small = [np.float32(0.04), np.uint8(120)], [np.float32(1 / 256), np.uint8(0)]
    factors = [
        x[0][0, 0],
        *x[1:],
        y[0][0, 0],
        floats(0.01, 0.02, 0.03, 0.04),
        np.uint8([1, 99, 128, 200]),
        np.int32([5, -999, 0, 77]),
    ]
    examples = [
        call("QLinearAdd", *x, *y, *out),
        call("QLinearMul", *x, *y, out[0]),
        call("QLinearWhere", x[0] > 99, *x, *y, *out),
        call("QLinearConcat", *out, *x, *y, axis=1),
        call("QLinearSigmoid", *x, *small),
        call("QLinearLeakyRelu", *x, *out, alpha=0.3),
        call("QLinearGlobalAveragePool", *x, *out, channels_last=1),
        call("QLinearAveragePool", *x, *out, kernel_shape=[2, 2], pads=[1, 0, 1, 0]),
        call("QLinearSoftmax", *x, *small)._replace(attributes={"axis": 1, "opset": 13}),
        call("QGemm", *factors, *out, transB=1, alpha=0.5),
        call("QGemm", *factors, transA=1),
    ]
    for each in examples:
        each._replace(attributes=each.attributes | {"domain": "com.microsoft"}).compare(steps=1)


def test_the_ops_of_onnx_runtimes_optimizer(device, rng):
    x, skip, (scale, shift, bias) = normal(rng, (2, 3, 8)), normal(rng, (2, 3, 8)), normal(rng, (3, 8))
    ours = {"domain": "com.microsoft"}
    for each in [
        call("FastGelu", x, bias, **ours),
        call("BiasGelu", x, bias, **ours),
        call("QuickGelu", x, **ours),
        call("FusedMatMul", x, skip, alpha=0.3, transB=1, **ours),
        call("SkipLayerNormalization", x, skip, scale, shift, bias, epsilon=0.1, **ours),
    ]:
        each.compare()
    steps, scales, zeros = (
        rng.integers(256, size=(2, 2, 8, 32), dtype=np.uint8),
        rng.uniform(1, 4, (2, 32)),
        np.uint8(120),
    )
    rounding = [np.float32(scales / 1000), np.full((2, 32), zeros)] * 2
    lstm = call(
        "DynamicQuantizeLSTM", x, *steps, *[None] * 5, *rounding, hidden_size=8, direction="bidirectional", **ours
    )
    assert_matches(lstm.run(), reference(lstm.model, lstm.feed), 2e-2)  # It rounds the inputs too.


def test_sequences_and_optionals(device, rng):
    text = """g (float[5, 2] x, int64 at) => (float[] y, int64 n, float[] item, seq(float[]) got) {
        parts = SplitToSequence(x, two) fewer = SequenceErase(parts, at) n = SequenceLength(fewer)
        y = ConcatFromSequence <axis = 0> (fewer)
        none = SequenceEmpty() some = SequenceInsert(none, x) maybe = Optional(some) got = OptionalGetElement(maybe)
        pair = SequenceConstruct(y, x) item = SequenceAt(pair, last) }"""
    session, x = pt.onnx.load(parse(text, two=2, last=-1)), normal(rng, (5, 2))
    y, count, item, (only,) = session.run(None, {"x": x, "at": np.asarray(-2)})
    assert (y.tolist(), count, item.tolist()) == (x[[0, 1, 4]].tolist(), 2, x.tolist())
    np.testing.assert_array_equal(only, x)
    with pytest.raises(IndexingError, match="Position 3 is out of range"):
        session.run(None, {"x": x, "at": np.asarray(3)})


def test_random_ops_have_their_distributions_and_follow_their_seeds(device):
    like, count = np.full(20000, 0.3, np.float32), {"shape": [20000]}
    examples = [
        (call("RandomNormal", mean=1.0, scale=2.0, seed=1.0, **count), 1, 2),
        (call("RandomNormalLike", like, seed=2.0), 0, 1),
        (call("RandomUniform", low=-1.0, high=5.0, seed=3.0, **count), 2, 3**0.5),
        (call("Bernoulli", like, seed=4.0), 0.3, 0.21**0.5),
        (call("Multinomial", floats(0, -np.inf, np.log(3))[None], sample_size=20000, seed=5.0), 1.5, 0.75**0.5),
        (call("Dropout", like, np.float32(0.2), True, seed=6), 0.3, 0.15),
    ]
    for each, mean, deviation in examples:
        session = pt.onnx.load(each.model)
        (first,), (second,) = (session.run(None, each.feed) for _ in range(2))
        np.testing.assert_allclose(
            [first.mean(), first.std()], [mean, deviation], atol=0.03 * deviation, err_msg=str(each)
        )
        assert not np.array_equal(first, second), each
        np.testing.assert_array_equal(each.run()[0], first)
