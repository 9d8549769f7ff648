"""Complex numbers and Fourier transforms."""

from collections.abc import Sequence

from pentad.graph import arranging, fourier
from pentad.graph.elementwise import apply, conj, imag, make_complex, real
from pentad.graph.node import Node
from pentad.torch.ops.table import lowers
from pentad.torch.ops.views import select

lowers("_conj conj_physical _conj_physical")(conj)
lowers("_neg_view")(lambda x: -x)
lowers("complex")(make_complex)
lowers("polar")(lambda size, angle: make_complex(size * apply("cos", angle), size * apply("sin", angle)))
lowers("angle")(lambda z: apply("atan2", imag(z), real(z)))
lowers("view_as_complex")(lambda x: make_complex(select(x, -1, 0), select(x, -1, 1)))
lowers("view_as_real")(lambda z: arranging.stack([real(z), imag(z)], -1))


def _transform(x: Node, name: str, axes: Sequence[int], scaling: int, lengths: tuple[int, ...] | None = None) -> Node:
    """ATen's `scaling` divides by 1, by the root of the length or by the length, whatever the direction."""
    norms = ("backward", "ortho", "forward")
    return fourier.transform(x, name, lengths, tuple(axes), norms[2 - scaling if name.startswith("i") else scaling])


lowers("_fft_c2c")(lambda z, axes, scaling, forward: _transform(z, "fftn" if forward else "ifftn", axes, scaling))
lowers("_fft_r2c")(lambda x, axes, scaling, half: _transform(x, "rfftn" if half else "fftn", axes, scaling))
lowers("_fft_c2r")(lambda z, axes, scaling, n: _transform(z, "irfftn", axes, scaling, (*[-1] * (len(axes) - 1), n)))
