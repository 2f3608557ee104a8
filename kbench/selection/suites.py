"""Suite files, and where they are found."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from kbench.problems.files import named_files
from kbench.problems.native.find import op_files
from kbench.system.toml import TOML_SCHEMA


class SuiteFile(Struct):
    ops: dict[str, Any] = {}
    description: str = ""
    method: str | list[str] | None = None
    mode: str | list[str] | None = None
    threshold: str | float | None = None
    thresholds: dict[str, Any] = {}
    budget: str | float | None = None
    keep: Annotated[int, Meta(ge=1)] | None = None
    schema: int = TOML_SCHEMA


def suite_files() -> dict[str, Path]:
    return named_files("suites/*.toml")


def suite_path(target: str) -> Path | None:
    """None for a target that is no suite."""
    if target.rstrip("/") in op_files():
        return None
    return suite_files().get(target, Path(target) if target.lower().endswith(".toml") else None)
