"""Find the commit at which one row's time changed, by live comparisons of copies of the commits."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from kbench.engine.context import Notices, Order
from kbench.errors import UserError
from kbench.records.bisection import Bisection, Commit, Probe
from kbench.records.comparison import Row
from kbench.records.schema import Case, case_text
from kbench.stats.search import first_changed
from kbench.workflows.compare.live import start_live
from kbench.workflows.compare.sides import contests
from kbench.workflows.compare.verdicts import Terms, compare_live

_CHANGED = ("slower", "faster")


@dataclass
class _Search:
    order: Order
    found: Bisection
    notice: Callable[[str], None]


def bisect(
    order: Order, op: str, impl: str, case: Case, commits: list[Commit], threshold: float, notice: Callable[[str], None]
) -> Bisection:
    """`commits` starts with the good one and ends with the bad one."""
    found = Bisection(op=op, impl=impl, case=case, good=commits[0].hash, bad=commits[-1].hash)
    search = _Search(order, found, notice)
    whole = _probe(search, commits[0], commits[-1], threshold)
    if whole.verdict not in _CHANGED or whole.change_pct is None:
        found.problem = _no_difference(whole)
        return found
    half = math.log1p(whole.change_pct / 100) / 2

    def changed(index: int) -> bool | None:
        # With the threshold half-way, measuring goes on until it is clear on which side the commit lies.
        try:
            row = _probe(search, commits[0], commits[index], abs(math.expm1(half)))
        except UserError as error:
            notice(f"Passing over {commits[index].hash[:8]}: {error}")
            return None
        return None if row.change_pct is None else math.log1p(row.change_pct / 100) / half > 1

    low, high = first_changed(len(commits), changed)
    # One wrong turn would lead to an innocent commit, so the answer has to show the change by itself.
    own = whole if high - low == len(commits) - 1 else _probe(search, commits[low], commits[high], threshold / 2)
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


def _probe(search: _Search, old: Commit, new: Commit, threshold: float) -> Row:
    found, terms = search.found, Terms(threshold)
    sides = (f"git:{old.hash[:12]}", f"git:{new.hash[:12]}")
    chosen = contests(sides, [found.op], [found.impl], [case_text(found.case)], search.notice)
    live = Notices(lambda _: None)
    start_live(search.order, sides, chosen, terms, live)
    assert live.run
    rows = [row for row in compare_live(live.run, terms).rows if row.role == "benchmark"]
    row = rows[0] if rows else Row(op=found.op, impl=found.impl, case=found.case, verdict="missing")
    found.probes.append(Probe(old.hash, new.hash, row.verdict, row.change_pct, live.run.id))
    outcome = row.verdict if row.change_pct is None else f"{row.change_pct:+.1f}%"
    search.notice(f"{new.hash[:8]} against {old.hash[:8]}: {outcome}  {new.subject}")
    return row


def _no_difference(row: Row) -> str:
    if row.verdict == "same":
        return "Measured side by side, the two ends are the same. So the step did not come from these commits."
    if row.verdict == "inconclusive":
        return "Measured side by side, the two ends do not clearly differ. Try a larger --budget."
    return f"The two ends cannot be timed against each other: {'; '.join([row.verdict, *row.notes[:1]])}."
