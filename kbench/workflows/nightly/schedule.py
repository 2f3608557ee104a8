"""`kbench schedule`: the command that repeats `kbench nightly` in this folder with this Python."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from kbench.errors import UserError
from kbench.report.nightly.schedules import Schedule
from kbench.system.git import git
from kbench.system.paths import PACKAGE, shown
from kbench.text import encodable, printable

# What decides which tools, libraries and caches a nightly run finds.
_KEPT = ("PYTHONPATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_VISIBLE_DEVICES", "KBENCH_CACHE_DIR", "KBENCH_LOCK_DIR")


def nightly_schedule(scheduler: str, words: Sequence[str], at: str) -> Schedule:
    """`words` are the arguments of `kbench nightly`."""
    clock = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", at.strip())
    if clock is None:
        raise UserError(f"--at {at}: give a time of day, such as 02:30")
    python = [sys.executable, "-P"] if sys.version_info >= (3, 11) else [sys.executable]
    command = ["/usr/bin/env", *_environment(scheduler), *python, "-m", "kbench", "nightly", *words]
    for text in (str(Path.cwd()), *command):
        if printable(text) != text:
            raise UserError(f"'{encodable(text)}' has a control character or is not UTF-8, so it cannot be scheduled")
    return Schedule(str(Path.cwd()), git("rev-parse", "--show-prefix") or "", command, int(clock[1]), int(clock[2]))


def _environment(scheduler: str) -> list[str]:
    folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
    path = dict.fromkeys(folder for folder in folders if Path(folder).is_absolute() and Path(folder).is_dir())
    kept = {"PATH": os.pathsep.join(path), **{name: os.environ[name] for name in _KEPT if name in os.environ}}
    if scheduler == "slurm":
        kept.pop("CUDA_VISIBLE_DEVICES", None)
    # `python -m kbench` in a checkout finds it through the current folder, which -P takes off the path.
    if PACKAGE.parent == Path.cwd():
        kept["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path.cwd()), kept.get("PYTHONPATH")]))
    if scheduler == "github" and "PYTHONPATH" in kept:
        # The job must import the commit that it checked out, and not this folder.
        entries = kept["PYTHONPATH"].split(os.pathsep)
        kept["PYTHONPATH"] = os.pathsep.join(shown(Path(entry)) for entry in entries)
    return [f"{name}={value}" for name, value in kept.items()]
