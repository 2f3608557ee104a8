"""The script's process: run the script as Python would, with its calls recorded."""

import os
import runpy
import signal
import sys
import types
from pathlib import Path

import msgspec

from kbench.records.capture import REQUEST, Request
from kbench.system.processes import signal_when_parent_dies
from kbench.system.project import use_pythonpath
from kbench.worker.capture.attach import attach_when_defined
from kbench.worker.capture.imports import after_import


def main() -> None:
    """torch is left for the script to import, which may first set variables that torch reads."""
    signal_when_parent_dies(signal.SIGTERM, os.getppid())
    spool = Path(sys.argv[1])
    request = msgspec.json.decode((spool / REQUEST).read_bytes(), type=Request)
    # Not from the request, since an argument need not be valid UTF-8.
    words = sys.argv[2:]
    as_module = words[0] == "-m"
    sys.argv = words[as_module:]
    use_pythonpath()
    sys.path.insert(0, str(Path.cwd() if as_module else Path(words[0]).resolve().parent))
    if request.functions:
        attach_when_defined(request, spool)
    else:
        # Or the profiler logs its start and its end.
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")
        after_import(["torch"], lambda: _start_survey(spool))
    try:
        _run(sys.argv[0], as_module=as_module)
    except (Exception, KeyboardInterrupt) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1 if isinstance(error, Exception) else 128 + signal.SIGINT)


def _run(script: str, *, as_module: bool) -> None:
    """runpy's public functions would put `__main__` back before the script's threads and exit handlers have run."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    if as_module:
        # This is what `python -m` calls.
        vars(runpy)["_run_module_as_main"](script)
    else:
        module.__file__ = str(path := Path(script).absolute())
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))


def _start_survey(spool: Path) -> None:
    from kbench.worker.capture.survey import start_survey

    start_survey(spool)
