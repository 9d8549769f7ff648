"""`explain`: one computation at each layer of the stack.

    explanation  traces and compiles a call, and asks the back end for each kernel's stages
    graphs       prints a graph, after each pass
    formulas     prints it as mathematics, which makes a gradient a symbolic derivative

A back end describes its own layers: see `runtime.stages`.
"""

from pentad.explainer.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
