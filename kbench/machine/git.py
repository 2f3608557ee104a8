"""Read the user's repository, and never change it."""

import contextlib
import functools
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from kbench.errors import UserError
from kbench.machine.cache import cache_folder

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
    prefix = git("rev-parse", "--show-prefix", folder=folder)
    if prefix is None:
        raise UserError(f"git:{revision}: {folder} is not in a git repository, or git is not installed")
    commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}", folder=folder)
    if commit is None:
        raise UserError(f"git:{revision}: the repository has no such revision")
    # Kept, so that builds are reused and a failure's command still finds its file.
    copy = cache_folder("revisions") / f"{commit[:12]}-{hashlib.sha256(os.fsencode(prefix)).hexdigest()[:6]}"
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
