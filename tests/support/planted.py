"""Kernels with planted bugs. The lines that the emulator must show end in `# <-`."""

import inspect
import re

import pytest

from pentad import lang as pl


def marked_lines(kernel):
    lines, first = inspect.getsourcelines(kernel.__wrapped__ if hasattr(kernel, "__wrapped__") else kernel.function)
    return {first + i for i, line in enumerate(lines) if line.rstrip().endswith("# <-")}


def assert_reported(kernel, launch, message):
    """The error says `message`, and shows the marked lines and no others."""
    with pytest.raises(pl.KernelError, match=message) as caught:
        launch()
    assert set(map(int, re.findall(r"^  \w+\.py:(\d+)", str(caught.value), re.M))) == marked_lines(kernel)
