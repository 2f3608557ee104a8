"""Load saved runs, and compare them."""

from pathlib import Path

from kbench.api import arguments
from kbench.api.arguments import Name
from kbench.errors import UserError
from kbench.records import store
from kbench.records.comparison import Comparison
from kbench.records.schema import Run
from kbench.workflows.compare.stored import compared, timed_run
from kbench.workflows.compare.verdicts import Terms


def load(name: Name = "latest", *, out: Name = "results") -> Run:
    """A saved run, by its file, its id or the start of that, its tag, "latest" or "baseline"."""
    return store.open_run(arguments.text("name", name), arguments.folder(out), arguments.notice)[1]


def compare(
    a: Run | Name, b: Run | Name, *, threshold_pct: float = 2.0, force: bool = False, out: Name = "results"
) -> Comparison:
    """Say for each row whether run `b` is slower or faster than run `a`, as `kbench compare` does.

    The other runs in `out` show how much runs differ on this machine, which the verdicts allow for.
    """
    terms = Terms(arguments.amount("threshold_pct", threshold_pct, zero=True) / 100, bool(force))
    folder = arguments.folder(out)
    return compared(_side("a", a, folder), _side("b", b, folder), terms, folder)


def _side(parameter: str, given: Run | Name, folder: Path) -> Run:
    if not isinstance(given, Run):
        return timed_run(arguments.text(parameter, given, "a Run or a saved run's name"), folder, arguments.notice)
    if given.kind == "test":
        raise UserError(f"{given.id}: a run of `kbench test` has no times to compare")
    return given
