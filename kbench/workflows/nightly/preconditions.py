"""What must hold before a nightly run measures. Without each of these it would start a new baseline, and be green."""

from pathlib import Path

from msgspec import Struct

from kbench.errors import UserError
from kbench.problems.formats import load_op
from kbench.problems.native.find import op_files
from kbench.records import store
from kbench.records.baseline import makes_baseline
from kbench.records.labels import case_text
from kbench.records.schema import Job, Run
from kbench.records.store import Entries, Entry
from kbench.selection.suites import suite_path
from kbench.system.paths import is_builtin, shown


class _Plan(Struct):
    jobs: list[Job] = []


def require_gpu_as_before(run: Run, entries: Entries, out: Path) -> None:
    kinds = (entry.environment.device_type for _, entry in entries if entry and entry.night)
    if not run.environment.on_gpu and next(filter(None, kinds), None) == "cuda":
        raise UserError(
            f"no GPU was found, and the last nightly run in {out} had one. See `kbench doctor`, or give --device cpu."
        )


def require_baseline(run: Run, entries: Entries, out: Path) -> None:
    device = run.environment.device
    if not any(makes_baseline(entry) for _, entry in _of_this_gpu(entries, run)):
        whose = f" for {device}" if device else ""
        raise UserError(f"{out} has no baseline{whose}, and --require-baseline asks for one")


def require_case_lists(run: Run, entries: Entries, target: str) -> None:
    """A case that is no longer listed is dropped in silence. A list that has gone altogether was probably lost."""
    assert run.night
    nights = ((path, entry.night) for path, entry in _of_this_gpu(entries, run) if entry.night and entry.complete)
    if (found := next(((path, night) for path, night in nights if night.suite == run.night.suite), None)) is None:
        return
    last, everything = store.load_as(found[0], _Plan), found[1].everything
    planned = {(job.op, case_text(case)) for job in run.jobs for case in job.cases}
    dropped = {job.op: job for job in last.jobs for case in job.cases if (job.op, case_text(case)) not in planned}
    suite = suite_path(target)
    if dropped and suite and is_builtin(suite.absolute()) and run.night.everything and not everything:
        raise UserError(
            f"suites/{suite.name} is gone, and the last nightly run took cases from it. Put it back, or write one "
            "with only `schema = 1` to run everything."
        )
    for job in (job for job in run.jobs if job.op in dropped and job.op in op_files()):
        op = load_op(job.op)
        if not op.lists_cases and job.cases == op.benchmark and job.op_hash == dropped[job.op].op_hash:
            raise UserError(
                f"{shown(op.files[-1])} is gone or lists no cases, and the last nightly run had others than the "
                "default. Put it back, or list the cases to keep under `benchmark`."
            )


def _of_this_gpu(entries: Entries, run: Run) -> list[tuple[Path, Entry]]:
    """On a cluster the GPU is not known yet, so any will do."""
    device = run.environment.device
    return [(path, entry) for path, entry in entries if entry and device in (None, entry.environment.device)]
