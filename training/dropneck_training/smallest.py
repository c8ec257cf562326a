"""The smallest size, in columns or in bytes, that is enough."""

from collections.abc import Callable


def doubling(smallest: int, largest: int) -> list[int]:
    sizes = [smallest]
    while sizes[-1] < largest:
        sizes.append(min(2 * sizes[-1], largest))
    return sizes


def smallest_enough(sizes: list[int], is_enough: Callable[[int], bool], precision: float) -> int:
    """The first of the rising `sizes` that is enough, or else the last.

    Bisection narrows it down to within the share `precision` of itself.
    """
    too_small = sizes[0] - 1
    for size in sizes:
        if is_enough(size):
            break
        too_small = size
    while size - too_small > max(1, size * precision):
        middle = (too_small + size) // 2
        too_small, size = (too_small, middle) if is_enough(middle) else (middle, size)
    return size


def bytes_note(size: int, is_enough: bool, tolerance: float, reference: str, evidence: str) -> str:
    """What a search for the fewest bytes tells the user."""
    found = f"Chose {size} as the fewest bytes" if is_enough else f"No size up to {size} bytes came"
    return f"{found} within {tolerance:g} of {reference}: {evidence}."
