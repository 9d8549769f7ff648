"""Takes nested tuples, lists and dictionaries apart into leaves, and puts them together again."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from pentad import limits
from pentad.errors import ArgumentError

Structure = Any  # None for a leaf; otherwise (type, keys or None, children), which can be hashed.


def flatten(tree: Any, leaves: list[Any], depth: int = 0) -> Structure:
    """Appends the leaves to `leaves`."""
    if depth > limits.CONTAINERS:
        raise ArgumentError(f"Lists, tuples and dictionaries are nested over {limits.CONTAINERS} deep, or in a cycle.")
    if isinstance(tree, tuple | list):
        return type(tree), None, tuple([flatten(item, leaves, depth + 1) for item in tree])
    if isinstance(tree, dict):
        kind = OrderedDict if isinstance(tree, OrderedDict) else dict
        return kind, tuple(tree), tuple([flatten(item, leaves, depth + 1) for item in tree.values()])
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


def leaves_of(tree: Any) -> list[Any]:
    flatten(tree, leaves := list[Any]())
    return leaves


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of new containers, with `function` of each leaf."""
    structure = flatten(tree, leaves := list[Any]())
    return unflatten(structure, map(function, leaves))


def arranged(structure: Structure, tree: Any) -> list[Any] | None:
    """What `tree` has in the places of the leaves of `structure`, or None if it branches otherwise on the way there.

    A list may stand for a tuple, and a dictionary's order does not count.
    """
    if structure is None:
        return [tree]
    _, keys, children = structure
    if keys is None and isinstance(tree, tuple | list) and len(tree) == len(children):
        items = tree
    elif keys is not None and isinstance(tree, dict) and tree.keys() == set(keys):
        items = [tree[key] for key in keys]
    else:
        return None
    found = list(map(arranged, children, items))
    return None if None in found else [leaf for leaves in found for leaf in leaves or ()]


def outline(structure: Structure) -> str:
    """For messages, such as (*, {'a': *})."""
    if structure is None:
        return "*"
    _, keys, children = structure
    items = list(map(outline, children))
    return f"({', '.join(items)})" if keys is None else f"{{{', '.join(map('{!r}: {}'.format, keys, items))}}}"
