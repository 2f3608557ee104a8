"""`kbench capture`: run a script, and write an op for each named function, or list what is worth naming."""

import contextlib
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbench.errors import UserError
from kbench.problems.entry_points import row_name
from kbench.records.capture import (
    SURVEY,
    Captured,
    CapturedCase,
    CapturedOp,
    Found,
    Function,
    ReferenceProbe,
    Request,
    Survey,
)
from kbench.system.processes import python_running
from kbench.system.project import in_root
from kbench.text import encodable
from kbench.workflows.capture.functions import locate, op_name
from kbench.workflows.capture.plan import Plan, plan_op
from kbench.workflows.capture.recorded import Recorded, read_recorded
from kbench.workflows.capture.script import checked_script, run_script, script_folder
from kbench.workflows.capture.sources import ORIGINAL, Origin
from kbench.workflows.capture.write import declare_no_float64, free_name, write_op

_PROBE_S = 600


@dataclass(frozen=True)
class CaptureConfig:
    script: Sequence[str]
    functions: Sequence[str]
    # None, or one for each function.
    references: Sequence[str]
    max_bytes: int


def survey(words: Sequence[str]) -> tuple[int, list[str], Survey | None]:
    """With the script's exit code, and the script as it was run."""
    script = checked_script(words)
    with tempfile.TemporaryDirectory(prefix="kbench-") as spool:
        code, file = run_script(script, Request([], 0), Path(spool)), Path(spool, SURVEY)
        return code, script, msgspec.json.decode(file.read_bytes(), type=Survey) if file.exists() else None


def capture(config: CaptureConfig) -> tuple[int, list[Captured]]:
    script = checked_script(config.script)
    beside = script_folder(script)
    functions = [locate("--function", each, beside).function for each in config.functions]
    references = [locate("--reference", each, beside) for each in config.references]
    if len(set(map(str, functions))) < len(functions):
        raise UserError("--function names one function twice")
    if len(references) not in (0, len(functions)):
        raise UserError("give one --reference for each --function, in the same order, or none")
    # Beside the op, since /tmp is often small. It also shows at once if nothing can be written there.
    with tempfile.TemporaryDirectory(prefix=".kbench-capture-", dir=in_root().absolute()) as spool:
        code = run_script(script, Request(functions, config.max_bytes), Path(spool))
        captured = []
        for number, (written, function) in enumerate(zip(config.functions, functions, strict=True)):
            recorded, op = read_recorded(Path(spool, str(number))), None
            if recorded.found and recorded.examples:
                origin = _origin(written, function, recorded.found, references[number] if references else None, script)
                op = _written(op_name(function), plan_op(recorded, config.max_bytes), origin, recorded)
            hidden = sorted(recorded.hidden)
            captured.append(Captured(written, bool(recorded.found), recorded.missing, recorded.skipped, hidden, op))
        _probe([each.op for each in captured if each.op], Path(spool))
    return code, captured


def capture_exit_code(code: int, captured: Sequence[Captured]) -> int:
    """The script's, unless that would hide that something was not captured."""
    if code or any(each.missing for each in captured):
        return code or 2
    return 0 if all(each.op and each.op.probe.is_usable for each in captured) else 4


def _origin(written: str, function: Function, original: Found, reference: Found | None, script: list[str]) -> Origin:
    # The user may name the function itself with --impl, in any of these ways.
    names = [ORIGINAL, str(original.function), str(function), *[row_name(written)] * bool(function.file)]
    shown = shlex.join(script[:2]) if script[0] == "-m" else Path(script[0]).name
    description = encodable(f"{function.name}, as {shown} calls it")
    return Origin(original, reference or original, description, list(dict.fromkeys(names)))


def _written(wanted_name: str, plan: Plan, origin: Origin, recorded: Recorded) -> CapturedOp:
    write_op(name := free_name(wanted_name), plan, origin, recorded.folder)
    return CapturedOp(
        name=name,
        wanted_name=wanted_name,
        folders=[str(in_root(folder, name)) for folder in ("suites", "impls")],
        inputs=plan.inputs,
        cases=[
            CapturedCase(
                case, each.calls, each.signatures, each.example.elements, each.elements, bool(each.example.grad)
            )
            for case, each in plan.cases.items()
        ],
        constant=plan.constant,
        in_place=plan.in_place,
        grad=plan.grad,
        autocast=plan.form.autocast,
        size_bytes=sum(each.size_bytes for each in set(map(plan.kept, plan.tensors()))),
        sampled=list(dict.fromkeys(each.argument for each in plan.tensors() if plan.kept(each) == each.sample)),
        dropped=list(dict.fromkeys(cause for each in plan.cases.values() for cause in each.example.dropped)),
        left_out=plan.left_out,
        has_own_reference=origin.reference is not origin.original,
        probe=ReferenceProbe(fails="its reference could not be tried"),
    )


def _probe(ops: Sequence[CapturedOp], spool: Path) -> None:
    if not ops:
        return
    command = [*python_running("kbench.worker.capture.probe"), str(spool), *(op.folders[0] for op in ops)]
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_S, check=False)
    for op in ops:
        if (answer := spool / f"{op.name}.probe").exists():
            op.probe = msgspec.json.decode(answer.read_bytes(), type=ReferenceProbe)
        if op.probe.no_float64:
            declare_no_float64(op.name)
