"""Lists of methods and of modes, as users write them."""

import re
from collections.abc import Collection, Iterable

from kbench.errors import UserError, unknown


def chosen(kind: str, written: str | Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    """From `held,graph`, or from a list of such."""
    parts = [written] if isinstance(written, str) else written
    names = [name for part in parts for name in re.split(r"[\s,]+", part.lower()) if name]
    for name in (name for name in names if name not in known):
        raise unknown(kind, name, known)
    if not names:
        raise UserError(f"no {kind} is named. Choose from: {', '.join(known)}")
    return tuple(dict.fromkeys(names))
