"""The graph: nodes, and the ops that make them. Internal.

An op says everything about itself in one place: the shape of its result, its derivative, and how it runs.
Beside each family of ops stand the functions that check arguments, promote and broadcast, so that an op's
operands always fit it exactly.
"""

# They give nodes their operators.
from pentad.graph import elementwise, piecewise, products, reductions, smooth  # noqa: F401
