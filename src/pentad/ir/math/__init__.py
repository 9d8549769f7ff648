"""Math functions, written once on IR arithmetic. They have no branches, so they vectorise on every target.

Each takes scalars or tiles of float32 or float64. docs/math.md has their errors and the way they were fitted.
"""

from collections.abc import Callable

from pentad.ir.builder import Value
from pentad.ir.math import error_function, exponential, logarithm, power, trigonometric

# Those that are instructions, for `ir.expand`. The graph's ops call the others directly.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exponential.exp,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "log": logarithm.log,
    "log1p": logarithm.log1p,
    "erf": error_function.erf,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "pow": power.pow,
}
