"""A session prepares its weights once, in the form that its kernels want."""

from unittest import mock

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import pentad as pt
from pentad.runtime.device import Device
from support.comparing import normal


def model_of(op, x, weights, result=TensorProto.FLOAT, **attributes):
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *weights], ["y"], **attributes)],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), ["n", *x.shape[1:]])],
        [helper.make_tensor_value_info("y", result, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


def check(model, x, device, tolerance):
    """Gives the kernels that are planned for a first run and for a later one, on fewer samples."""
    ours, theirs, kernels = pt.onnx.load(model, device=device), onnxruntime.InferenceSession(model), []
    for some in (x, x[: len(x) // 2 + 1]):
        with mock.patch.object(Device, "plan", autospec=True, side_effect=Device.plan) as plan:
            (found,) = ours.run(None, {"x": some})
        kernels.append({launch.kernel.name for call in plan.call_args_list for launch in call.args[1].launches})
        (expected,) = theirs.run(None, {"x": some})
        np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max(), rtol=0)
    return kernels


@pytest.mark.parametrize(("m", "n", "k"), [(61, 700, 1100), (500, 70, 33), (31, 1300, 200)])
def test_a_product_packs_its_weights_once(rng, m, n, k):
    x = normal(rng, (m, k))
    first, later = check(model_of("MatMul", x, {"w": normal(rng, (k, n))}), x, "cpu", 2e-6)
    assert first - later == {"pack"}


def test_winograds_weights_are_transformed_once(device, rng):
    x = normal(rng, (6, 64, 28, 28))
    first, later = check(model_of("Conv", x, {"w": normal(rng, (96, 64, 3, 3))}, pads=[1] * 4), x, device, 3e-6)
    assert device != "cpu" or ("pack" in first - later and "spread_patches" in later)


@pytest.mark.parametrize(
    ("channels", "taps", "attributes"),
    [
        (3, (7, 7), {"strides": [2, 2], "pads": [3] * 4}),
        (240, (3, 3), {"pads": [1, 2, 1, 2], "dilations": [1, 2]}),
        (6, (1, 1), {"strides": [2, 3]}),
    ],
)
def test_windows_are_unfolded_with_their_padding(rng, channels, taps, attributes):
    x, w = rng.integers(0, 256, (3, channels, 11, 13), np.uint8), rng.integers(-64, 64, (70, channels, *taps), np.int8)
    check(model_of("ConvInteger", x, {"w": w, "zero": np.uint8(37)}, TensorProto.INT32, **attributes), x, "cpu", 0)
    x, w = normal(rng, x.shape), normal(rng, w.shape)
    check(model_of("Conv", x, {"w": w}, **attributes), x, "cpu", 3e-6)
