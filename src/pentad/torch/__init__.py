"""The back end of `torch.compile(module, backend="pentad")`. It has no public names.

backend         has AOTAutograd turn Dynamo's graph into a forward and a backward graph of ATen ops
decompositions  says which ATen ops are spelled out in others on the way
split           cuts a graph into pieces, around the ops that are left to PyTorch
ops/            gives each ATen op as nodes of our own graph
piece           calls a piece: finds the plan for its arguments, and runs it on PyTorch's stream
plan            compiles a piece for one set of shapes, to read and write PyTorch's own memory
memories        chooses which of its results become tensors, and which need a copy
values          reads the fake tensors that describe a graph's values

An installed Pentad is found by its entry point. In a bare checkout, importing this package registers it.
"""

import torch._dynamo

from pentad.torch.backend import compile_graph

__all__: list[str] = []

if "pentad" not in torch._dynamo.list_backends():
    torch._dynamo.register_backend(compile_graph, "pentad")
