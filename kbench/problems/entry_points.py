"""Impls that are named as `FILE.py:NAME` or `package.module:NAME`."""

import re
from pathlib import Path
from typing import NamedTuple

from kbench.errors import UserError
from kbench.problems.impls import Impl, impl_at, load_impl
from kbench.problems.modules import find_module
from kbench.records.labels import is_revision
from kbench.system.paths import typed_path
from kbench.text import encodable

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
# pytest's two colons are taken too.
_WRITTEN = re.compile(rf"(?:(.+\.py)|({_DOTTED}))::?({_DOTTED})", re.DOTALL)


class EntryPoint(NamedTuple):
    # It has one of these two.
    file: str | None
    module: str | None
    entry: str

    @property
    def name(self) -> str:
        """That of its rows."""
        return encodable(f"{self.module or Path(self.file or '').stem}:{self.entry}")


def entry_point(written: str) -> EntryPoint | None:
    match = _WRITTEN.fullmatch(written.strip())
    # An impl's file may have a colon in its name.
    return EntryPoint(*match.groups()) if match and not written.endswith(".py") and not is_revision(written) else None


def impl_from(point: EntryPoint, folder: Path) -> Impl:
    """A file's path is relative to `folder`."""
    if point.module:
        try:
            return load_impl(point.name, find_module(point.module), point.entry, point.module)
        except UserError as error:
            raise UserError(f"{point.name}: {error}") from None
    return impl_at(folder / typed_path(point.file or ""), point.entry)


def row_name(written: str) -> str:
    """The name that an impl usually gets from what follows --impl."""
    return point.name if (point := entry_point(written)) else Path(written).stem
