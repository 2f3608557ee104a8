"""An op as the parent process knows it, whatever its format: everything that needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kbench.problems.cases import Param, loose_case, make_case
from kbench.problems.impls import impl_files
from kbench.records.schema import Case, OpKind, RankingRule


@dataclass(frozen=True, kw_only=True)
class Op:
    name: str
    # The file that holds the reference.
    path: Path
    # What names it on a command line.
    target: str
    sources: tuple[Path, ...]
    kind: OpKind = "own"
    description: str = ""
    inputs: tuple[str, ...]
    in_place: tuple[str, ...]
    constant: tuple[str, ...] = ()
    baseline: str
    params: dict[str, Param] = field(default_factory=dict)
    benchmark: list[Case]
    test: list[Case] = field(default_factory=list)
    cpu: list[Case] = field(default_factory=list)
    # Of a GPU MODE problem: the file behind each module's name, whether its generator takes a seed, and its score.
    modules: dict[str, Path] = field(default_factory=dict)
    seeded: bool = False
    ranking_by: RankingRule | None = None

    def timed_cases(self, *, on_gpu: bool) -> list[Case]:
        return self.benchmark if on_gpu else self.cpu or self.benchmark

    def case(self, given: Mapping[str, object]) -> Case:
        if self.kind == "own":
            return make_case(self.params, given)
        return loose_case([*self.benchmark, *self.test], given)

    def impls(self) -> dict[str, Path]:
        """Those that are found by their names."""
        if self.kind == "own":
            return impl_files(self.name)
        submission = self.sources[0].with_name("submission.py")
        beside = {"submission": submission} if self.kind == "gpumode" and submission.is_file() else {}
        return {self.baseline: self.path, **beside}
