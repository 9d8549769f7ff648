"""Takes nested tuples, lists and dictionaries apart into leaves, and puts them together again."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

Structure = Any  # None for a leaf; otherwise (type, keys or None, children), which can be hashed.


def flatten(tree: Any, leaves: list[Any]) -> Structure:
    """Appends the leaves to `leaves`."""
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([flatten(item, leaves) for item in tree])
    if isinstance(tree, dict):
        kind = OrderedDict if isinstance(tree, OrderedDict) else dict
        return kind, tuple(tree), tuple([flatten(item, leaves) for item in tree.values()])
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
