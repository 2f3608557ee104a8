"""An op as the parent process knows it, and the seam that each problem format fills. Nothing here needs torch."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from kbench.problems.cases import Param, loose_case, make_case
from kbench.problems.files import files_in
from kbench.problems.impls import reference_impls
from kbench.problems.stress_kinds import STRESS_KINDS
from kbench.records.schema import Calls, Case, RankingRule


@dataclass(frozen=True, kw_only=True)
class Format:
    title: str
    # The module whose `load(source)` gives a worker the `Problem`. It is named here because it imports torch.
    loader: str
    # An op's impls that are found by name.
    impls: Callable[["Op"], dict[str, Path]]
    # The files in a folder that may be this op's impls.
    impls_in: Callable[["Op", Path], list[Path]] = lambda _, folder: files_in(folder, ".py")
    impl_suffixes: tuple[str, ...] = (".py",)
    # For an impl's file that holds its sources within it: each by the path that it would have beside that file.
    packed_sources: Callable[[Path], dict[Path, bytes] | None] = lambda _: None
    # The classes that a worker constructs once it has imported the reference's file, and a solution's.
    constructs: tuple[str, ...] = ()
    # A foreign problem is named by its path. It declares no parameters, and its tolerance is not ours to change.
    foreign: bool = True
    problem_at: Callable[[Path], "Op | None"] = lambda _: None
    # The problem that an impl's file says it solves.
    problem_of: Callable[[Path], Path | None] = lambda _: None
    problems_in: Callable[[Path], list[Path]] = lambda _: []
    # Raises for a path that belongs to this format but cannot be a command's target.
    check_target: Callable[[Path], None] = lambda _: None
    # Raises for a case that a foreign problem cannot have.
    check_case: Callable[["Op", Case], None] = lambda _, __: None
    # For a format whose folders are run as a set: each problem's solutions in a folder, by the name of their entry.
    solutions_in: Callable[[Path, Sequence[Path]], dict[Path, dict[str, Path]]] | None = None

    @property
    def runs_in_sets(self) -> bool:
        """Then a broken problem costs only its own rows, and a solution is always timed beside the baseline."""
        return self.solutions_in is not None


def input_of(label: str) -> str:
    """`grad` may name one tensor within an input, as in `self.weight` or `parts[0]`."""
    return re.split(r"[.\[]", label, maxsplit=1)[0]


class OpSource(Struct, frozen=True):
    """What a worker is told of an op."""

    name: str
    path: bytes
    inputs: tuple[str, ...]
    in_place: tuple[str, ...]
    grad: tuple[str, ...]
    loader: str
    foreign: bool
    runs_in_sets: bool
    modules: tuple[tuple[str, bytes], ...]
    options: tuple[str, ...]
    constructs: tuple[str, ...] = ()
    zeroed_buffers: bool = False
    autocast: str | None = None


@dataclass(frozen=True, kw_only=True)
class Op:
    format: Format
    name: str
    # The file that holds the reference.
    path: Path
    # What names it on a command line.
    target: str
    # The files that define it, whether they exist yet or not.
    files: tuple[Path, ...]
    description: str = ""
    inputs: tuple[str, ...]
    in_place: tuple[str, ...]
    constant: tuple[str, ...] = ()
    # The inputs whose floating-point tensors get gradients. None for all.
    grad: tuple[str, ...] | None = None
    # The kinds of stress input that apply to it.
    stress: tuple[str, ...] = tuple(STRESS_KINDS)
    baseline: str
    # In order, for a run without that one.
    other_baselines: tuple[str, ...] = ()
    params: dict[str, Param] = field(default_factory=dict)
    benchmark: list[Case]
    # False if `benchmark` is only the parameters' defaults.
    lists_cases: bool = True
    test: list[Case] = field(default_factory=list)
    cpu: list[Case] = field(default_factory=list)
    # Those of the benchmark cases that have a number of calls.
    calls: list[Calls] = field(default_factory=list)
    # torch's name of the dtype that it runs under autocast to.
    autocast: str | None = None
    # Its reference can be called in float64.
    float64: bool = True
    # Where else an impl's relative path is looked for.
    impl_folder: Path | None = None
    # The file behind each name that its code imports, where that is not found the usual way.
    modules: dict[str, Path] = field(default_factory=dict)
    # Switches that only its format's loader reads.
    options: tuple[str, ...] = ()
    ranking_by: RankingRule | None = None
    # Its impls are promised output buffers that hold zeros, and may add into them.
    zeroed_buffers: bool = False
    # What its hash is taken of, where that is not Python source.
    definition: bytes | None = None

    def timed_cases(self, *, on_gpu: bool) -> list[Case]:
        return self.benchmark if on_gpu else self.cpu or self.benchmark

    def case(self, given: Mapping[str, object]) -> Case:
        if self.format.foreign:
            case = loose_case([*self.benchmark, *self.test], given)
            self.format.check_case(self, case)
            return case
        return make_case(self.params, given)

    def impls(self) -> dict[str, Path]:
        return self.format.impls(self)

    def named_impls(self) -> dict[str, Path]:
        """All that `--impl NAME` finds."""
        return reference_impls() | self.impls()

    def source(self) -> OpSource:
        return OpSource(
            name=self.name,
            path=os.fsencode(self.path),
            inputs=self.inputs,
            in_place=self.in_place,
            grad=self.inputs if self.grad is None else self.grad,
            loader=self.format.loader,
            foreign=self.format.foreign,
            runs_in_sets=self.format.runs_in_sets,
            modules=tuple((name, os.fsencode(path)) for name, path in self.modules.items()),
            options=self.options,
            constructs=self.format.constructs,
            zeroed_buffers=self.zeroed_buffers,
            autocast=self.autocast,
        )
