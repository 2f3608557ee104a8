"""Turn an exception into a status and a message that helps the impl's author."""

import os
import re
import traceback
from pathlib import Path

import torch

from kbench.text import encodable
from kbench.worker.protocol import Failed

_HARNESS = (str(Path(__file__).parent), "<frozen importlib")
_MAX_LINES = 12
_MAX_LINE = 400

_OUT_OF_MEMORY = re.compile(
    r"CUDA(?: error)?:? out of memory|can't allocate memory|Cannot allocate memory|bad_alloc|_ALLOC_FAILED"
    r"|ERROR_OUT_OF_MEMORY|Storage size calculation overflowed|integer multiplication overflow"
)
# After one of these the CUDA context is lost, and every later call raises it again.
_DEVICE_FAULT = re.compile(
    r"illegal memory access|illegal instruction|misaligned address|device-side assert|unspecified launch failure"
    r"|hardware stack error|invalid program counter|CUDA_ERROR_(?:ILLEGAL_|MISALIGNED_ADDRESS|LAUNCH_FAILED|ASSERT)"
)
_NO_GPU = re.compile(
    r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs are available|0 active drivers"
    r"|driver on your system is too old|no CUDA-capable device|instantiate dummy base class|requires CUDA"
    r"|without ATen_cuda library"
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def is_device_fault(error: BaseException) -> bool:
    return bool(_DEVICE_FAULT.search(str(error)))


def is_the_machines(error: BaseException) -> bool:
    """Not the fault of the code that happened to meet it."""
    return is_out_of_memory(error) or is_device_fault(error) or _lacks_gpu(error)


def _lacks_gpu(error: BaseException) -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") == "" and bool(_NO_GPU.search(str(error)))


def classify(error: BaseException) -> Failed:
    text = "".join(traceback.format_exception(error))
    if _lacks_gpu(error):
        return Failed("skipped", "needs a GPU")
    os.write(2, encodable(text).encode())
    if isinstance(error, SystemExit):
        return Failed("error", _message(f"exited with code {error.code!r}", error))
    first = f"{type(error).__name__}: {_first_line(error)}".rstrip(": ")
    if is_out_of_memory(error):
        return Failed("oom", _message(". ".join(first.split(". ")[:3]), error))
    if is_device_fault(error):
        return Failed("crash", _message(first, error))
    return Failed("error", _message(first, error, _rest(error)))


def _first_line(error: BaseException) -> str:
    return (error.msg if isinstance(error, SyntaxError) else str(error)).strip().partition("\n")[0]


def _rest(error: BaseException) -> list[str]:
    if isinstance(error, SyntaxError):
        return "".join(traceback.format_exception_only(error)).splitlines()[:-1]
    lines = str(error).strip().splitlines()[1:]
    # Triton wraps the real error in one that shows the kernel's source.
    if error.__cause__:
        lines += f"{type(error.__cause__).__name__}: {error.__cause__}".splitlines()[-2:]
    # A subprocess's message is in its captured output, and a build log ends in noise after its first error.
    captured = getattr(error, "stderr", None) or getattr(error, "stdout", None)
    if isinstance(captured, bytes | str):
        lines += (captured.decode(errors="replace") if isinstance(captured, bytes) else captured).splitlines()
    first_error = next((index for index, line in enumerate(lines) if re.search(r"\berror\b ?[:#]", line)), None)
    return lines[-_MAX_LINES:] if first_error is None else lines[first_error : first_error + _MAX_LINES]


def _message(headline: str, error: BaseException, rest: list[str] | None = None) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_HARNESS)]
    # The last frames are often deep in a library, so the author's own last frames are shown in preference.
    own = [frame for frame in frames if "-packages/" not in frame.filename and "/lib/python" not in frame.filename]
    lines = [headline, *(rest or [])]
    for frame in (own or frames)[-3:]:
        lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
        lines += [f"    {frame.line}"] if frame.line else []
    text = "\n".join(line if len(line) <= _MAX_LINE else line[:_MAX_LINE] + "..." for line in lines if line.strip())
    return encodable(text.replace(f'File "{os.environ.get("PWD", "").rstrip("/")}/', 'File "'))
