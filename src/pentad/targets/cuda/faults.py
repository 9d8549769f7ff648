"""Names the kernel behind a fault of the GPU.

The driver reports a fault from some later call, and says only what kind it was. So each queue notes the kernels that
it has been given since it was last seen idle.
"""

import os
from collections.abc import Iterable

from pentad.ir import Kernel
from pentad.runtime.origin import is_inside

_KINDS = "ILLEGAL_ADDRESS MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE ILLEGAL_INSTRUCTION INVALID_PC HARDWARE_STACK_ERROR"
CODES = frozenset(f"CUDA_ERROR_{kind}" for kind in (*_KINDS.split(), "LAUNCH_FAILED", "LAUNCH_TIMEOUT", "ASSERT"))
_MOST_NAMED = 12

Names = frozenset[str]
_unfinished: list[set[Names]] = []  # Of each queue.


def for_new_queue() -> set[Names]:
    _unfinished.append(plans := set[Names]())
    return plans


def one_by_one() -> bool:
    """CUDA's own variable for finding a fault. The driver would still run a graph as a whole."""
    return os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"


def names(kernels: Iterable[Kernel]) -> Names:
    return frozenset(map(_name, set(kernels)))


def _name(kernel: Kernel) -> str:
    line = next((each.location for each in kernel.body.instructions if each.location), None)
    return f"{kernel.name} in {os.path.basename(line.file)}" if line and not is_inside(line.file) else kernel.name


def explanation(reason: str) -> str:
    found = {name for plans in _unfinished for plan in plans.copy() for name in plan}
    suspects = sorted(found, key=lambda name: (" in " not in name, name))  # Users' kernels come first.
    if len(suspects) > 1:
        listed = ", ".join(suspects[:_MOST_NAMED]) + " ..." * (len(suspects) > _MOST_NAMED)
        who = f"It was running one of the kernels {listed}. CUDA_LAUNCH_BLOCKING=1 tells which."
    else:
        who = f"It was running the kernel {suspects[0]}." if suspects else "No kernel of Pentad's was running."
    return f"The GPU failed: {reason}. {who} The driver lets this process use the GPU no more."
