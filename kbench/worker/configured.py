"""The configuration with which a worker calls its impl."""

from collections.abc import Callable, Sequence
from typing import Any

from kbench.problems.configs import Saved, chosen, listed_configs, storable
from kbench.records.schema import Case


class Configured:
    def __init__(self, saved: Sequence[Saved] = ()) -> None:
        # The number of the one that `kbench tune` is trying, which goes before any saved choice.
        self.pinned: int | None = None
        self._saved = saved
        self._listed: list[dict[str, Any]] = []
        self._current: dict[str, Any] = {}

    def bound(self, kernel: Callable[..., Any], listed: object, like: object) -> Callable[[Any], Any]:
        """`like` has the signature that says whether `listed` is meant for it."""
        self._listed = listed_configs(listed, like) if callable(like) else []
        return (lambda data: kernel(data, **self._current)) if self._listed else kernel

    def storable(self) -> list[dict[str, Any]]:
        return list(map(storable, self._listed))

    def choose(self, case: Case) -> None:
        if self._listed:
            number = chosen(self.storable(), self._saved, case).number if self.pinned is None else self.pinned
            self._current = self._listed[number]
