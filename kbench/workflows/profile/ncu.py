"""Run Nsight Compute on the kernels of one call."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from kbench.devices.nvidia.tools import NCU_SOURCE, find_tool
from kbench.engine.launchers.tool import ToolProcesses
from kbench.engine.logs import Log
from kbench.engine.process import Worker
from kbench.records.failure import Rejected
from kbench.records.profile import Counters
from kbench.records.schema import Case
from kbench.system.outputs import make_folder
from kbench.text import first_line
from kbench.worker.protocol import CallUnderNcu, Done, Load, Loaded
from kbench.workflows.profile.counters import parse_counters

# Each kernel is run about forty times.
MAX_KERNELS = 32
_SAVING_S = 120

_REMEDIES = {
    "ERR_NVGPUCTRPERM": (
        "the driver lets only administrators read the GPU's counters. Run as root (in a container, with "
        "--cap-add=SYS_ADMIN), or have the nvidia module loaded with NVreg_RestrictProfilingToAdminUsers=0."
    ),
    "driver resource was unavailable": (
        "another program holds the GPU's counters. If it is DCGM, `dcgmi profile --pause` frees them."
    ),
    "LibraryNotLoaded": "ncu cannot load its profiling library. Install the version that goes with this driver.",
}


class NoCounters(Exception):
    """Why there are none, and the remedy."""


def read_counters(load: Load, case: Case, log: Log, timeout_s: float, report: Path) -> list[Counters]:
    program = find_tool("ncu")
    if program is None:
        raise NoCounters(f"ncu was not found. {NCU_SOURCE}")
    # ncu gives a % in a file's name a meaning of its own, so it writes here and not where the user said.
    with tempfile.TemporaryDirectory(prefix="kbench-") as name:
        made, said = Path(name) / "call.ncu-rep", Path(name) / "log"
        options = ["--clock-control", "none", "--cache-control", "all" if load.method.cache == "cold" else "none"]
        options += ["--profile-from-start", "off", "--set", "full", "--launch-count", str(MAX_KERNELS + 1)]
        tool = ToolProcesses([program, *options, "--export", str(made), "--log-file", str(said)], {"LC_ALL": "C"})
        failure = _call_once(tool, load, case, log, timeout_s)
        printed = said.read_text(errors="replace") if said.exists() else ""
        if failure or not made.exists():
            raise NoCounters(complaint(printed) or failure or "ncu saw no kernel in the call")
        table = _read(program, made, "--csv", "--page", "raw", "--print-units", "base")
        # The first kernel is the worker's own. ncu before 2024.3 cannot leave it out of the report.
        counters, trimmed = parse_counters(table.stdout)[1:], made.with_name("trimmed.ncu-rep")
        if not counters:
            raise NoCounters(complaint(table.stdout + table.stderr) or "ncu saw no kernel in the call")
        _read(program, made, "--launch-skip", "1", "--export", str(trimmed))
        make_folder(report.parent)
        shutil.move(trimmed if trimmed.exists() else made, report)
    return counters


def _read(program: str, report: Path, *options: str) -> subprocess.CompletedProcess[str]:
    command = ["env", "LC_ALL=C", program, "--import", str(report), *options]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def complaint(printed: str) -> str | None:
    known = (remedy for sign, remedy in _REMEDIES.items() if sign in printed)
    errors = (line.removeprefix("==ERROR==").strip() for line in printed.splitlines() if line.startswith("==ERROR=="))
    return next(known, None) or next((f"ncu says: {line}" for line in errors), None)


def _call_once(tool: ToolProcesses, load: Load, case: Case, log: Log, timeout_s: float) -> str | None:
    """Gives the cause if the call failed."""
    worker = Worker(tool, log, timeout_s)
    try:
        worker.ask(load, Loaded)
        worker.ask(CallUnderNcu(case), Done)
        # The report is written once the worker has ended by itself.
        worker.hang_up()
        tool.wait_for_all(_SAVING_S)
    except Rejected as rejection:
        return f"under ncu: {rejection.failure.status}: {first_line(rejection.failure.message)}"
    finally:
        worker.end()
    return None
