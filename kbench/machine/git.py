"""The state of the repository that the current folder is in."""

import os
import subprocess
from pathlib import Path


def commit_and_dirty(results: Path) -> tuple[str | None, bool | None]:
    commit = git("rev-parse", "HEAD")
    if commit is None:
        return None, None
    # Saved runs are not changes to the code, even where nobody told git to ignore them.
    inside = Path.cwd() in results.resolve().parents
    changes = git("status", "--porcelain", "--", ":/", *([f":(exclude,literal){results.resolve()}"] if inside else []))
    return commit, None if changes is None else bool(changes)


def git(*args: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", *args],
            capture_output=True,
            check=True,
            timeout=30,
            env={**os.environ, "GIT_OPTIONAL_LOCKS": "0"},  # `git status` would otherwise rewrite the index.
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).strip()
