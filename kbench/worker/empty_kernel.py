"""A Triton kernel that does nothing. A process's first launch loads Triton's driver and much of its compiler."""

import triton


@triton.jit
def empty_kernel() -> None:
    pass
