"""Workers that run under one of NVIDIA's tools."""

import contextlib
import os
import signal
import subprocess

from kbench.system.processes import python_running


class ToolProcesses:
    """Starts each worker as a new interpreter, since the tool has to load before CUDA does."""

    def __init__(self, tool: list[str], variables: dict[str, str]) -> None:
        self._tool, self._variables = tool, variables
        self._running: dict[int, subprocess.Popen[bytes]] = {}

    def start(self, channel: int, log: int, watchdog: int) -> int:
        process = subprocess.Popen(
            [*self._tool, *python_running("kbench.worker.serve"), str(channel), str(watchdog), str(os.getpid())],
            pass_fds=[channel, watchdog],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            env={**os.environ, **self._variables},
        )
        self._running[process.pid] = process
        return process.pid

    def end(self, pid: int) -> int:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        return self._running.pop(pid).wait()

    def end_all(self) -> None:
        for pid in list(self._running):
            self.end(pid)

    def wait_for_all(self, timeout_s: float) -> None:
        for process in self._running.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout_s)
