"""What an impl's workers print, kept in one file of bounded size."""

import contextlib
import hashlib
import os
import re
import threading
import time
from pathlib import Path

from kbench.records.schema import Job, Run
from kbench.system.outputs import make_folder
from kbench.timing.methods import variant_text

HEAD_BYTES = 1 << 20
TAIL_BYTES = 64 << 10


class Log:
    """The first megabyte is written as it comes, and the end of the rest on closing. No output, no file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._written = 0
        self._tail = b""
        self._dropped = 0

    def write(self, data: bytes) -> None:
        with self._lock:
            room = max(0, HEAD_BYTES - self._written)
            self._append(data[:room])
            self._written += len(data[:room])
            self._dropped += len(data[room:])
            self._tail = (self._tail + data[room:])[-TAIL_BYTES:]

    def close(self) -> None:
        with self._lock:
            if self._dropped > len(self._tail):
                self._append(f"\n[kbench left out {self._dropped - len(self._tail):,} bytes]\n".encode())
            self._append(self._tail)
            self._tail, self._dropped = b"", 0

    def _append(self, data: bytes) -> None:
        if data:
            # A log that cannot be written must not cost the run its results.
            with contextlib.suppress(OSError):
                make_folder(self.path.parent)
                with self.path.open("ab") as file:
                    file.write(data)


class Drain:
    """Empties one worker's output pipe into the log, so that a kernel that prints a lot never blocks for long."""

    def __init__(self, log: Log | None) -> None:
        self._reader, self.writer = os.pipe()
        self.log = log
        self.tail = b""
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        # Bounded, since a process that the impl detached can keep the pipe open.
        self._thread.join(1.0)

    def tail_with(self, text: str) -> str:
        """The tail, once this text has come through the pipe, or a second has passed."""
        deadline = time.monotonic() + 1.0
        while text.encode() not in self.tail and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.tail.decode(errors="replace")

    def _copy(self) -> None:
        while data := os.read(self._reader, 1 << 16):
            self.tail = (self.tail + data)[-TAIL_BYTES:]
            if self.log:
                self.log.write(data)
        os.close(self._reader)


def job_log(out: Path, run: Run, job: Job, suffix: str = "") -> Log:
    name = "-".join(filter(None, [job.op, job.impl, *variant_text(job.method, job.mode).split(", ")]))
    plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[:100]
    unique = "" if plain == name else "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
    return Log(out / "logs" / re.sub(r"[^\w-]", "_", run.id) / f"{plain}{unique}{suffix}.log")
