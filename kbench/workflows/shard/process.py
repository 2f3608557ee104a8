"""One shard's process: it fills in the run file that it is given, on one card."""

import os
import signal
import sys
from pathlib import Path

from kbench.engine.context import Notices, carry_out, open_site
from kbench.engine.launchers.fork import python_running
from kbench.errors import UserError
from kbench.records import store
from kbench.system import processes
from kbench.workflows.resume import order_of, tasks_of


def shard_command(path: Path, device: str, out: Path, *, tied: bool) -> list[str]:
    """A tied shard ends with the process that starts it."""
    return [*python_running(__name__), str(path), device, str(out), str(os.getpid() if tied else 0)]


def main() -> None:
    path, device, out, parent = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), int(sys.argv[4])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it was stopped"))
    if parent:
        processes.signal_when_parent_dies(signal.SIGTERM, parent)
    notices = Notices(lambda text: print(text, file=sys.stderr, flush=True))
    try:
        run = store.load(path)
        tasks = tasks_of(run)
        with open_site(order_of(run, device, out), (task.op for task in tasks), notices) as site:
            run.environment, run.limits = site.environment, site.limits
            carry_out(run, path, site, tasks, notices)
    except UserError as error:
        sys.exit(str(error))
