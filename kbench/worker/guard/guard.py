"""Two sets of global state in one process: the impl's during its calls, and the harness's in between.

An impl may change torch's defaults, push modes or replace functions. It keeps all that for its own calls, and the
generator, the reference and the comparison see none of it.
"""

import contextlib
import types
from collections.abc import Iterator, Sequence

from kbench.devices.nvidia.runtime import raise_last_error
from kbench.records.failure import Rejected
from kbench.worker.guard.operators import operator_overrides
from kbench.worker.guard.patches import Patches
from kbench.worker.guard.settings import ImplSettings

# Looking everywhere for patches takes milliseconds. After the import, the build and the first calls, only the likely
# places are looked at, until `finds_new_patches` is asked.
_THOROUGH_TURNS = 5


class SettingsGuard:
    """For a callable in its author's own process, where a changed global is no patch and has to stay."""

    def __init__(self) -> None:
        self._settings = ImplSettings()

    @contextlib.contextmanager
    def impl_state(self) -> Iterator[None]:
        with self._settings.in_force():
            yield
        raise_last_error()

    def finds_new_patches(self) -> bool:
        return False


class Guard:
    def __init__(self, problem: Sequence[types.ModuleType]) -> None:
        self._overrides = operator_overrides()
        self._patches = Patches(problem)
        self._settings = ImplSettings()
        self._turns = 0

    @contextlib.contextmanager
    def impl_state(self, *, everywhere: bool = False) -> Iterator[None]:
        self._turns += 1
        self._patches.apply()
        with self._settings.in_force():
            self._overrides.in_force = True
            try:
                yield
            finally:
                tampered = self._patches.undo(everywhere=everywhere or self._turns <= _THOROUGH_TURNS)
                self._overrides.in_force = False
        if tampered:
            raise Rejected("invalid", f"replaces {', '.join(tampered)}, which the timing or the check depends on")
        raise_last_error()

    def finds_new_patches(self) -> bool:
        """From then on they are undone too."""
        known = len(self._patches)
        with self.impl_state(everywhere=True):
            pass
        return len(self._patches) > known
