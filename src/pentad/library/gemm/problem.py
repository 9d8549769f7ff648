"""A matrix product, and the rewritings that bring different ones into the same form."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pentad.ir.types import DType, Shape
from pentad.library.operands import Fused
from pentad.runtime.view import View, merge_axes


@dataclass(frozen=True)
class Product:
    """`a` is (*batch, m, k), `b` is (*batch, k, n), and the epilogue's views are (*batch, m, n)."""

    a: View
    b: View
    epilogue: Fused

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
        return Product(self.b.mT, self.a.mT, self.epilogue.map(lambda view: view.mT))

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
        return Product(a, b, product.epilogue.with_views(views))
