"""Math functions, written once on IR arithmetic. They have no branches, so they vectorise on every target."""

from collections.abc import Callable

from pentad.ir.builder import Value

FUNCTIONS: dict[str, Callable[..., Value]] = {}
