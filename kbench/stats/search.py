"""Binary search along commits, some of which cannot be measured."""

from collections.abc import Callable


def first_changed(count: int, changed: Callable[[int], bool | None]) -> tuple[int, int]:
    """Commit 0 is as before and the last has changed. `changed` gives None where it cannot tell.

    Gives the last known to be as before and the first known to have changed. None between them could be measured.
    """
    low, high, untold = 0, count - 1, set()
    while open_ones := [index for index in range(low + 1, high) if index not in untold]:
        middle = open_ones[len(open_ones) // 2]
        answer = changed(middle)
        if answer is None:
            untold.add(middle)
        else:
            low, high = (low, middle) if answer else (middle, high)
    return low, high
