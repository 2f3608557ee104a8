"""One function's record on disk. It is whole after every call, so that a crash of the script loses nothing."""

import mmap
from pathlib import Path

import msgspec

from kbench.records.capture import COUNTERS, COUNTS, EVENTS, SLOTS, Event


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder, self.slots = folder, 0
        folder.mkdir()
        (folder / COUNTS).write_bytes(bytes(8 * COUNTERS * SLOTS))
        with (folder / COUNTS).open("r+b") as file:
            self._counts = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    def write(self, event: Event) -> None:
        with (self.folder / EVENTS).open("ab") as file:
            file.write(msgspec.json.encode(event) + b"\n")

    def new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def count(self, slot: int, elements: int = 0, *, new_signature: bool = False) -> None:
        first = COUNTERS * slot
        self._counts[first] += 1
        self._counts[first + 1] += new_signature
        self._counts[first + 2] += elements
