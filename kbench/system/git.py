"""Read the user's repository, and never change it."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kbench.errors import UserError


def commit_and_dirty(results: Path) -> tuple[str | None, bool | None]:
    commit = git("rev-parse", "HEAD")
    if commit is None:
        return None, None
    # Saved runs are not changes to the code, even where nobody told git to ignore them.
    inside = top_folder(Path.cwd()) in results.resolve().parents
    changes = git("status", "--porcelain", "--", ":/", *([f":(exclude,literal){results.resolve()}"] if inside else []))
    return commit, None if changes is None else bool(changes)


def top_folder(folder: Path) -> Path | None:
    """Of the working tree that the folder is in."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def changed_files(top: Path, commits: Sequence[str]) -> list[Path]:
    """The tracked files and submodules that differ between two commits, or between one and the working tree."""
    flags = ("--numstat", "--no-renames", "--ignore-submodules=untracked", "-z")
    # Unlike `git diff`, these never rewrite the index. Counting lines leaves out a file that was only touched.
    names = git(*(("diff-index",) if len(commits) == 1 else ("diff-tree", "-r")), *flags, *commits, "--", folder=top)
    if names is None:
        raise UserError(f"`git diff {' '.join(commits)}` failed in {top}")
    return [top / line.split("\t", 2)[2] for line in names.split("\0") if line]


def is_tracked(file: Path) -> bool:
    return bool(git("ls-files", "--", f":(literal){file.name}", folder=file.parent))


def first_parents(good: str, bad: str) -> list[tuple[str, str]]:
    """The hash and the subject of `good`, and of each commit on the main line from there to `bad`."""
    first, last = (commit_of(revision.removeprefix("git:"), Path.cwd()) for revision in (good, bad))
    if first == last or git("merge-base", "--is-ancestor", first, last) is None:
        raise UserError(f"{good} is not an earlier commit than {bad}")
    log = ("log", "--no-show-signature", "--format=%H %s", "--reverse")
    lines = f"{git(*log, '-1', first, '--')}\n{git(*log, '--first-parent', f'{first}..{last}', '--')}".split("\n")
    return [(line.partition(" ")[0], line.partition(" ")[2]) for line in lines]


def commit_of(revision: str, folder: Path) -> str:
    if git("rev-parse", "--show-toplevel", folder=folder) is None:
        raise UserError(f"git:{revision}: {folder} is not in a git repository, or git is not installed")
    commit = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}", folder=folder)
    if commit is None:
        raise UserError(f"git:{revision}: the repository has no such revision")
    return commit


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
