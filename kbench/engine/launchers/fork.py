"""The runner's handle on the fork server."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import kbench
from kbench.errors import UserError
from kbench.worker.fork_server import NUMBER

_SHUTDOWN_S = 10


def python_running(module: str) -> list[str]:
    """A command that runs this very copy of kbench, with nothing from the current folder on its path."""
    root = str(Path(kbench.__file__).resolve().parent.parent)
    start = f"import sys; sys.path.insert(0, {root!a}); import kbench; del sys.path[0]; import {module} as m; m.main()"
    return [sys.executable, "-P", "-c", start]


class ForkServer:
    def __init__(self, control: socket.socket) -> None:
        self._control = control

    def fork(self, channel: int, log: int, pulse: int) -> int:
        return self._ask(0, [channel, log, pulse])

    def end(self, pid: int) -> int:
        """Kill the worker and all that it started, and give its exit code."""
        return self._ask(pid, [])

    def _ask(self, number: int, descriptors: list[int]) -> int:
        with contextlib.suppress(OSError):
            socket.send_fds(self._control, [NUMBER.pack(number)], descriptors)
            if reply := self._control.recv(NUMBER.size):
                return int(NUMBER.unpack(reply)[0])
        raise UserError("the process that starts kbench's workers was killed. What was measured is saved.")


@contextlib.contextmanager
def fork_server() -> Iterator[ForkServer]:
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryFile() as output:
        with theirs:
            # Linux ends the server when the thread that started it ends, so this thread must stay until it is done.
            process = subprocess.Popen(
                [*python_running("kbench.worker.fork_server"), str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # Ctrl-C then reaches the runner alone, which saves the run and ends the workers.
                start_new_session=True,
            )
        try:
            if not ours.recv(NUMBER.size):
                output.seek(0)
                last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise UserError(f"cannot import torch: {last or 'the import crashed'}. See `kbench doctor`.")
            yield ForkServer(ours)
        finally:
            process.terminate()
            try:
                process.wait(_SHUTDOWN_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
