"""The tables that each kind of run is shown as."""

import msgspec

from kbench.records.schema import QUICK, TIMED_KINDS, TUNE, Run
from kbench.report.ranking import ranking_tables
from kbench.report.standings import crowded_ops
from kbench.report.tables import Table, tables
from kbench.report.totals import total_tables
from kbench.report.tuning import tuning_tables


def _tables_or_rankings(run: Run) -> list[Table]:
    crowded = crowded_ops((each.op, each.impl) for each in run.results)
    if not crowded.isdisjoint(run.problem_set):
        crowded.update(run.problem_set)
    others = msgspec.structs.replace(run, results=[each for each in run.results if each.op not in crowded])
    return [*tables(others), *ranking_tables(run, [each for each in run.results if each.op in crowded])]


_BY_KIND = {TUNE: tuning_tables, **dict.fromkeys((*TIMED_KINDS, QUICK, "test"), _tables_or_rankings)}


def run_tables(run: Run) -> list[Table]:
    return [*_BY_KIND.get(run.kind, tables)(run), *total_tables(run)]
