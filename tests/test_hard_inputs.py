"""Inputs on which array libraries and inference engines are known to go wrong, on every device.

The others are with their subjects: `graph/test_products`, `graph/test_reductions`, `lang/test_autotune`,
`runtime/test_cache`, `targets/test_workers`, `inference/test_compress`, `inference/test_session` and `serve`.
"""

import math
from types import ModuleType

import numpy as np
import pytest

import pentad as pt
from pentad import lang as pl
from pentad.nn import functional
from support.comparing import both_ways, wide
from support.onnx_calls import call, floats

nan, inf, SCALE = math.nan, math.inf, 1
STEPS, MILLION = np.arange(4.0), np.arange(10**6, dtype=np.float32)


def ints(*values):
    return np.array(values, np.int32)


def shifted(x):
    x[1:] = x[:-1]
    return x


def attention(x, visible):
    return functional.scaled_dot_product_attention(x, x, x, visible)


# A function, its operands, and the right value.
CASES = {
    "max keeps NaN": (pt.max, [floats(1, nan)], nan),
    "relu keeps NaN": (functional.relu, [floats(nan)], [nan]),
    "a quotient rounds down": (pt.floor_divide, [ints(-7, 7, 5), ints(2, -2, 0)], [-4, -4, 0]),
    "a remainder has the divisor's sign": (pt.remainder, [ints(-7, 7), ints(2, -2)], [1, -1]),
    "empty factors": (pt.matmul, [np.ones((2, 0), np.float32), np.ones((0, 3), np.float32)], np.zeros((2, 3))),
    "a float16 sum": (pt.sum, [np.ones(4096, np.float16)], 4096),
    "a cast stays": (lambda x: pt.astype(pt.astype(x, pt.float16), pt.float32), [floats(65536)], [inf]),
    "a masked softmax": (lambda x: functional.softmax(x, -1), [floats(*[-inf] * 999, 0)], [0] * 999 + [1]),
    "a masked row": (attention, [np.ones((1, 2, 1), np.float32), np.array([[False] * 2, [True] * 2])], [[[0], [1]]]),
    "a large mean": (
        lambda x: functional.layer_norm(x, (4,)),
        [floats(*50000 + STEPS)],
        (STEPS - 1.5) / np.sqrt(1.25 + 1e-5),
    ),
    "a large angle": (pt.sin, [floats(1e10)], [math.sin(1e10)]),
    "tanh saturates": (pt.tanh, [floats(100)], [1]),
    "special powers": (pt.pow, [floats(-2, -2, 0), floats(3, 0.5, 0)], [-8, nan, 1]),
    "powers by numbers": (lambda x: pt.stack([x[0] ** 3, x[0] ** 0.5, x[1] ** 0]), [floats(-2, 0)], [-8, nan, 1]),
    "negative strides": (lambda x: 2 * x, [floats(1, 2, 3)[::-1]], [6, 4, 2]),
    "an overlapping assignment": (shifted, [floats(0, 1, 2, 3)], [0, 0, 1, 2]),
    "a long sum": (pt.sum, [np.full(10**6, 1 / 255, np.float32)], 10**6 / 255),
    "a long overlapping assignment": (shifted, [MILLION], np.maximum(MILLION - 1, 0)),
}


def compare(function, operands, expected):
    for found in both_ways(function, *operands):
        assert found.shape == np.shape(expected)
        np.testing.assert_allclose(wide(found.numpy()), expected, rtol=5e-7)


@pytest.mark.every_device
@pytest.mark.parametrize("name", CASES)
def test_values(device, name):
    compare(*CASES[name])


@pytest.mark.every_device
def test_a_call_leaves_earlier_results_alone(device):
    double = pt.jit(lambda x: 2 * x)
    results = [double(pt.asarray(floats(n, n, n))) for n in (1, 2, 3)]
    assert [x.numpy()[0] for x in results] == [2, 4, 6]


@pytest.mark.every_device
def test_kernels_that_differ_only_in_a_closure_a_global_or_an_imported_helper(device, monkeypatch):
    helpers = ModuleType("helpers")

    def stored(number):
        @pl.kernel
        def store(out):
            out[0] = 100 * number + 10 * SCALE + helpers.digit()

        def run(out):
            store[1](out)
            return out

        return [int(x[0]) for x in both_ways(run, ints(0))]

    for digits in (111, 211, 221, 222):
        monkeypatch.setitem(globals(), "SCALE", digits // 10 % 10)
        helpers.digit = lambda last=digits % 10: last
        assert stored(digits // 100) == [digits] * 2


ROW, ZEROS = floats(1, 2, 3, 4, 5).reshape(1, 1, 5), np.zeros((1, 2, 2), np.float32)
ONES = np.ones((1, 1, 3), np.float32)
ONNX_CASES = {
    "ceil_mode": (call("MaxPool", ROW, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1), [1, 3, 5]),
    "auto_pad": (
        call("ConvTranspose", ROW[..., :2], ONES, strides=[2], auto_pad="SAME_UPPER"),
        [1, 1, 3, 2],
    ),
    "softmax at opset 11": (call("Softmax", ZEROS, opset=11), [0.25] * 4),
    "softmax at opset 13": (call("Softmax", ZEROS, opset=13), [0.5] * 4),
    "a backward slice": (call("Slice", floats(0, 1, 2), [-1], [-(2**63)], [0], [-1]), [2, 1, 0]),
    "negative indices": (call("Gather", floats(10, 20, 30), [-1, -3]), [30, 10]),
    "no saturation": (call("MatMulInteger", np.uint8([[255, 255]]), np.int8([[127], [127]])), [64770]),
}


@pytest.mark.every_device
@pytest.mark.parametrize("name", ONNX_CASES)
def test_onnx(device, name):
    each, expected = ONNX_CASES[name]
    for constants in (False, True):
        assert each.run(constants)[0].ravel().tolist() == expected
