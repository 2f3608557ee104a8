"""Read what the script's process recorded of one function."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kbench.records.capture import (
    COUNTERS,
    COUNTS,
    EVENTS,
    Constant,
    Event,
    Example,
    Found,
    Hidden,
    Missing,
    Skipped,
)


@dataclass(frozen=True)
class Counted:
    """An example, and the calls that it stands for."""

    example: Example
    calls: int
    signatures: int
    elements: int


@dataclass
class Recorded:
    folder: Path
    found: Found | None = None
    missing: str | None = None
    examples: list[Counted] = field(default_factory=list)
    # How many calls were left out for each cause.
    skipped: dict[str, int] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)
    constant: dict[str, bool] = field(default_factory=dict)


def read_recorded(folder: Path) -> Recorded:
    recorded = Recorded(folder)
    if not (folder / EVENTS).exists():
        return recorded
    counts, decoder = memoryview((folder / COUNTS).read_bytes()).cast("q"), msgspec.json.Decoder(Event)
    # A later example takes the place of an earlier one.
    by_slot: dict[int, Counted] = {}
    # What follows the last line's end was cut short by a crash.
    for line in (folder / EVENTS).read_bytes().split(b"\n")[:-1]:
        match event := decoder.decode(line):
            case Example(slot=slot) if counts[COUNTERS * slot]:
                by_slot[slot] = Counted(event, *counts[COUNTERS * slot : COUNTERS * (slot + 1)])
            case Skipped(slot, cause) if counts[COUNTERS * slot]:
                recorded.skipped[cause] = counts[COUNTERS * slot]
            case Found():
                recorded.found = event
            case Missing(message):
                recorded.missing = message
            case Hidden(by):
                recorded.hidden.add(by)
            case Constant(argument, holds):
                recorded.constant[argument] = holds
    recorded.examples = list(by_slot.values())
    return recorded
