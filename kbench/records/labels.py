"""Records as they are named in messages and on command lines."""

import os
from collections.abc import Iterable
from pathlib import Path

from kbench.records.schema import REFERENCE_IMPLS, WORKING_TREE, Case, Config, Environment, Job, Run
from kbench.system.paths import BUILTIN_ROOT, shown
from kbench.system.project import find_project, in_root
from kbench.text import encodable

DEFAULT_OUT = Path("results")
# These always name a run, so no tag, op or impl may take them.
RUN_NAMES = ("latest", "baseline")


def case_text(case: Case) -> str:
    """The case as `--case` takes it."""
    return ",".join(f"{name}={value}" for name, value in case.items())


def config_text(config: Config) -> str:
    return " ".join(f"{name}={value}" for name, value in config.items()) or "{}"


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


def default_out() -> Path:
    return in_root(DEFAULT_OUT.name)


def impl_file(job: Job) -> Path:
    return Path(os.path.normpath((BUILTIN_ROOT if job.builtin else find_project().root) / job.file))


def impl_argument(job: Job) -> str:
    """What names its impl after --impl."""
    if job.found_by_name or (job.builtin and job.impl in REFERENCE_IMPLS):
        return job.impl
    file = job.file if job.builtin else shown(impl_file(job))
    return f"{job.module or file}:{job.entry}" if job.entry else file


def out_flag(out: Path) -> list[str]:
    return [] if out == default_out() else ["--out", encodable(str(out))]
