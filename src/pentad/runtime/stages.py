"""How a back end shows its work to `explain`. Its module `stages` has:

LAYERS                  the names of its layers, in order
TARGETS                 by name, a function for each target that it can describe without a device
stages(kernel, target)  for each layer that this kernel passes through, a function that makes it
"""

import os
import re
from collections.abc import Callable
from typing import TypeAlias

from pentad.ir.program import Kernel
from pentad.ir.text import to_text

# A layer is a text, or figures by name.
Stages: TypeAlias = dict[str, Callable[[], str | dict[str, float | str]]]


def show(kernel: Kernel) -> str:
    """The text form, with each source file's name in place of its path."""
    return re.sub(r"(?<= @ ')[^'\n]*(?=':\d+$)", lambda path: os.path.basename(path[0]), to_text(kernel), flags=re.M)


def own_level(kernel: Kernel) -> Stages:
    """The kernel as it was written."""
    return {kernel.level: lambda: show(kernel)}
