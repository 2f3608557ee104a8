"""The roofline: what a GPU reaches at best. It is part of the result file, so add fields and change none."""

from collections.abc import Sequence

from msgspec import Struct


class Roofline(Struct, frozen=True):
    """Times by the method of the run that holds them. A copy's size counts the bytes read and those written."""

    measured: str
    multiprocessors: int
    launch_us: float
    sizes_bytes: list[int]
    read_us: list[float]
    write_us: list[float]
    copy_us: list[float]
    # Of a large matrix product, by fp32, tf32, fp16, bf16 and fp8. A type that the GPU lacks is absent.
    tflops: dict[str, float]

    def __post_init__(self) -> None:
        curves: tuple[Sequence[float], ...] = (self.sizes_bytes, self.read_us, self.write_us, self.copy_us)
        if len(set(map(len, curves))) > 1 or len(self.sizes_bytes) < 2 or min(map(min, curves)) <= 0:
            raise ValueError("the roofline needs a time above 0 for each of two or more sizes")


class RooflineShare(Struct, frozen=True):
    """The roof that a result is nearest to."""

    # launch, read, write, copy, or one of the types of `Roofline.tflops`.
    name: str
    time_us: float
    share_pct: float
    # The call ends before the op's declared arithmetic could, so that is no roof for it.
    less_arithmetic: bool = False
