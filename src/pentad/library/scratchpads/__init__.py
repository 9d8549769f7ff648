"""The schedules of an accelerator, whose kernels move tiles through its scratchpads themselves.

products   matrix products and convolutions, on the matrix unit
tiling     chooses their tiles, their loop order and each core's share
windows    pooling and depthwise convolutions, on the vector unit
"""

from pentad.library.scratchpads.products import correlation, product
from pentad.library.scratchpads.windows import slide

__all__ = ["correlation", "product", "slide"]
