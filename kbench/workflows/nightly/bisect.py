"""Find the commit at which one row's time changed, by live comparisons of copies of the commits."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from kbench.engine.config import RunConfig, choice_of
from kbench.engine.context import describe
from kbench.engine.launchers import fork
from kbench.engine.progress import Progress
from kbench.errors import NoAnswer, UserError
from kbench.problems.entry_points import entry_point, row_name
from kbench.problems.formats import load_op
from kbench.records import store
from kbench.records.bisection import Bisection, Commit, Probe
from kbench.records.comparison import Row
from kbench.records.labels import case_text, impl_argument
from kbench.records.lookup import find_run
from kbench.records.schema import MODES
from kbench.report.nightly.history import step_text
from kbench.selection.picks import Selection, resolve_picks, with_cases
from kbench.selection.select import Query
from kbench.selection.stored_rows import RowFilter
from kbench.stats.search import first_changed
from kbench.system.git import first_parents
from kbench.text import Notice, counted, encodable
from kbench.workflows.compare.live import run_live
from kbench.workflows.compare.verdicts import Criteria, compare_live
from kbench.workflows.nightly.history import history

_CHANGED = ("slower", "faster")


@dataclass(frozen=True)
class BisectConfig:
    run: RunConfig
    # With `good` they name the row. Without it they narrow the history, whose latest slowdown gives all the rest.
    op: str | None
    impl: str | None
    case: str | None
    good: str | None
    bad: str | None
    threshold: float
    # The user chose the method, so it is not taken from the history.
    method_given: bool


def bisect(config: BisectConfig, notice: Notice) -> Bisection:
    if config.good is None and config.bad is not None:
        raise UserError("--bad goes with --good")
    if max(len(config.run.method.methods), len(config.run.method.modes)) > 1:
        raise UserError("bisect follows one row, so it takes one --method and one --mode")
    run, found = _from_history(config, notice) if config.good is None else _as_given(config, config.good)
    commits = [Commit(*map(encodable, each)) for each in first_parents(found.good, found.bad)]
    found.good, found.bad, case = commits[0].hash, commits[-1].hash, case_text(found.case)
    notice(f"Searching {counted(len(commits) - 1, 'commit')} for the change in {found.op} {found.impl} {case}.")
    run = replace(run, query=Query([found.op], [found.impl], [case] if case else []), out=run.out / "bisect")
    return _search(found, commits, partial(_probe, run, found, notice), config.threshold, notice)


def _as_given(config: BisectConfig, good: str) -> tuple[RunConfig, Bisection]:
    if not (config.op and config.impl):
        raise UserError("with --good, name the op and the impl: kbench bisect OP --impl NAME --good REV")
    selection = Selection(load_op(config.op), [], [])
    with fork.open_launcher() as launcher:
        on_gpu = describe(launcher, config.run.device).on_gpu
    (case,) = resolve_picks(*with_cases([selection], [config.case or "last"]), on_gpu=on_gpu)
    return config.run, Bisection(op=config.op, impl=config.impl, case=case, good=good, bad=config.bad or "HEAD")


def _from_history(config: BisectConfig, notice: Notice) -> tuple[RunConfig, Bisection]:
    run, impl = config.run, config.impl
    if impl and (impl.endswith(".py") or entry_point(impl)):
        impl = row_name(impl)
    wanted = RowFilter(*([each] if each else [] for each in (config.op, impl, config.case)))
    found = history(run.out, wanted, notice)
    steps = [(series, step) for series, own in found for step in own if series.mode in (run.method.modes or MODES)]
    if not steps:
        raise NoAnswer(f"the history in {run.out} has no step there. Give the commits with --good and --bad.")
    # Among the cases of one run, the one that changed the most is the easiest to tell.
    series, step = max(
        steps, key=lambda pair: (pair[1].change_pct > 0, pair[1].started, bool(pair[1].code), abs(pair[1].change_pct))
    )
    notice(f"The step: {series.op} {series.impl} {case_text(series.case)}: {step_text(step)}")
    if not step.from_commit or not step.to_commit or step.from_commit == step.to_commit:
        raise NoAnswer("no commits lie between those two runs. To search others, give --good and --bad.")
    stepped = choice_of(series.method, series.mode)
    run = replace(run, method=replace(run.method, modes=stepped.modes) if config.method_given else stepped)
    if run.device == "auto" and series.readings.origins[-1].environment.device_type == "cpu":
        run = replace(run, device="cpu")
    jobs = store.load(find_run(step.run, run.out)).jobs
    impl = next((impl_argument(job) for job in jobs if (job.op, job.impl) == (series.op, series.impl)), series.impl)
    return run, Bisection(op=series.op, impl=impl, case=series.case, good=step.from_commit, bad=step.to_commit)


def _search(
    found: Bisection,
    commits: list[Commit],
    probe: Callable[[Commit, Commit, float], Row],
    threshold: float,
    notice: Notice,
) -> Bisection:
    """`commits` starts with the good one and ends with the bad one."""
    whole = probe(commits[0], commits[-1], threshold)
    if whole.verdict not in _CHANGED or whole.change_pct is None:
        found.problem = _no_difference(whole)
        return found
    half = math.log1p(whole.change_pct / 100) / 2

    def changed(index: int) -> bool | None:
        # With the threshold half-way, measuring goes on until it is clear on which side the commit lies.
        try:
            row = probe(commits[0], commits[index], abs(math.expm1(half)))
        except UserError as error:
            notice(f"Passing over {commits[index].hash[:8]}: {error}")
            return None
        return None if row.change_pct is None else math.log1p(row.change_pct / 100) / half > 1

    low, high = first_changed(len(commits), changed)
    # One wrong turn would lead to an innocent commit, so the answer has to show the change by itself.
    own = whole if high - low == len(commits) - 1 else probe(commits[low], commits[high], threshold / 2)
    found.candidates, found.change_pct, found.notes = commits[low + 1 : high + 1], own.change_pct, own.notes
    if own.verdict != whole.verdict:
        found.problem = (
            f"The search ended at {commits[high].hash[:8]}, which is not clearly {whole.verdict} than the commit "
            "before. The change may be spread over several commits, or need a larger --budget."
        )
    elif high - low > 1:
        found.problem = "It is one of these commits. Those before the last cannot be measured."
    else:
        found.commit = commits[high].hash
    return found


def _probe(config: RunConfig, found: Bisection, notice: Notice, old: Commit, new: Commit, threshold: float) -> Row:
    criteria = Criteria(threshold)
    run = run_live(config, (f"git:{old.hash[:12]}", f"git:{new.hash[:12]}"), criteria, Progress())
    rows = [row for row in compare_live(run, criteria).rows if row.role == "benchmark"]
    row = rows[0] if rows else Row(op=found.op, impl=found.impl, case=found.case, verdict="missing")
    found.probes.append(Probe(old.hash, new.hash, row.verdict, row.change_pct, run.id))
    outcome = row.verdict if row.change_pct is None else f"{row.change_pct:+.1f}%"
    notice(f"{new.hash[:8]} against {old.hash[:8]}: {outcome}  {new.subject}")
    return row


def _no_difference(row: Row) -> str:
    if row.verdict == "same":
        return "Measured side by side, the two ends are the same. So the step did not come from these commits."
    if row.verdict == "inconclusive":
        return "Measured side by side, the two ends do not clearly differ. Try a larger --budget."
    cause = "; ".join([row.verdict, *row.notes[:1]]).removesuffix(".")
    return f"The two ends cannot be timed against each other: {cause}."
