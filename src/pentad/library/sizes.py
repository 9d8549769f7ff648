"""Tile sizes. Each is one of a few classes, so that a new shape rarely needs a new kernel."""

from collections.abc import Sequence

from pentad.ir.types import Shape


def covering(size: int, largest: int, smallest: int = 1) -> int:
    """The smallest of `largest`, a quarter of it, a sixteenth and so on that holds `size` elements."""
    tile = largest
    while tile // 4 >= max(size, smallest):
        tile //= 4
    return tile


def dividing(size: int, largest: int, smallest: int = 1) -> int:
    """The largest of `largest`, half of it and so on whose tiles overhang `size` by at most a third."""
    tile = largest
    while tile // 2 >= smallest and 3 * (-size % tile) > size:
        tile //= 2
    return tile


def holding(size: int) -> int:
    """The smallest power of two or, from 96 on, three quarters of one, that is at least `size`."""
    power = 1 << max(size - 1, 1).bit_length()
    return power * 3 // 4 if power * 3 // 4 >= max(size, 96) else power


def pixel_box(sizes: Sequence[int], budget: int) -> Shape:
    """A box of `budget` outputs over (batch, *positions), whose sides fit the positions."""
    box = []
    for size in reversed(sizes[1:]):
        box.append(dividing(size, budget))
        budget //= box[-1]
    return (1 if sizes[0] == 1 else budget, *reversed(box))


def power_box(sizes: Sequence[int], budget: int) -> Shape:
    """Powers of two that cover `sizes`, from the last axis back, for as long as the `budget` of elements lasts."""
    box = []
    for size in reversed(sizes):
        box.append(min(1 << (size - 1).bit_length(), budget))
        budget //= box[-1]
    return tuple(reversed(box))
