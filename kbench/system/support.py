"""The systems and versions that kbench runs on."""

import re
import sys

from kbench.errors import UserError

LOWEST_TORCH = "2.9"


def require_supported_system() -> None:
    if sys.platform == "win32":
        raise UserError("Windows itself is not supported. Run kbench in WSL 2, which can use the same GPU.")


def require_supported_torch(version: str) -> None:
    """A vendor's pre-release, such as 2.9.0a0+145a3a7, counts as its release."""
    found, lowest = (list(map(int, re.findall(r"\d+", each)[:2])) for each in (version, LOWEST_TORCH))
    if found < lowest:
        raise UserError(f"kbench needs torch {LOWEST_TORCH} or newer, and this is {version}")
