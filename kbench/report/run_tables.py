"""The tables that each kind of run is shown as."""

from kbench.records.schema import TUNE, Run
from kbench.report.tables import Table, tables
from kbench.report.tuning import tuning_tables

_BY_KIND = {TUNE: tuning_tables}


def run_tables(run: Run) -> list[Table]:
    return _BY_KIND.get(run.kind, tables)(run)
