"""The ops of the domain com.microsoft that ONNX Runtime's quantizer writes beside QLinearConv and QLinearMatMul.

Most are a standard op between dequantizing and quantizing. The compiler fuses the three.
"""

from dataclasses import replace
from typing import Any

import pentad as pt
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast
from pentad.onnx.ops.quantization import dequantize, integer_product, quantize
from pentad.onnx.registry import OPS, op

_PREFIX = "com.microsoft.QLinear"
_DEFAULTS: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("Add", "Mul", "Where", "Concat", "Sigmoid", "GlobalAveragePool")},
    "AveragePool": {"count_include_pad": 0},
    "LeakyRelu": {"alpha": 0.01},
    "Softmax": {"axis": -1},
}


@op(*(_PREFIX + name for name in _DEFAULTS))
def in_floats(node: Node, *inputs: Any) -> Any:
    """A quantized operand is three inputs: its elements, scale and zero point. The result's two come last."""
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
    node: Node, a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, c: Any = None, *output: Any
) -> Any:
    """`c` is in steps of the product. Without a scale for the output, that is a float."""
    total = integer_product(node, a.T if node.get("transA") else a, b.T if node.get("transB") else b, a_zero, b_zero)
    y = cast(total if c is None else cast(total, pt.int64) + c, pt.float32) * (node.get("alpha", 1) * a_scale * b_scale)
    return quantize(node, y, *output) if output and output[0] is not None else y
