"""Says what a step computes, for the profiler and `explain`."""

from pentad.compiler.fuse import Step
from pentad.runtime.origin import Origin


def origin(step: Step) -> Origin:
    """A step is credited to the line of its product or reduction if it has one, and otherwise of its last op."""
    main = step.head or step.reduction or step.nodes[-1]
    counts = [node.op.flops(node) for node in step.nodes]
    flops = None if None in counts else sum(filter(None, counts))
    ops = tuple(node.op.label() for node in step.nodes)
    return Origin(step.position, ops, main.location, flops, main.op.nbytes(main), main.op.macs(main))
