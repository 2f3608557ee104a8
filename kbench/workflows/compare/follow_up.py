"""The command that would decide an inconclusive row."""

import shlex
from collections.abc import Iterator, Sequence

from kbench.records.comparison import Comparison, Row
from kbench.records.labels import case_flags, impl_argument, names_an_impl
from kbench.records.results import group_by, job_key
from kbench.records.schema import WORKING_TREE, Method, Run
from kbench.timing.methods import method_flags

_MORE_PROCESSES = "12"
_BUDGET_PER_ROW_S = 30
_CASES_PER_COMMAND = 12


def add_stored_follow_ups(comparison: Comparison, a: Run, b: Run, out: Sequence[str]) -> None:
    """A live comparison has no drift between runs to allow for, so it is the advice wherever the source changed."""
    old, new = ({job_key(job): job for job in run.jobs} for run in (a, b))
    for rows in _inconclusive_rows(comparison):
        op, impl = rows[0].op, rows[0].impl
        before, job = old.get(job_key(rows[0])), new.get(job_key(rows[0]))
        target = job.target if job else op
        name = impl_argument(job) if job else impl
        flags = [*case_flags(row.case for row in rows), *_setup_flags(b, rows[0]), *out]
        if before and job and before.impl_hash != job.impl_hash:
            committed = a.environment.git_commit and a.environment.git_dirty is False
            source = f"git:{(a.environment.git_commit or '')[:12]}" if committed else "OLD.py"
            command = shlex.join(["kbench", "compare", source, name, "--op", target, *flags, *_threshold(comparison)])
            command += "" if committed else "  # OLD.py is the source that A ran"
        else:
            command = shlex.join(["kbench", "run", target, "--impl", name, *flags, "--processes", _MORE_PROCESSES])
            command += "  # once for each side, on one GPU; the source is the same"
        for row in rows:
            row.settle = command


def add_live_follow_ups(comparison: Comparison, run: Run, out: Sequence[str]) -> None:
    pairs = {(pair.op, pair.name): pair for pair in run.duels}
    for rows in _inconclusive_rows(comparison):
        pair = pairs[rows[0].op, rows[0].impl]
        sides = run.sides or ("A", "B")
        target = next((job.target for job in run.jobs if job.op == pair.op), pair.op)
        words = ["kbench", "compare", *(side for side in sides if side != WORKING_TREE), "--op", target]
        if not any(map(names_an_impl, sides)):
            words += ["--impl", pair.file or pair.name]
        words += [
            *case_flags(row.case for row in rows),
            *_setup_flags(run, rows[0]),
            *out,
            *_threshold(comparison),
        ]
        budget = max(_BUDGET_PER_ROW_S * len(rows), 4 * (run.settings.budget_s or 0))
        for row in rows:
            row.settle = shlex.join([*words, "--budget", f"{budget:.0f}"])


def _inconclusive_rows(comparison: Comparison) -> Iterator[list[Row]]:
    for rows in group_by((row for row in comparison.rows if row.verdict == "inconclusive"), job_key).values():
        yield from (rows[start : start + _CASES_PER_COMMAND] for start in range(0, len(rows), _CASES_PER_COMMAND))


def _setup_flags(run: Run, row: Row) -> list[str]:
    return [
        *method_flags(row.method or Method(), row.mode),
        *["--device", "cpu"] * (run.environment.device_type == "cpu"),
    ]


def _threshold(comparison: Comparison) -> list[str]:
    return [] if comparison.threshold_pct == 2 else ["--threshold", f"{comparison.threshold_pct:g}%"]
