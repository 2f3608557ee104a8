"""Figures as short text. ASCII only, so that any terminal and log shows them."""


def figure(value: float) -> str:
    """Three significant digits, and never an exponent for a large number."""
    for limit, decimals in ((99.95, 0), (9.995, 1), (0.9995, 2), (0.09995, 3)):
        if abs(value) >= limit:
            return f"{value:.{decimals}f}"
    return f"{value:.2g}"


def time_text(time_us: float | None) -> str:
    if time_us is None:
        return "-"
    for scale, unit in ((1e6, "s"), (1e3, "ms")):
        if time_us >= scale * 0.9995:
            return f"{figure(time_us / scale)} {unit}"
    return f"{figure(time_us)} us"


def size_text(size: int | None) -> str:
    if size is None:
        return "-"
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 1000 << (shift - 10):
            return f"{figure(size / (1 << shift))} {unit}"
    return f"{size} B"


def energy_text(joules: float) -> str:
    scale, unit = next((each for each in ((1, "J"), (1e-3, "mJ")) if abs(joules) >= each[0] * 0.9995), (1e-6, "uJ"))
    return f"{figure(joules / scale)} {unit}"


def shape_text(shape: tuple[int, ...] | None) -> str:
    """A grid or a block, without the ones at its end."""
    return "x".join(map(str, shape)).removesuffix("x1").removesuffix("x1") if shape else "-"


def percent_text(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.0f}%" if percent >= 0.95 or not percent else f"{percent:.1f}%"


def error_text(error: float | None) -> str:
    if error is None:
        return "-"
    mantissa, _, exponent = f"{error:.1e}".partition("e")
    return f"{mantissa}e{int(exponent)}" if error else "0"
