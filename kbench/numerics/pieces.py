"""Work on a large tensor piece by piece, since a comparison takes several float64 copies of what it compares."""

import math
from collections.abc import Iterator

PIECE_ELEMENTS = 1 << 24

Piece = tuple[slice, ...]


def pieces(shape: tuple[int, ...]) -> Iterator[Piece]:
    if math.prod(shape) <= PIECE_ELEMENTS:
        yield ()
        return
    rows = max(1, PIECE_ELEMENTS // math.prod(shape[1:]))
    for start in range(0, shape[0], rows):
        yield from ((slice(start, start + rows), *inner) for inner in pieces(shape[1:]))
