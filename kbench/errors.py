"""The error that users see as one message and exit code 2."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Bad usage, a bad input file or an unusable environment."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name.lower(), names, n=3, cutoff=0.6)
    nearest += [other for other in names if name and name.lower() in other.lower() and other not in nearest]
    if nearest:
        return UserError(f"unknown {kind} '{name}'. Did you mean {' or '.join(nearest[:3])}?")
    listing = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return UserError(f"unknown {kind} '{name}'." + (f" Choose from: {listing}." if names else ""))
