"""Each row of a folder's runs, through time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from kbench.records.schema import Case, Environment, Method

if TYPE_CHECKING:  # `kbench --help` must not wait for numpy.
    import numpy as np
    from numpy.typing import NDArray


class Origin(Struct, gc=False, eq=False):
    """Where and when a result was measured."""

    run: str
    started: str
    environment: Environment


class Readings(Struct):
    """One row's results, oldest first. They are columns, since ten years of a suite are most of a million."""

    origins: "NDArray[np.object_]"
    statuses: "NDArray[np.object_]"
    # These two are 0 for a result that has none.
    times_us: "NDArray[np.float64]"
    spreads_pct: "NDArray[np.float64]"
    verdicts: "NDArray[np.object_]"
    # Tuples of the hashes of the impl, of what it imports, and of the op.
    codes: "NDArray[np.object_]"

    def __len__(self) -> int:
        return len(self.origins)

    def timed(self) -> "Readings":
        has_time = self.times_us > 0
        return self if has_time.all() else Readings(*(column[has_time] for column in structs.astuple(self)))


class Series(Struct):
    device: str | None
    op: str
    impl: str
    case: Case
    method: Method
    mode: str
    readings: Readings


class Step(Struct, kw_only=True):
    # Of the first run on the new level, among the series' timed readings.
    index: int
    run: str
    previous_run: str
    started: str
    before_us: float
    after_us: float
    change_pct: float
    from_commit: str | None
    to_commit: str | None
    # One of the two runs had changes that were not committed.
    dirty: bool
    # What differs between those two runs.
    code: list[str]
    environment: list[str]


History = Sequence[tuple[Series, list[Step]]]
