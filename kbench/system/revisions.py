"""Copies of the user's repository at other commits. They are kept, so that builds are reused and a failure's command
still finds its file."""

import contextlib
import functools
import hashlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kbench.errors import UserError
from kbench.system.git import commit_of, git
from kbench.system.paths import cache_folder, is_installed

_WHOLE_TREE = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
_MANIFEST = ".kbench-revision.json"
_SUBMODULE = "160000 commit "


@dataclass(frozen=True)
class Copy:
    root: Path
    commit: str
    # The top of the working tree.
    top: Path

    def in_working_tree(self, path: Path) -> bool:
        """An environment or kbench's cache may lie in it, and is no part of it."""
        if not f"{path}/".startswith(f"{self.top}/"):
            return False
        cached = path.is_relative_to(self.root.parent.parent) and self.root.is_relative_to(self.top)
        return not cached and not is_installed(path, self.top)

    def counterparts(self, path: str) -> list[Path]:
        """Where a path of the working tree would be in the copy, as it is written and with its links followed."""
        both = map(Path, dict.fromkeys((os.path.abspath(path), os.path.realpath(path))))  # noqa: PTH100
        return [self.root / each.relative_to(self.top) for each in both if self.in_working_tree(each)]


def folder_at(revision: str, folder: Path) -> Path:
    """The folder as it was at a revision, within a copy of the whole repository."""
    copy = copy_at(revision, folder)
    return copy.root / folder.resolve().relative_to(copy.top)


@functools.cache
def copy_at(revision: str, folder: Path) -> Copy:
    """Neither the working tree nor the index is touched."""
    commit, top = commit_of(revision, folder), Path(str(git("rev-parse", "--show-toplevel", folder=folder)))
    name = f"{commit[:12]}-{hashlib.sha256(os.fsencode(top)).hexdigest()[:6]}"
    copy = Copy(cache_folder("revisions").resolve() / name, commit, top)
    if not _is_whole(copy.root):
        copy.root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=copy.root.parent) as scratch:
            staged = Copy(Path(scratch) / "tree", commit, top)
            if not _check_out(commit, top, staged.root, Path(scratch) / "index"):
                raise UserError(f"git:{revision}: git cannot check it out. Is the revision fully fetched?")
            _finish(staged)
            if not _is_whole(copy.root):  # Another run may have made it meanwhile.
                with contextlib.suppress(FileNotFoundError):
                    copy.root.rename(Path(scratch) / "damaged")
                with contextlib.suppress(OSError):
                    staged.root.rename(copy.root)
    return copy


def copy_holding(path: Path) -> Copy | None:
    copies = cache_folder("revisions").resolve()
    if copies not in path.parents:
        return None
    root = copies / path.relative_to(copies).parts[0]
    if not (root / _MANIFEST).is_file():
        raise UserError(f"{root} is not a whole copy of a revision. Run `kbench compare` again to make one.")
    manifest = json.loads((root / _MANIFEST).read_bytes())
    return Copy(root, manifest["commit"], Path(manifest["top"]))


def _check_out(commit: str, repository: Path, target: Path, index: Path) -> bool:
    target.mkdir(exist_ok=True)
    steps = (["read-tree", commit], ["checkout-index", "--all", f"--prefix={target}/"])
    if any(git(*_WHOLE_TREE, *step, folder=repository, index=index) is None for step in steps):
        return False
    for line in (git("ls-tree", "-r", "-z", commit, folder=repository) or "").split("\0"):
        inner, _, name = line.removeprefix(_SUBMODULE).partition("\t")
        # One that cannot be checked out stays empty, as it does in a new clone.
        if line.startswith(_SUBMODULE) and (repository / name / ".git").exists():
            _check_out(inner, repository / name, target / name, index)
    return True


def _finish(copy: Copy) -> None:
    paths = [Path(folder) / name for folder, folders, files in os.walk(copy.root) for name in (*folders, *files)]
    for link in filter(Path.is_symlink, paths):
        _retarget(link, copy)
    files = {str(path.relative_to(copy.root)): _stamp(path) for path in paths if path.is_symlink() or path.is_file()}
    (copy.root / _MANIFEST).write_text(json.dumps({"commit": copy.commit, "top": str(copy.top), "files": files}))


def _retarget(link: Path, copy: Copy) -> None:
    """To the copy's own file if it has one, and otherwise to what the link would reach in the working tree."""
    meant = os.path.normpath(copy.top / link.parent.relative_to(copy.root) / link.readlink())
    own = next((each for each in copy.counterparts(meant) if each != link and os.path.lexists(each)), None)
    link.unlink()
    link.symlink_to(os.path.relpath(own, link.parent) if own else meant)


def _is_whole(root: Path) -> bool:
    """Caches get cleaned by age, and a file that a failure's message names may get edited."""
    try:
        files = json.loads((root / _MANIFEST).read_bytes())["files"]
        return all(_stamp(root / name) == stamp for name, stamp in files.items())
    except (OSError, ValueError):
        return False


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [status.st_size, status.st_mtime_ns]
