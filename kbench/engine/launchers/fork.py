"""The usual launcher: workers are forked from a server that has imported torch."""

import contextlib
import os
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping
from functools import partial

from kbench.engine.process import Launcher, Worker
from kbench.errors import UserError
from kbench.system.processes import python_running
from kbench.worker.protocol import NUMBER

_SHUTDOWN_S = 10


class ForkServer:
    def __init__(self, control: socket.socket) -> None:
        self._control, self._one_at_a_time = control, threading.Lock()

    def start(self, channel: int, log: int, watchdog: int) -> int:
        return self._ask(0, [channel, log, watchdog])

    def end(self, pid: int) -> int:
        """Kill the worker and all that it started, and give its exit code."""
        return self._ask(pid, [])

    def _ask(self, number: int, descriptors: list[int]) -> int:
        with self._one_at_a_time, contextlib.suppress(OSError):
            socket.send_fds(self._control, [NUMBER.pack(number)], descriptors)
            if reply := self._control.recv(NUMBER.size):
                return int(NUMBER.unpack(reply)[0])
        raise UserError("the process that starts kbench's workers was killed. What was measured is saved.")


@contextlib.contextmanager
def open_launcher(variables: Mapping[str, str] = {}) -> Iterator[Launcher]:
    """The user's own environment variables come before `variables`."""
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
                env={**variables, **os.environ},
                # Ctrl-C then reaches the parent alone, which saves the run and ends the workers.
                start_new_session=True,
            )
        try:
            if not ours.recv(NUMBER.size):
                output.seek(0)
                last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise UserError(f"cannot import torch: {last or 'the import crashed'}. See `kbench doctor`.")
            yield partial(Worker, ForkServer(ours))
        finally:
            process.terminate()
            try:
                process.wait(_SHUTDOWN_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
