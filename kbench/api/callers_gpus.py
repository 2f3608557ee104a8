"""The calling program may use the GPU itself, between its calls of kbench."""

import contextlib
import sys


def callers_gpus() -> tuple[str, ...]:
    """The UUIDs of the GPUs that this process has open, once its queued work on them is done."""
    uuids = []
    # Another thread may be half-way through importing torch.
    if getattr(sys.modules.get("torch.cuda"), "is_initialized", lambda: False)():
        torch = sys.modules["torch"]
        for index in filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())):
            uuids.append(str(torch.cuda.get_device_properties(index).uuid))
            with contextlib.suppress(RuntimeError):  # A fault in the caller's context does not reach the workers.
                torch.cuda.synchronize(index)
    return tuple(uuids)
