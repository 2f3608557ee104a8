"""What `kbench doctor` finds. This is also its JSON, so add fields and change none."""

from msgspec import Struct

from kbench.records.roofline import Roofline


class CheckupItem(Struct):
    name: str
    present: bool
    detail: str
    remedy: str | None = None


class Checkup(Struct):
    items: list[CheckupItem]
    limits: Roofline | None

    @property
    def can_run(self) -> bool:
        """Without torch nothing can run. All else that is missing only narrows what can."""
        return any(item.name == "torch" and item.present for item in self.items)
