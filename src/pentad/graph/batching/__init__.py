"""`vmap` on graphs: rebuilds a function so that one new first axis holds many calls of it, which are its lanes.

    walk     goes through the function, and has the rules that any op can use
    arrays   the rules of views, reductions and the library's ops
    control  the rules of the ops that hold functions
    idle     keeps the lanes that such a function does not need out of its gradients

A node is batched if it has one axis more than the node that it replaces. So there are no flags to keep.
"""

from pentad.graph.batching import arrays, control  # noqa: F401  (They register their rules.)
from pentad.graph.batching.walk import batched, lead

__all__ = ["batched", "lead"]
