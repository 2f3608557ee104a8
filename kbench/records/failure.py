"""How a worker says that an impl did not pass."""

from msgspec import Struct

from kbench.records.schema import Accuracy, Status
from kbench.text import encodable


class Failure(Struct, tag=True):
    status: Status
    message: str
    accuracy: Accuracy | None = None
    # Memory ran out in kbench's own work, and not in the impl's call.
    too_large: bool = False
    # It is skipped, but may have left the process in any state, as a failed capture of a CUDA graph does.
    spoils_worker: bool = False


class Rejected(Exception):
    """An impl did not pass a case."""

    def __init__(self, status: Status, message: str, accuracy: Accuracy | None = None, **flags: bool) -> None:
        super().__init__(message)
        self.failure = Failure(status, encodable(message), accuracy, **flags)
