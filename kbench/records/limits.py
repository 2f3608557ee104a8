"""What a card reaches at best. These are part of the result file, so add fields and change none."""

from msgspec import Struct


class Limits(Struct, frozen=True):
    """Times by the method of the run that holds them. A copy's size counts the bytes read and those written."""

    measured: str
    multiprocessors: int
    launch_us: float
    sizes_bytes: list[int]
    read_us: list[float]
    write_us: list[float]
    copy_us: list[float]
    # Of a large matrix product, by fp32, tf32, fp16 and bf16. A type that the card lacks is absent.
    tflops: dict[str, float]


class Bound(Struct, frozen=True):
    """The limit that a result is nearest to."""

    # launch, read, write, copy, or one of the types of `Limits.tflops`.
    name: str
    time_us: float
    share_pct: float
    # The call ends before the op's declared arithmetic could, so that is no limit for it.
    less_arithmetic: bool = False
