"""Run the user's script in a process that records it."""

import re
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kbench.errors import Stopped, UserError
from kbench.problems.modules import find_module
from kbench.records.capture import REQUEST, Request
from kbench.system.paths import is_file, is_folder
from kbench.system.processes import python_running


def checked_script(words: Sequence[str]) -> list[str]:
    """What would follow `python`."""
    if words and re.fullmatch(r"python[\d.]*", Path(words[0]).name):
        words = words[1:]
    if not words or list(words) == ["-m"]:
        raise UserError("name the script after --, as in: kbench capture --function mylib.ops:rms_norm -- train.py")
    if words[0] == "-m":
        try:
            find_module(words[1])
        except UserError as error:
            # A package without __init__.py is no module, but can be run.
            if not is_folder(Path(*words[1].split("."))):
                raise UserError(f"-m {words[1]}: {error}") from None
    elif not is_file(Path(words[0])):
        raise UserError(
            f"{words[0]}: no such file. Give a Python script or -m MODULE, and no launcher or flag of Python's."
        )
    return list(words)


def script_folder(script: Sequence[str]) -> Path:
    return Path.cwd() if script[0] == "-m" else Path(script[0]).resolve().parent


def run_script(script: Sequence[str], request: Request, spool: Path) -> int:
    """Gives its exit code as a shell would. A signal ends the script, and what it recorded is then kept."""
    (spool / REQUEST).write_bytes(msgspec.json.encode(request))
    process = subprocess.Popen([*python_running("kbench.worker.capture.main"), spool, *script])
    while True:
        try:
            code = process.wait()
        except Stopped as stop:
            # A terminal has sent Ctrl-C to the script too, and a second one would cut its cleaning up short.
            try:
                process.wait(2 * (stop.number == signal.SIGINT))
            except subprocess.TimeoutExpired:
                process.send_signal(stop.number)
        else:
            return code if code >= 0 else 128 - code
