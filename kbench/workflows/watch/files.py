"""The files that a selection depends on, and whether one of them has been saved."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbench.errors import UserError
from kbench.problems.configs import tuned_path
from kbench.problems.formats import packed_sources
from kbench.problems.impls import Impl
from kbench.problems.sources import impl_sources, packages_of, sources
from kbench.selection.picks import Selection
from kbench.selection.suites import suite_path
from kbench.system.paths import is_file
from kbench.system.project import find_project

# An editor writes in several steps, and a formatter may follow it.
_QUIET_S = 0.04
# How long a file may be missing or empty before that is taken as meant.
_GRACE_S = 1.0


@dataclass(frozen=True)
class Stamp:
    """A save by rename can keep the size and the date, but not the inode."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int


Stamps = dict[Path, Stamp | None]


@dataclass(frozen=True)
class View:
    """The selection at one moment. With a `problem` it could not be made, and the rest is from before."""

    selections: list[Selection]
    files: Stamps
    # For each impl, and by the name of each op.
    impl_files: dict[Impl, list[Path]]
    op_files: dict[str, list[Path]]
    root: Path
    problem: str | None = None

    def of_impl(self, impl: Impl) -> Stamps:
        return {file: self.files[file] for file in self.impl_files[impl]}

    def of_op(self, name: str) -> Stamps:
        return {file: self.files[file] for file in self.op_files[name]}


class WatchedFiles:
    """Polls, since inotify misses what another host writes to a network folder."""

    def __init__(self, targets: Sequence[str], choose: Callable[[], list[Selection]]) -> None:
        self._choose = choose
        self._suites = [path.absolute() for target in targets if (path := suite_path(target))]
        self._folders: Stamps = {}
        self.view = self._selected()

    def saved(self) -> bool:
        """Since the last `refresh`."""
        if _stamps(self.view.files) != self.view.files:
            return True
        # A new file may be an impl, or a helper that was lacking. More often it is an editor's own.
        folders = _stamps(_folders(self.view))
        if folders != self._folders and self._reselected().files != self.view.files:
            return True
        self._folders = folders
        return False

    def refresh(self) -> View:
        """Wait until the files are at rest, and select again."""
        deadline = time.monotonic() + _GRACE_S
        filled = [path for path, stamp in self.view.files.items() if stamp and stamp.size]
        view = self._reselected()
        while True:
            time.sleep(_QUIET_S)
            # Between two equal sets of stamps, what was read is what they stand for.
            before, view = view, self._reselected()
            whole = all(stamp and stamp.size for stamp in _stamps(filled).values())
            if view.files == before.files and (whole or time.monotonic() > deadline):
                self.view, self._folders = view, {}
                return view

    def _reselected(self) -> View:
        try:
            return self._selected()
        except (UserError, OSError) as error:
            # The fault may be in a file that has never been selected.
            beside = [path for folder in _folders(self.view) for path in _definitions(folder)]
            return replace(self.view, files=_stamps([*self.view.files, *beside]), problem=str(error))

    def _selected(self) -> View:
        selections = self._choose()
        impls = {impl: _files_of(impl) for each in selections for impl in each.impls}
        # An idle worker has imported the op, and with it whatever that takes from an impl's library.
        packages = list(dict.fromkeys(folder for impl in impls for folder in packages_of(impl)))
        ops = {each.op.name: [*each.op.files, *sources(each.op.path, packages)] for each in selections}
        files = [*self._suites, *(path for own in (*impls.values(), *ops.values()) for path in own)]
        return View(selections, _stamps(files), impls, ops, find_project().root)


def _files_of(impl: Impl) -> list[Path]:
    return [*impl_sources(impl), *filter(is_file, [tuned_path(impl), *(packed_sources(impl.path) or ())])]


def _folders(view: View) -> set[Path]:
    return {path.parent for path in view.files} | {view.root / "impls" / name for name in view.op_files}


def _definitions(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return [path for path in folder.iterdir() if path.suffix in (".py", ".toml") and not path.name.startswith(".")]
    return []


def _stamps(paths: Iterable[Path]) -> Stamps:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
