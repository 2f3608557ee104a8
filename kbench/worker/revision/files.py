"""The files that an impl from a git revision really uses, so that a comparison knows what it measured."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kbench.problems.importer import is_own_module, module_file
from kbench.problems.op import OpSource
from kbench.system.paths import is_harness_file
from kbench.system.revisions import copy_holding
from kbench.worker.protocol import FilesInUse
from kbench.worker.revision.imports import Redirect, redirect_imports

# An audit hook cannot be removed, so one serves all who listen.
_listeners: list[set[str]] = []


class FileRecorder:
    def __init__(self, redirect: Redirect | None = None, op: OpSource | None = None) -> None:
        self._redirect = redirect
        own = [op.path, *(path for _, path in op.modules)] if op else []
        self._known = {os.path.realpath(os.fsdecode(path)) for path in own} | (_mapped() if redirect else set())
        self._opened: set[str] = set()
        self._reported: set[str] = set()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        if self._redirect:
            _install_hook()
        _listeners.append(self._opened)
        try:
            yield
        finally:
            _listeners.pop()

    def take(self) -> FilesInUse:
        """Those from outside the revision's copy that have not been reported yet."""
        found = FilesInUse()
        if self._redirect is None:
            return found
        copy, extensions = self._redirect.copy, self._redirect.extensions
        modules = {module_file(module) for name, module in list(sys.modules.items()) if not is_own_module(name)}
        names = (modules | self._opened | (_mapped() - self._known) | extensions) - self._reported
        self._reported |= names
        # There are thousands of these, so their links are not followed.
        installed = {name for name in names - extensions if "-packages/" in name}
        found.installed = list(map(os.fsencode, installed & modules))
        for name in names - installed:
            path = Path(os.path.realpath(name))
            if not (copy.in_working_tree(path) or (name in extensions and not path.is_relative_to(copy.root))):
                continue
            of_problem = path.suffix == ".py" and str(path) in self._known
            if path.is_file() and not (of_problem or path.suffix == ".pyc" or is_harness_file(str(path))):
                found.shared.append(bytes(path))
        return found


def follow_revision(impl: Path, op: OpSource, *, recorded: bool) -> FileRecorder:
    """Recording slows Python a little, so it is not for a worker that is timed."""
    if (copy := copy_holding(impl)) is None:
        return FileRecorder()
    redirect = redirect_imports(copy, [name for name, _ in op.modules])
    return FileRecorder(redirect if recorded else None, op)


@functools.cache
def _install_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _listeners and event in ("open", "ctypes.dlopen") and isinstance(arguments[0], str | bytes | os.PathLike):
            _listeners[-1].add(os.fsdecode(arguments[0]))

    sys.addaudithook(hook)


def _mapped() -> set[str]:
    """Shared libraries, whoever loaded them."""
    with contextlib.suppress(OSError):
        return set(re.findall(r" (/.*)", os.fsdecode(Path("/proc/self/maps").read_bytes())))
    return set()
