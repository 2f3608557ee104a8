"""Write a captured op's folders, under a name that is free."""

import contextlib
import itertools
import os
import re
import shutil
from pathlib import Path

from kbench.problems.later_ops import is_later_op
from kbench.problems.native.find import op_files
from kbench.records.capture import Values
from kbench.records.labels import RUN_NAMES
from kbench.selection.suites import suite_files
from kbench.system.project import in_root
from kbench.workflows.capture.plan import Plan
from kbench.workflows.capture.sources import (
    ORIGINAL,
    Origin,
    cases_source,
    op_source,
    original_source,
    signatures_source,
)


def free_name(wanted: str) -> str:
    """An op named like one of GPU MODE's would get its impls. A language model's op gives way."""
    taken = {*RUN_NAMES, *suite_files(), *(name for name in op_files() if not is_later_op(name))}
    names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
    return next(
        name
        for name in names
        if name not in taken and not any(os.path.lexists(in_root(folder, name)) for folder in ("suites", "impls"))
    )


def write_op(name: str, plan: Plan, origin: Origin, spool: Path) -> None:
    suite, impls, files = in_root("suites", name), in_root("impls", name), _file_names(plan)
    texts = {
        suite / "op.py": op_source(plan, origin.reference, suite),
        suite / "cases.toml": cases_source(plan, origin),
        suite / "_signatures.py": signatures_source(plan, lambda tensor: files[plan.kept(tensor)]),
        suite / "_inputs.py": Path(__file__).with_name("inputs_template.py").read_text(encoding="utf-8"),
        impls / f"{ORIGINAL}.py": original_source(plan, origin.original, impls),
    }
    # Half an op would break `kbench list` and `nightly` for all the others.
    with contextlib.ExitStack() as undo:
        for folder in (suite, impls):
            folder.mkdir(parents=True)
            undo.callback(shutil.rmtree, folder)
        (suite / "inputs").mkdir()
        for values, file in files.items():
            shutil.copyfile(spool / values.file, suite / "inputs" / f"{file}.safetensors")
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
        undo.pop_all()


def declare_no_float64(name: str) -> None:
    file = in_root("suites", name, "cases.toml")
    first, rest = file.read_text(encoding="utf-8").split("\n\n", 1)
    line = "float64 = false  # Remove this once the reference is plain torch."
    file.write_text(f"{first}\n{line}\n\n{rest}", encoding="utf-8")


def _file_names(plan: Plan) -> dict[Values, str]:
    """Cases share the file of a weight that they both have."""
    names: dict[Values, str] = {}
    for tensor in plan.tensors():
        names.setdefault(plan.kept(tensor), f"{len(names)}-{re.sub(r'[^A-Za-z0-9_]', '_', tensor.argument)}")
    return names
