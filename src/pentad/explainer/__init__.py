"""`explain`: one computation at each layer of the stack.

    explanation  traces and compiles a call, and asks the back end for each kernel's stages
    graphs       prints a graph, before and after fusion

A back end describes its own layers: see `runtime.stages`.
"""

from pentad.explainer.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
