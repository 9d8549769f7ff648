"""Has a tile kernel assembled a second time, if a few spills let a multiprocessor hold two of its blocks.

A lone block loads, computes and stores in turn, and leaves the memory idle while it computes. The assembler does not
weigh that, and only it knows how many registers a kernel needs. Both versions give the same bits.
"""

import math
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from pentad.ir import Kernel
from pentad.runtime.target import Target
from pentad.targets.cuda.codegen import shared_bytes

Code = TypeVar("Code")
_HALF_OF_REGISTERS = 1 << 15
_MOST_THREADS = 512  # Some multiprocessors hold only 1,024.
_MOST_SPILLED = 64  # Bytes a thread, which stay in the first-level cache.


class Usage(NamedTuple):
    registers: int
    local_bytes: int


def assemble_roomily(kernel: Kernel, target: Target, ptx: str, assemble: Callable[[str], tuple[Code, Usage]]) -> Code:
    code, usage = assemble(ptx)
    threads = math.prod(kernel.threads)
    could_share = threads <= _MOST_THREADS and 2 * shared_bytes(ptx) < target.near_bytes
    # Tensor Cores keep busy within one block, and their sums must not spill.
    if kernel.level == "tile" and could_share and usage.registers * threads > _HALF_OF_REGISTERS and "mma." not in ptx:
        leaner, cost = assemble(re.sub(r"^\.maxntid.*", r"\g<0>\n.minnctapersm 2", ptx, flags=re.M))
        if cost.local_bytes - usage.local_bytes <= _MOST_SPILLED:
            return leaner
    return code
