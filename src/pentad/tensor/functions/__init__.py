"""Functions on tensors, with the names and arguments of the Python array API standard.

Each checks its arguments and hands a function of `graph` to `apply`. A module's `__all__` is part of `pentad`'s.
"""

from typing import TYPE_CHECKING

from pentad.tensor.functions import dtypes, elementwise, manipulation, ordering, products, searching, statistics
from pentad.tensor.functions.dtypes import *  # noqa: F403
from pentad.tensor.functions.elementwise import *  # noqa: F403
from pentad.tensor.functions.manipulation import *  # noqa: F403
from pentad.tensor.functions.ordering import *  # noqa: F403
from pentad.tensor.functions.products import *  # noqa: F403
from pentad.tensor.functions.searching import *  # noqa: F403
from pentad.tensor.functions.statistics import *  # noqa: F403

_MODULES = dtypes, elementwise, manipulation, ordering, products, searching, statistics
NAMES = [name for module in _MODULES for name in module.__all__]
if not TYPE_CHECKING:  # To mypy, a list that it cannot read is an empty one.
    __all__ = NAMES
