"""The graph: nodes, and the ops that make them. Internal.

An op says everything about itself in one place: the shape of its result, its derivative, and how it runs.
Beside each family of ops stand the functions that check arguments, promote and broadcast, so that an op's
operands always fit it exactly.

node, operators, promotion, parts                nodes, the kinds of op, and how operands meet
autodiff, custom, batching/                      `grad`, users' rules for it, and `vmap`
function, control/, markers                      graphs inside graphs; order and place
sources, views, arranging, indexing              making, rearranging and picking elements
elementwise, smooth, piecewise, complex, random  functions of each element
reductions, ordering, searching, norms           functions along axes
products, contractions, template, matrices       matrix products, and what is made of them
convolution, pooling, windows                    windows that slide over images
attention, fourier, kernels                      the other ops with kernels of their own
activations, normalization, neural, losses       the named ops of neural networks
"""

# They give nodes their operators.
from pentad.graph import elementwise, piecewise, products, reductions, smooth  # noqa: F401
