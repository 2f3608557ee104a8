"""torch's TF32 switches. There are an older and a newer set, and reading the older raises where they disagree."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

_BACKENDS: Any = torch.backends
_NEWER = (
    _BACKENDS,
    _BACKENDS.cudnn,
    _BACKENDS.cudnn.conv,
    _BACKENDS.cudnn.rnn,
    _BACKENDS.cuda.matmul,
    _BACKENDS.mkldnn.matmul,
)

Precision = tuple[str | None, bool | None, tuple[str, ...]]

# torch 2.9 warns once about the older of its two sets of flags. That would land in every impl's log.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    with contextlib.suppress(RuntimeError):
        torch.get_float32_matmul_precision()


def read_precision() -> Precision:
    newer = tuple(owner.fp32_precision for owner in _NEWER)
    return _if_readable(torch.get_float32_matmul_precision), _if_readable(torch._C._get_cudnn_allow_tf32), newer


def write_precision(state: Precision) -> None:
    matmul, cudnn, newer = state
    if matmul is not None:
        torch.set_float32_matmul_precision(matmul)
    if cudnn is not None:
        torch._C._set_cudnn_allow_tf32(cudnn)
    for owner, value in zip(_NEWER, newer, strict=True):
        if owner.fp32_precision != value:
            owner.fp32_precision = value


def turn_tf32_off() -> None:
    """cuDNN uses TF32 unless it is told not to."""
    write_precision(("highest", False, ("none",) * len(_NEWER)))


@contextlib.contextmanager
def true_fp32() -> Iterator[None]:
    before = read_precision()
    turn_tf32_off()
    try:
        yield
    finally:
        write_precision(before)


def _if_readable(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except RuntimeError:
        return None
