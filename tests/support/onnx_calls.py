"""Random calls of single ONNX ops, with the attributes and opsets that onnx's node tests leave out.

Run as a script with a number of seeds, and perhaps a pattern of families, it compares them all with ONNX Runtime.
"""

import re
import sys
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import pentad as pt
from support.comparing import normal


class Call(NamedTuple):
    op: str
    inputs: list[Any]  # None for one that is left out.
    attributes: dict[str, Any]
    opset: int
    outputs: int

    def __str__(self):
        shown = [x if x is None else x.tolist() if x.size < 9 else (x.dtype.name, x.shape) for x in self.inputs]
        return f"{self.op}-{self.opset} {self.attributes} of {shown}"

    @property
    def feed(self):
        return {f"x{i}": x for i, x in enumerate(self.inputs) if x is not None}

    @property
    def model(self):
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feed.items()
        ]
        names, results = (
            [f"x{i}" * (x is not None) for i, x in enumerate(self.inputs)],
            [f"y{i}" for i in range(self.outputs)],
        )
        node = helper.make_node(self.op, names, results, **self.attributes)
        graph = helper.make_graph([node], "call", given, list(map(helper.make_empty_tensor_value_info, results)))
        return helper.make_model(
            graph,
            ir_version=10,
            opset_imports=[helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)],
        )

    def run(self, constants=False):
        """With `constants`, all inputs but the first are the model's weights."""
        model, feed = self.model, self.feed
        for name in list(feed)[1:] * constants:
            model.graph.initializer.append(numpy_helper.from_array(feed.pop(name), name))
        return pt.onnx.load(model).run(None, feed)

    def compare(self, constants=False, steps=0):
        """`steps` is how far integers may differ."""
        expected = onnxruntime.InferenceSession(self.model.SerializeToString()).run(None, self.feed)
        for ours, theirs in zip(self.run(constants), expected, strict=True):
            tolerance = 2e-5 * np.abs(theirs[np.isfinite(theirs)]).max(initial=1) if theirs.dtype.kind == "f" else steps
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=str(self), strict=True)


def call(op, *inputs, opset=21, outputs=1, **attributes):
    return Call(op, [x if x is None else np.asarray(x) for x in inputs], attributes, opset, outputs)


def floats(*values):
    return np.array(values, np.float32)


def _one(rng, *options):
    return options[rng.integers(len(options))]


def _sizes(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def _bytes(rng, dtype, shape=()):
    return np.asarray(rng.integers(0, 256, shape)).astype(dtype)


def _windows(rng, rank, dilated=True):
    taps = _sizes(rng, 1, 3, rank)
    common = {"kernel_shape": taps, "strides": _sizes(rng, 1, 3, rank)}
    if rng.random() < 0.3:
        # Where a stride is above the window, ONNX Runtime pads by a negative amount.
        return common | {
            "auto_pad": _one(rng, "SAME_UPPER", "SAME_LOWER", "VALID"),
            "strides": np.minimum(common["strides"], taps).tolist(),
        }
    return common | {"pads": [int(rng.integers(n)) for n in taps * 2], "dilations": _sizes(rng, 1, 1 + dilated, rank)}


def convolutions(rng):
    rank, groups = _one(rng, 1, 2, 2, 3), _one(rng, 1, 2)
    x, windows = normal(rng, (2, 4, *_sizes(rng, 5, 8, rank))), _windows(rng, rank)
    taps = windows["kernel_shape"]
    yield call("Conv", x, normal(rng, (6, 4 // groups, *taps)), normal(rng, 6), group=groups, **windows)
    spreading = (x, normal(rng, (4, 3, *taps)), normal(rng, 3 * groups))
    extra = [int(rng.integers(n)) for n in windows["strides"]]
    yield call("ConvTranspose", *spreading, group=groups, output_padding=extra, **windows)
    wanted = [
        (n - 1) * s + k - int(rng.integers(3)) for n, s, k in zip(x.shape[2:], windows["strides"], taps, strict=True)
    ]
    yield call("ConvTranspose", *spreading, group=groups, strides=windows["strides"], output_shape=wanted)


def pools(rng):
    rank = _one(rng, 1, 2, 2, 3)
    x, rounding = normal(rng, (2, 3, *_sizes(rng, 5, 8, rank))), _one(rng, 0, 1)

    def windows(dilated=True):
        chosen = _windows(rng, rank, dilated)
        return chosen | {"ceil_mode": rounding * ("pads" in chosen)}

    yield call("MaxPool", x, outputs=2, opset=22, storage_order=_one(rng, 0, 1), **windows())
    yield call("MaxPool", _bytes(rng, np.int8, x.shape), opset=22, **windows())
    with_padding = _one(rng, 0, 1)
    yield call("AveragePool", x, opset=22, count_include_pad=with_padding, **windows(not (rounding and with_padding)))
    yield call("LpPool", x, opset=22, p=_one(rng, 1, 2, 3), **windows())
    yield call("GlobalLpPool", x, p=3)
    yield call("Col2Im", normal(rng, (2, 12, 12)), [5, 6], [2, 3], pads=[1, 0, 0, 2], strides=[1, 2], dilations=[2, 1])
    corners = np.sort(rng.uniform(-2, 18, (5, 2, 2)), axis=1).reshape(5, 4)
    regions = np.float32(np.column_stack([rng.integers(2, size=5), corners]))
    yield call("MaxRoiPool", normal(rng, (2, 3, 7, 8)), regions, pooled_shape=[2, 3], spatial_scale=0.5)


def resizes(rng):
    x, mode = normal(rng, (1, _one(rng, 9, 2), *_sizes(rng, 4, 10, 2))), _one(rng, "nearest", "linear", "cubic")
    transforms = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    options = {"mode": mode, "coordinate_transformation_mode": _one(rng, *transforms)}
    options |= {
        "nearest": {"nearest_mode": _one(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")},
        "linear": {"antialias": _one(rng, 0, 1), "exclude_outside": 0},
        "cubic": {"antialias": _one(rng, 0, 1), "exclude_outside": _one(rng, 0, 1), "cubic_coeff_a": -0.5},
    }[mode]
    scales = floats(1, 1, *rng.choice([0.5, 0.6, 0.7, 1.5, 2, 3], 2))
    yield call("Resize", x, None, scales, **options)
    yield call("Resize", x, None, None, [*x.shape[:2], *_sizes(rng, 1, 15, 2)], **options)
    old = _one(rng, "nearest", "linear")
    yield call("Resize", x, scales, opset=10, mode=old)
    yield call("Upsample", x, opset=7, mode=old, scales=[1.0, 1.0, 2.0, 1.5])
    region = floats(0, 0, *rng.uniform(-0.2, 0.4, 2), 1, 1, *rng.uniform(0.6, 1.2, 2))
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    yield call("Resize", x, region, None, [*x.shape[:2], 3, 11], mode=old, **crop)


def samplings(rng):
    x, mode = normal(rng, (2, 4, 5, 7)), _one(rng, "nearest", "linear", "cubic")
    options = {"padding_mode": _one(rng, "zeros", "border", "reflection"), "align_corners": _one(rng, 0, 1)}
    yield call("GridSample", x, normal(rng, (2, 3, 6, 2)), mode=mode, **options)
    yield call("GridSample", normal(rng, (1, 2, 3, 4, 5)), normal(rng, (1, 2, 3, 4, 3)), **options)
    regions = np.float32(np.sort(rng.uniform(-3, 16, (6, 2, 2)), axis=1).reshape(6, 4))
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": _one(rng, 0, 2)}
    yield call(
        "RoiAlign", x, regions, rng.integers(2, size=6), opset=_one(rng, 10, 16), mode=_one(rng, "avg", "max"), **bins
    )
    deformed = (normal(rng, shape) for shape in ((6, 2, 2, 3), (2, 24, 5, 3), 6, (2, 12, 5, 3)))
    yield call("DeformConv", x, *deformed, opset=22, group=2, offset_group=2, pads=[1, 0, 0, 0], strides=[1, 2])
    boxes, scores = np.float32(rng.uniform(0, 4, (2, 30, 4))), np.float32(rng.integers(10, size=(2, 3, 30)))
    limits = [_one(rng, 4, 2**62)], floats(0.3), _one(rng, None, floats(4))
    yield call("NonMaxSuppression", boxes, scores, *limits, center_point_box=_one(rng, 0, 1))


def recurrences(rng):
    for op, gates, own, curves in (
        ("RNN", 1, {}, ["LeakyRelu"]),
        ("GRU", 3, {"linear_before_reset": _one(rng, 0, 1)}, ["HardSigmoid", "Softsign"]),
        ("LSTM", 4, {"input_forget": _one(rng, 0, 1)}, ["HardSigmoid", "Tanh", "Softsign"]),
    ):
        direction = _one(rng, "forward", "reverse", "bidirectional")
        count = 1 + (direction == "bidirectional")
        shapes = [(5, 3, 2), (count, 4 * gates, 2), (count, 4 * gates, 4), (count, 8 * gates), (count, 3, 4)]
        inputs = [normal(rng, shape) for shape in shapes + [(count, 3, 4), (count, 12)] * (op == "LSTM")]
        inputs.insert(4, _one(rng, None, np.array([2, 5, 1], np.int32)))
        if rng.random() < 0.5:
            own |= {
                "activations": curves * count,
                "activation_alpha": [0.3] * count,
                "activation_beta": [0.4] * count,
                "clip": 1.5,
            }
        yield call(op, *inputs, outputs=2 + (op == "LSTM"), hidden_size=4, direction=direction, **own)


def quantized(rng):
    dtype, x, axis = _one(rng, np.uint8, np.int8), 40 * normal(rng, (3, 5, 4)), _one(rng, 0, 1, -1)
    scales, zeros = np.float32(rng.uniform(0.1, 1, x.shape[axis])), _bytes(rng, dtype, x.shape[axis])
    yield call("QuantizeLinear", x, scales, zeros, axis=axis)
    yield call("DequantizeLinear", _bytes(rng, dtype, x.shape), scales, zeros, axis=axis)
    yield call(
        "QuantizeLinear", x, np.float32(rng.uniform(0.1, 1, (3, 3, 4))), _bytes(rng, dtype, (3, 3, 4)), block_size=2
    )
    yield call("DynamicQuantizeLinear", x + _one(rng, 0, 200, -200), outputs=3)
    # Without VNNI, ONNX Runtime saturates the products of uint8 and int8, so both factors have one type.
    a, b, zero = _bytes(rng, dtype, (2, 5, 70)), _bytes(rng, dtype, (70, 6)), _bytes(rng, dtype)
    yield call("MatMulInteger", a, b, zero, _bytes(rng, dtype, _one(rng, (), 6)))
    steps = np.float32(2.0 ** rng.integers(-7, -4, 6))  # Powers of two, so that every order of scaling rounds alike.
    yield call("QLinearMatMul", a, np.float32(1), zero, b, steps, _bytes(rng, dtype, 6), np.float32(32), zero)
    groups, windows = _one(rng, 1, 2, 6), _windows(rng, 2)
    width = _one(rng, 1, 40)
    x, weight = (
        _bytes(rng, np.uint8, (2, width * groups, 6, 7)),
        _bytes(rng, np.uint8, (6, width, *windows["kernel_shape"])),
    )
    zero, weight_zero, bias = _bytes(rng, np.uint8), _bytes(rng, np.uint8), rng.integers(-9999, 9999, 6, np.int32)
    yield call("ConvInteger", x, weight, zero, weight_zero, group=groups, **windows)
    yield call(
        "QLinearConv",
        x,
        np.float32(1),
        zero,
        weight,
        steps,
        weight_zero,
        np.float32(16),
        zero,
        bias,
        group=groups,
        **windows,
    )


def indexings(rng):
    x, axis, reduction = normal(rng, (4, 5, 4)), _one(rng, 0, -1), _one(rng, "add", "mul", "max", "min")
    places = rng.integers(-4, 4, (3, 2, 3))
    yield call("GatherElements", x, places, axis=axis)
    yield call("ScatterElements", x, places, normal(rng, places.shape), axis=axis, reduction=reduction)
    yield call("ScatterND", x, places[..., :2], normal(rng, (3, 2, 4)), reduction=reduction)
    yield call("GatherND", x[:3], places[..., : _one(rng, 1, 2)], batch_dims=1)
    yield call("OneHot", places * 2, [5], floats(-1, 3), axis=_one(rng, 0, 1, -1, -2))
    yield call("ReverseSequence", x, rng.integers(1, 5, x.shape[1 + axis]), time_axis=-axis, batch_axis=1 + axis)
    yield call(
        "Unique", rng.integers(2, size=(7, 3, 9) if axis else (20, 3, 1)), outputs=4, axis=axis, sorted=_one(rng, 0, 1)
    )
    yield call("TopK", np.round(x), [3], outputs=2, axis=axis, largest=_one(rng, 0, 1))
    yield call("Compress", x, rng.random(3) < 0.5, axis=axis)
    mode = _one(rng, "constant", "edge", "reflect", "wrap")
    yield call("Pad", x, _sizes(rng, -1, 2, 4), np.float32(3), [-1, 1], mode=mode)
    yield call("DepthToSpace", normal(rng, (2, 8, 2, 3)), blocksize=2, mode=_one(rng, "DCR", "CRD"))


def old_opsets(rng):
    x, axis = normal(rng, (2, 3, 4, 5)), _one(rng, 0, 1, 2, -1)
    yield call(_one(rng, "Softmax", "LogSoftmax", "Hardmax"), x, opset=11, axis=axis)
    kind = _one(rng, "Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    yield call(f"Reduce{kind}", x, opset=11, axes=[axis], keepdims=_one(rng, 0, 1))
    kind = _one(rng, "Sum", "Mean", "Max", "Prod", "L1", "L2")
    yield call(f"Reduce{kind}", rng.integers(-9, 9, x.shape, np.int32), opset=11, axes=[axis])
    yield call("Pad", x, opset=7, pads=[0, 1, -1, 2, 0, 0, 1, -2], value=1.5)
    yield call("TopK", x, opset=7, outputs=2, k=2, axis=axis)
    yield call("BatchNormalization", x, *np.abs(normal(rng, (4, 3, 4, 5))), opset=7, spatial=0)
    yield call("Dropout", x, opset=7, ratio=0.3)
    yield call(_one(rng, "Elu", "Selu", "LeakyRelu", "HardSigmoid", "Softplus", "Softsign", "Shrink"), 30 * x, opset=9)
    yield call("MeanVarianceNormalization", x, opset=9)
    yield call("Scatter", x, rng.integers(2, size=(1, 1, 1, 1)), x[:1, :1, :1, :1], opset=9, axis=axis % 4)
    yield call(
        "DFT", normal(rng, (2, 7, 6, 2)), _one(rng, 5, 12), opset=17, axis=_one(rng, 1, 2), inverse=_one(rng, 0, 1)
    )


def others(rng):
    x = normal(rng, (2, 6, 4, 4))
    yield call("Det", x)
    yield call("LRN", x, size=5, alpha=0.5)
    yield call("LayerNormalization", x, normal(rng, (6, 1, 4)), normal(rng, 4), outputs=3, axis=1)
    yield call("CumSum", x, _one(rng, 1, -1), exclusive=_one(rng, 0, 1), reverse=_one(rng, 0, 1))
    yield call("STFT", normal(rng, (2, 40, 1)), 3, normal(rng, 9), onesided=_one(rng, 0, 1))
    yield call("MelWeightMatrix", 12, 64, 16000, np.float32(100), np.float32(7000))
    yield call("Einsum", x, x, equation="...ij, ...kj -> ...ki")
    yield call(
        "Gemm", x[0, 0], x[1, 0], x[0, 0, :, :1], alpha=0.5, beta=-2.0, transA=_one(rng, 0, 1), transB=_one(rng, 0, 1)
    )
    q, k, v, past_k, past_v = (normal(rng, shape) for shape in [(2, 3, 32)] + [(2, 3, 16)] * 2 + [(2, 2, 4, 8)] * 2)
    options = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": _one(rng, 0, 1), "softcap": _one(rng, 0.0, 2.0)}
    yield call("Attention", q, k, v, normal(rng, (3, 7)), past_k, past_v, opset=23, outputs=3, **options)


FAMILIES = [convolutions, pools, resizes, samplings, recurrences, quantized, indexings, old_opsets, others]

if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(4)
    total = 0
    for family in (each for each in FAMILIES if re.search(sys.argv[2] if sys.argv[2:] else "", each.__name__)):
        for seed in range(int(sys.argv[1])):
            for each in family(np.random.default_rng(seed)):
                total += 1
                try:
                    each.compare(constants=seed % 2)
                except Exception as error:
                    cause = " ".join(str(error).replace(str(each), "").split())[:230]
                    print("DIFFERS", seed, each, type(error).__name__, cause, flush=True)
    print(total, "calls")
