"""Records as they are named in messages and on command lines."""

from collections.abc import Iterable
from pathlib import Path

from kbench.records.schema import WORKING_TREE, Case, Environment, Run
from kbench.text import encodable

DEFAULT_OUT = Path("results")


def case_text(case: Case) -> str:
    """The case as `--case` takes it."""
    return ",".join(f"{name}={value}" for name, value in case.items())


def case_flags(cases: Iterable[Case]) -> list[str]:
    return repeated_flag("--case", map(case_text, filter(None, cases)))


def run_label(run: Run) -> str:
    return f"{run.id} ({run.tag})" if run.tag else run.id


def commit_text(environment: Environment) -> str | None:
    commit = environment.git_commit
    return commit and commit[:8] + (" with changes" if environment.git_dirty else "")


def is_revision(side: str) -> bool:
    return side.startswith("git:")


def names_an_impl(side: str) -> bool:
    """The other kinds of side stand for a whole tree of impls."""
    return not is_revision(side) and side != WORKING_TREE


def case_label(case: Case, role: str, *, terse: bool = False) -> str:
    text = ",".join(map(str, case.values())) if terse else case_text(case)
    return text + (" (test)" if role == "test" else "")


def repeated_flag(flag: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (flag, value)]


def out_flag(out: Path) -> list[str]:
    return [] if out == DEFAULT_OUT else ["--out", encodable(str(out))]
