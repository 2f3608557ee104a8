"""Shards as processes on this host, one for each device."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kbench.workflows.shard.process import ShardCommand

_STOP_S = 15


class LocalShards:
    poll_s = 0.3

    def __init__(self, devices: Sequence[str]) -> None:
        self._devices = devices
        self._logs: list[Path] = []
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self, files: Sequence[Path], command_for: ShardCommand) -> list[str]:
        for file, device in zip(files, self._devices, strict=False):
            self._logs.append(file.with_suffix(".log"))
            with self._logs[-1].open("wb") as log:
                command = command_for(file, device, os.getpid())
                self._processes.append(
                    subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
                )
        return list(self._devices[: len(files)])

    def running(self) -> bool:
        return any(process.poll() is None for process in self._processes)

    def stop(self) -> None:
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            try:
                process.wait(_STOP_S)
            except subprocess.TimeoutExpired:
                process.kill()

    def log(self, index: int) -> Path:
        return self._logs[index]
