"""The op's reference in the inputs' own dtypes."""

from collections.abc import Callable
from typing import Any


def wrap(reference: Callable[..., Any]) -> Callable[..., Any]:
    return reference
