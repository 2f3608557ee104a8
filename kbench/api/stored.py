"""Load saved runs, and compare them."""

from pathlib import Path

from kbench.api import arguments
from kbench.api.arguments import Name
from kbench.errors import UserError
from kbench.records.comparison import Comparison
from kbench.records.lookup import open_run
from kbench.records.schema import NOT_COMPARED, Run
from kbench.workflows.compare.stored import compare_runs, timed_run
from kbench.workflows.compare.verdicts import Criteria


def load(name: Name = "latest", *, out: Name = arguments.RESULTS) -> Run:
    """A saved run, by its file, its id or the start of that, its tag, "latest" or "baseline"."""
    return open_run(arguments.text("name", name), arguments.folder(out), arguments.notice)[1]


def compare(
    a: Run | Name, b: Run | Name, *, threshold_pct: float = 2.0, force: bool = False, out: Name = arguments.RESULTS
) -> Comparison:
    """Say for each row whether run `b` is slower or faster than run `a`, as `kbench compare` does.

    The other runs in `out` show how much runs differ on this machine, which the verdicts allow for.
    """
    criteria = Criteria(arguments.amount("threshold_pct", threshold_pct, zero=True) / 100, bool(force))
    folder = arguments.folder(out)
    return compare_runs(_side("a", a, folder), _side("b", b, folder), criteria, folder)


def _side(parameter: str, given: Run | Name, folder: Path) -> Run:
    if not isinstance(given, Run):
        return timed_run(arguments.text(parameter, given, "a Run or a saved run's name"), folder, arguments.notice)
    if given.kind in NOT_COMPARED:
        raise UserError(f"{given.id}: {NOT_COMPARED[given.kind]}")
    return given
