"""From Dynamo's graph of a Python function to compiled graphs of ATen ops, one for each direction."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from pentad.errors import ArgumentError
from pentad.runtime import callers
from pentad.torch.decompositions import decompositions
from pentad.torch.ops.random import share_one_seed
from pentad.torch.split import compile_pieces, left_to_pytorch
from pentad.torch.values import fake, owner


def compile_graph(module: fx.GraphModule, examples: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    if settings:
        raise ArgumentError(f"The back end pentad takes no mode and no options, but torch.compile got {settings}.")
    directions = _Directions()
    compiler = aot_autograd(
        inference_compiler=directions.whole,
        partition_fn=directions.partition,
        fw_compiler=directions.forward,
        bw_compiler=directions.backward,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    # No plan overwrites a saved tensor, so there is no reason to refuse a second backward pass.
    with torch._functorch.config.patch(donated_buffer=False):
        return compiler(module, examples)


class _Directions:
    def __init__(self) -> None:
        self._seen: int | None = None
        self._caller = callers.current.caller  # Of the latest forward pass.

    def partition(self, joint: fx.GraphModule, inputs: Any, **options: Any) -> tuple[fx.GraphModule, fx.GraphModule]:
        forward, backward = min_cut_rematerialization_partition(share_one_seed(joint), inputs, **options)
        # The further outputs are saved for the backward pass. If all of that is ours, PyTorch never reads them.
        self._seen = None if left_to_pytorch(backward) else options["num_fwd_outputs"]
        _set_saved_apart(forward.graph, options["num_fwd_outputs"])
        return forward, backward

    def forward(self, module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        pieces = compile_pieces(module, self._seen)

        def run(*arguments: Any) -> Any:
            self._caller = callers.current.caller
            return pieces(*arguments)

        return _boxed(run)

    def backward(self, module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        """Autograd has a thread for each GPU. As a caller itself, it would raise errors that the user has caught."""
        pieces = compile_pieces(module)

        def run(*arguments: Any) -> Any:
            own, callers.current.caller = callers.current.caller, self._caller
            try:
                return pieces(*arguments)
            finally:
                callers.current.caller = own

        return _boxed(run)

    def whole(self, module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        return _boxed(compile_pieces(module))


def _set_saved_apart(graph: fx.Graph, results: int) -> None:
    """Autograd notices a write to a result that is also saved, but not one to a result that is a view of such a tensor.

    The gradients would then be wrong, so there the backward pass gets a copy.
    """
    output = graph.output_node()
    seen, saved = output.args[0][:results], list(output.args[0][results:])
    exposed = {owner(x) for x in seen if isinstance(x, fx.Node)} - set(seen)
    for i, x in enumerate(saved):
        if owner(x) in exposed and owner(x).op != "placeholder" and isinstance(fake(x), torch.Tensor):
            with graph.inserting_before(output):
                saved[i] = graph.call_function(torch.ops.aten.clone.default, (x,))
            saved[i].meta.update(x.meta)
    output.args = ((*seen, *saved),)


def _boxed(function: Callable[..., Any]) -> Callable[..., Any]:
    """AOTAutograd's convention: the arguments come as one list."""

    def call(arguments: list[Any]) -> Any:
        return function(*arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call
