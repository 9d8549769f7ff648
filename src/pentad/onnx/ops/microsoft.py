"""The ops of the domain com.microsoft that ONNX Runtime's quantizer writes, and those of its optimizer before it."""

from dataclasses import replace
from typing import Any

import pentad as pt
from pentad.errors import ModelError
from pentad.nn import functional as F
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, widened
from pentad.onnx.ops.integers import as_weights, integer_product
from pentad.onnx.ops.quantization import dequantize, quantize
from pentad.onnx.registry import OPS, Either, op
from pentad.tensor.handle import Tensor

_PREFIX = "com.microsoft.QLinear"
_DEFAULTS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("Add", "Mul", "Where", "Concat", "Sigmoid", "GlobalAveragePool")},
    "AveragePool": {"count_include_pad": 0},
    "LeakyRelu": {"alpha": 0.01},
    "Softmax": {"axis": -1},
}


@op(*(_PREFIX + name for name in _DEFAULTS))
def in_floats(node: Node, *inputs: Any) -> Any:
    """A standard op between dequantizing and quantizing, which the compiler fuses.

    A quantized operand is three inputs: its elements, scale and zero point. The result's two come last.
    """
    name = node.op.removeprefix(_PREFIX)
    conditions, given = (inputs[:1], [*inputs[1:]]) if name == "Where" else ((), [*inputs])
    given = given[2:] + given[:2] if name == "Concat" else given
    *triples, scale, zero = given + [None] * (len(given) % 3 == 1)
    operands = [dequantize(node, *triples[i : i + 3]) for i in range(0, len(triples), 3)]
    standard = replace(node, op=name, attributes=_DEFAULTS[name] | node.attributes, opset=node.get("opset", node.opset))
    is_last = node.get("channels_last")
    y = OPS[name].function(standard, *conditions, *(pt.moveaxis(x, -1, 1) if is_last else x for x in operands))
    zero = pt.zeros((), dtype=triples[0].dtype) if zero is None else zero
    return quantize(node, pt.moveaxis(y, 1, -1) if is_last else y, scale, zero)


@op("com.microsoft.QGemm", known=(2, 5))
def quantized_gemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Either,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Either,
    c: Tensor | None = None,
    *output: Any,
) -> Tensor:
    """`c` is in steps of the product. Without a scale for the output, that is a float."""
    total = integer_product(node, a.T if node.get("transA") else a, as_weights(b, b_zero, node.get("transB")), a_zero)
    y = cast(total if c is None else cast(total, pt.int64) + c, pt.float32) * (node.get("alpha", 1) * a_scale * b_scale)
    return quantize(node, y, *output) if output and output[0] is not None else y


@op("com.microsoft.DynamicQuantizeLSTM")
def quantized_lstm(node: Node, x: Tensor, of_input: Tensor, of_state: Tensor, *more: Any) -> Any:
    """Its weights are transposed. Only they are rounded here, where ONNX Runtime rounds each step's inputs too."""

    def floats(steps: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (pt.reshape(cast(y, pt.float32), (len(steps), 1, -1)) for y in (scale, zero))
        return ((cast(steps, pt.float32) - zero) * scale).mT

    standard = replace(node, op="LSTM", attributes={"direction": "forward", "input_forget": 0} | node.attributes)
    return OPS["LSTM"].function(standard, x, floats(of_input, *more[5:7]), floats(of_state, *more[7:]), *more[:5])


@op("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.gelu(x if bias is None else x + bias, approximate="tanh" if "Fast" in node.op else "none")


@op("com.microsoft.QuickGelu")
def quick_gelu(node: Node, x: Tensor) -> Tensor:
    return x * F.sigmoid(node.get("alpha", 1.702) * x)


@op("com.microsoft.FusedMatMul")
def scaled_product(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if node.get("transBatchA") or node.get("transBatchB"):
        raise ModelError("Transposing its batch axes is not supported.")
    a, b = (x.mT if node.get(flag) and x.ndim > 1 else x for x, flag in ((a, "transA"), (b, "transB")))
    return (a @ b) * node.get("alpha", 1)


@op("com.microsoft.SkipLayerNormalization")
def norm_of_sum(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, shift: Tensor | None = None, bias: Tensor | None = None
) -> tuple[Tensor, ...]:
    total, eps = x + skip if bias is None else x + skip + bias, node.get("epsilon", 1e-12)
    mean, variance = (statistic(widened(total), axis=-1, keepdims=True) for statistic in (pt.mean, pt.var))
    return F.layer_norm(total, scale.shape, scale, shift, eps), mean, 1 / pt.sqrt(variance + eps), total
