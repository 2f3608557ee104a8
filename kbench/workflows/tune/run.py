"""`kbench tune`: find each case's best configuration, and keep it for later runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from kbench.engine.config import RunConfig
from kbench.engine.execute import ActiveRun, Steps
from kbench.engine.job_runner import JobRunner
from kbench.engine.jobs import skip_reason
from kbench.engine.plan import checked_selections
from kbench.engine.progress import Progress
from kbench.errors import UserError
from kbench.problems.configs import TUNED_SCHEMA, Choice, configs_hash, read_choices, tuned_path
from kbench.problems.sources import impl_sources
from kbench.records import store
from kbench.records.failure import Rejected
from kbench.records.labels import case_text
from kbench.records.results import failed, group_by, job_key
from kbench.records.schema import TUNE, Case, Result, Run
from kbench.selection.picks import Selection
from kbench.system.outputs import check_file, write_file
from kbench.system.paths import shown
from kbench.text import Notice, listed
from kbench.workflows.run import run_selections
from kbench.workflows.tune.search import Search

_FORM = 'CONFIGS = [{"BLOCK": 64}, {"BLOCK": 128}] and custom_kernel(data, BLOCK)'


def run_tuning(config: RunConfig, save: bool, progress: Progress) -> Run:
    config = replace(config, kind=TUNE, trace="off", with_roofline=False)
    selections = _with_configs(checked_selections(config), progress.notice)
    for impl in (impl for each in selections if save for impl in each.impls):
        check_file("--save", tuned_path(impl))
    return run_selections(config, selections, progress, Steps(_without_tests, partial(_measure, save)))


def tuning_exit_code(run: Run) -> int:
    """A configuration that fails is only dropped. It is a failure when that leaves a case without any."""
    cases = group_by(run.results, lambda result: (job_key(result), case_text(result.case))).values()
    if any(any(map(failed, rows)) or any(row.time_us for row in rows) for rows in cases if not _is_tuned(rows)):
        return 1
    return 0 if run.complete and _is_tuned(run.results) else 4


def _is_tuned(rows: Sequence[Result]) -> bool:
    return any(row.tuned for row in rows)


def _with_configs(selections: Sequence[Selection], notice: Notice) -> list[Selection]:
    impls = dict.fromkeys(impl for each in selections for impl in each.impls)
    without = [impl for impl in impls if not any(b"CONFIGS" in text for text in impl_sources(impl).values())]
    names = listed([impl.name for impl in without])
    if len(without) == len(impls):
        raise UserError(f"there is nothing to tune{f' in {names}' * bool(names)}. An impl needs {_FORM}.")
    if without:
        notice(f"Leaving out impls without CONFIGS: {names}")
    kept = (replace(each, impls=[one for one in each.impls if one not in without], whole=False) for each in selections)
    return [each for each in kept if each.impls]


def _without_tests(run: Run) -> None:
    """A choice is for one case, and need not be right on any other."""
    for job in run.jobs:
        job.tests = []


def _measure(save: bool, active: ActiveRun) -> None:
    for runner in active.runners:
        for case in runner.task.job.cases:
            active.progress.working(runner.task.job, case)
            try:
                winner = Search(active, runner, case, _count_configs(runner)).winner()
            except Rejected as rejection:
                row, winner = runner.failed_row(rejection.failure, [case], "benchmark"), None
                row.config, row.tuned, row.findings = None, False, []
                active.add(row)
            runner.pool.end_workers()
            store.save(active.run, active.path)
            if save and winner is not None:
                _save(runner, case, winner, active.progress.notice)


def _count_configs(runner: JobRunner) -> int:
    if reason := skip_reason(runner):
        raise Rejected("skipped", reason)
    runner.pool.pinned = None
    runner.pool.worker(0)
    assert runner.pool.loaded
    if not runner.pool.loaded.configs:
        raise Rejected("error", f"its CONFIGS must be a list of dicts, with keys that it takes by name, as in {_FORM}")
    return len(runner.pool.loaded.configs)


def _save(runner: JobRunner, case: Case, number: int, notice: Notice) -> None:
    job, impl, loaded = runner.task.job, runner.task.impl, runner.pool.loaded
    assert loaded
    choice = Choice(
        op=job.op,
        device=runner.context.environment.device or "",
        case=case,
        mode=job.mode,
        method=job.method.name,
        config=loaded.configs[number],
        number=number,
        impl_hash=job.impl_hash,
        configs_hash=configs_hash(loaded.configs),
    )
    choices = {
        (each.op, each.device, case_text(each.case), each.mode, each.method): each
        for each in (*read_choices(impl), choice)
    }
    # One line for each, in a fixed order, since the file is meant for git.
    lines = b",\n".join(b"  " + msgspec.json.encode(each) for _, each in sorted(choices.items()))
    text = b'{\n "schema": %d,\n "choices": [\n%s\n ]\n}\n' % (TUNED_SCHEMA, lines)
    write_file(Path(shown(tuned_path(impl))), text, notice)
