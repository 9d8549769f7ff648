"""The two ops that lead between complex numbers and real ones.

A complex tensor lies in memory as pairs, and no kernel knows its dtype. Every other op on it is written in real ops on
its parts, so it fuses like them. Their derivatives then give PyTorch's gradient of a real loss: ∂/∂re + i ∂/∂im.
"""

from pentad.graph.node import OPERATORS, Elementwise, Gradients, Node, Op, Result, ViewOp, op
from pentad.ir.types import complex_of
from pentad.runtime.view import View


@op
class Complex(Elementwise):
    """From its real and its imaginary part. It computes nothing: its step stores the two side by side."""

    def infer(self, real: Node, imaginary: Node) -> Result:
        return real.shape, complex_of(real.dtype)

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return parts(gradient)


@op
class ComplexPart(ViewOp):
    imaginary: bool

    def infer(self, z: Node) -> Result:
        return z.shape, z.dtype.part

    def view(self, z: View) -> View:
        return z.parts[self.imaginary]

    def backward(self, node: Node, gradient: Node) -> Gradients:
        return [OPERATORS["complex"](0, gradient) if self.imaginary else OPERATORS["complex"](gradient, 0)]


def parts(z: Node) -> tuple[Node, ...]:
    """The real and the imaginary part. If `z` was just made from them, they need not go through memory."""
    if isinstance(z.op, Complex):
        return z.inputs
    if z.op.repeats and isinstance(z.inputs[0].op, Complex):
        return tuple(map(z.op, z.inputs[0].inputs))
    return ComplexPart(False)(z), ComplexPart(True)(z)


def by_parts(self: Op, *inputs: Node) -> Node:
    """The `of_complex` of an op that treats the real parts and the imaginary parts alike, and each on their own."""
    pairs = [parts(x) if x.dtype.is_complex else (x, x) for x in inputs]
    return Complex()(*(self(*each) for each in zip(*pairs, strict=True)))
