"""Picks from a test's product of parameters a few cases in which every value still occurs."""

import math
from collections import defaultdict

_DEVICE = ("device", "where", "bench")  # The parameters that name one.


def sampled(items):
    """Of a test marked `sampled`, a GPU gets every case, and each other device a sample of its own.

    `sampled(opencl=2)` leaves that device only two cases, for a test whose others add nothing there.
    """
    groups = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not item.get_closest_marker("gpu"):
            device = next((item.callspec.params[name] for name in _DEVICE if name in item.callspec.params), None)
            groups[item.path, item.originalname, device].append(item)
    others = set()
    for (*_, device), cases in groups.items():
        chosen = _diagonal(cases, shift=int(device not in (None, "cpu")))
        count = min(cases[0].get_closest_marker("sampled").kwargs.get(device, len(chosen)), len(chosen))
        others |= set(cases) - {chosen[i * len(chosen) // count] for i in range(count)}
    return [item for item in items if item not in others]


def _diagonal(cases, shift):
    """Every axis steps at once. With `shift`, other values meet."""
    axes = [mark.args[0] for mark in cases[0].iter_markers("parametrize")]
    axes = [axis.replace(",", " ").split() if isinstance(axis, str) else axis for axis in axes]
    by_values = {tuple(tuple(id(case.callspec.params[name]) for name in axis) for axis in axes): case for case in cases}
    values = [list(dict.fromkeys(column)) for column in zip(*by_values, strict=True)]
    if len(by_values) < math.prod(map(len, values)):  # Someone has named the cases to run.
        return cases
    steps = range(max(map(len, values)))
    return [by_values[tuple(row[(k + shift * i) % len(row)] for i, row in enumerate(values))] for k in steps]
