"""A search for the smallest size, in columns or in bytes, that scores well enough."""

from collections.abc import Callable


def doubling(smallest: int, largest: int) -> list[int]:
    """The sizes from `smallest` to `largest`, each twice the one before, except that the last may be less."""
    sizes = [smallest]
    while sizes[-1] < largest:
        sizes.append(min(2 * sizes[-1], largest))
    return sizes


def smallest_enough(sizes: list[int], is_enough: Callable[[int], bool], precision: float) -> int:
    """The smallest size that is enough, or else the last of the rising `sizes`.

    They are tried in order. Bisection then searches below the first that is enough, until the range that is
    left is at most the share `precision` of the size.
    """
    too_small = sizes[0] - 1
    for size in sizes:
        if is_enough(size):
            break
        too_small = size
    while size - too_small > max(1, size * precision):
        middle = (too_small + size) // 2
        if is_enough(middle):
            size = middle
        else:
            too_small = middle
    return size
