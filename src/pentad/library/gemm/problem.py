"""A matrix product, and the rewritings that bring different ones into the same form."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pentad.ir.types import DType, Shape
from pentad.library.operands import Fused
from pentad.runtime.view import View, merge_axes


class Pieces(NamedTuple):
    """Factors that are sums. The product is that of a[i] and b[j], added up over the (i, j) in `terms`."""

    a: tuple[View, ...]
    b: tuple[View, ...]
    terms: tuple[tuple[int, int], ...]


class Guard(NamedTuple):
    """The kernel does nothing, unless it finds `flag` raised, or lowered, as `raised` says."""

    flag: Any
    raised: bool

    def passes(self) -> Any:
        return (self.flag[0] != 0) == self.raised


@dataclass(frozen=True)
class Product:
    """`a` is (*batch, m, k), `b` is (*batch, k, n), and the epilogue's views are (*batch, m, n)."""

    a: View
    b: View
    epilogue: Fused
    is_transposed: bool = False  # Whether `a` is the caller's second factor.
    on_plain_cores: bool = False
    of_sequences: bool = False  # Whether the rows are those of (batch, length, k), with one `b` for them all.
    pieces: Pieces | None = None  # Then `a` and `b` are the first of them.
    guard: Guard | None = None

    @property
    def as_pieces(self) -> Pieces:
        return self.pieces or Pieces((self.a,), (self.b,), ((0, 0),))

    def map_factors(self, of_a: Callable[[View], View], of_b: Callable[[View], View]) -> Product:
        a, b, terms = self.as_pieces
        a, b = tuple(map(of_a, a)), tuple(map(of_b, b))
        return replace(self, a=a[0], b=b[0], pieces=self.pieces and Pieces(a, b, terms))

    @property
    def dtype(self) -> DType:
        return self.a.dtype

    @property
    def batch(self) -> Shape:
        return self.a.shape[:-2]

    @property
    def batches(self) -> int:
        return math.prod(self.batch)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, n and k."""
        return self.a.shape[-2], self.b.shape[-1], self.a.shape[-1]

    def transposed(self) -> Product:
        return Product(self.b.mT, self.a.mT, self.epilogue.map(lambda view: view.mT), not self.is_transposed)

    def simplified(self) -> Product:
        """The same product with as few batch axes as strides allow, and the result's rows along memory."""
        (m, n, k), out = self.sizes, self.epilogue.outputs[0]
        product = self.transposed() if m > 1 and (n == 1 or out.strides[-2] == 1) else self
        a, b, *views = merge_axes([product.a, product.b, *product.epilogue.views], 0, len(self.batch))
        m, n, k = product.sizes
        if a.ndim > 2 and b.strides[-3] == 0:  # Batches that share `b` are only more rows of `a`.
            rows = (*a.shape[:-3], a.shape[-3] * m)
            taller = [a.try_reshape((*rows, k)), *(view.try_reshape((*rows, n)) for view in views)]
            if None not in taller:
                a, *views = (view for view in taller if view)
                b = View(b.source, b.dtype, (*b.shape[:-3], k, n), (*b.strides[:-3], *b.strides[-2:]), b.offset)
        of_sequences = bool(self.batch) and self.sizes[0] > 1 and not any(self.b.strides[:-2])
        return Product(a, b, product.epilogue.with_views(views), product.is_transposed, of_sequences=of_sequences)
