"""Read the user's repository, and never change it."""

import contextlib
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from kbench.errors import UserError
from kbench.system.paths import cache_folder

_WHOLE_TREE = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")


def commit_and_dirty(results: Path) -> tuple[str | None, bool | None]:
    commit = git("rev-parse", "HEAD")
    if commit is None:
        return None, None
    # Saved runs are not changes to the code, even where nobody told git to ignore them.
    inside = Path.cwd() in results.resolve().parents
    changes = git("status", "--porcelain", "--", ":/", *([f":(exclude,literal){results.resolve()}"] if inside else []))
    return commit, None if changes is None else bool(changes)


@functools.cache
def folder_at(revision: str, folder: Path) -> Path:
    """A copy of the folder as it was at a revision, made without touching the working tree or the index."""
    commit, prefix = _resolved(revision, folder)
    # Kept, so that builds are reused and a failure's command still finds its file.
    copy = cache_folder("revisions") / f"{commit[:12]}-{_mark(prefix)}"
    if not copy.is_dir():
        copy.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=copy.parent) as name:
            index, tree = Path(name) / "index", Path(name) / "tree"
            tree.mkdir()
            for args in (["read-tree", commit], ["checkout-index", "--all", f"--prefix={tree}/"]):
                if git(*_WHOLE_TREE, *args, folder=folder, index=index) is None:
                    raise UserError(f"git:{revision}: `git {args[0]}` failed. Is the revision fully fetched?")
            with contextlib.suppress(OSError):  # Another run has made it meanwhile.
                tree.rename(copy)
    return copy / prefix


def copy_holding(path: Path) -> Path | None:
    """The copy of the current folder that the file is in, if it is in one."""
    copies = cache_folder("revisions").resolve()
    if not path.resolve().is_relative_to(copies) or (prefix := git("rev-parse", "--show-prefix")) is None:
        return None
    name = path.resolve().relative_to(copies).parts[0]
    return copies / name / prefix if name.endswith(_mark(prefix)) else None


def first_parents(good: str, bad: str) -> list[tuple[str, str]]:
    """The hash and the subject of `good`, and of each commit on the main line from there to `bad`."""
    first, last = (_resolved(revision.removeprefix("git:"), Path.cwd())[0] for revision in (good, bad))
    if first == last or git("merge-base", "--is-ancestor", first, last) is None:
        raise UserError(f"{good} is not an earlier commit than {bad}")
    log = ("log", "--no-show-signature", "--format=%H %s", "--reverse")
    lines = f"{git(*log, '-1', first, '--')}\n{git(*log, '--first-parent', f'{first}..{last}', '--')}".split("\n")
    return [(line.partition(" ")[0], line.partition(" ")[2]) for line in lines]


def _resolved(revision: str, folder: Path) -> tuple[str, str]:
    """The commit, and the folder's path within the repository."""
    prefix = git("rev-parse", "--show-prefix", folder=folder)
    if prefix is None:
        raise UserError(f"git:{revision}: {folder} is not in a git repository, or git is not installed")
    commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}", folder=folder)
    if commit is None:
        raise UserError(f"git:{revision}: the repository has no such revision")
    return commit, prefix


def _mark(prefix: str) -> str:
    return hashlib.sha256(os.fsencode(prefix)).hexdigest()[:6]


def git(*args: str, folder: Path | None = None, index: Path | None = None) -> str | None:
    try:
        done = subprocess.run(
            ["git", *args],
            cwd=folder,
            capture_output=True,
            check=True,
            timeout=600,
            # `git status` would otherwise rewrite the index.
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0", **({"GIT_INDEX_FILE": str(index)} if index else {})},
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).strip()
