"""The modules that GPU MODE submissions import: `task`, `utils` and `reference`."""

import contextlib
import importlib.util
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kbench.problems.interface import Data, ImplFunction
from kbench.problems.sources import sources
from kbench.records.schema import Case

_PassedAndMessage = tuple[bool, str]


def install(ref_kernel: ImplFunction, generate: Callable[[Case, torch.Generator], Data], impl: Path) -> None:
    def generate_input(seed: int = 0, **case: int) -> Data:
        rng = torch.Generator("cuda" if torch.cuda.is_available() else "cpu")
        return generate(dict(case), rng.manual_seed(seed))

    modules: dict[str, dict[str, Any]] = {
        "task": {"input_t": tuple[Tensor, ...], "output_t": Tensor, "TestSpec": dict},
        "utils": {
            "DeterministicContext": _deterministic,
            "make_match_reference": _make_match_reference,
            "match_reference": _match_reference,
            "verbose_allclose": _differences,
            "verbose_allequal": lambda received, expected, max_print=5: _differences(received, expected, 0, 0),
        },
        "reference": {
            "ref_kernel": ref_kernel,
            "generate_input": generate_input,
            "check_implementation": _make_match_reference(ref_kernel),
        },
    }
    for name, contents in modules.items():
        if not _means_own(name, contents, impl):
            sys.modules[name] = types.ModuleType(name)
            vars(sys.modules[name]).update(contents)


def _means_own(name: str, provided: Iterable[str], impl: Path) -> bool:
    """Whether the author has a module of this name, and it is not GPU MODE's that the impl asks for."""
    if (impl.parent / f"{name}.py").is_file():
        return True
    spec = PathFinder.find_spec(name, [str(impl.parent)])
    with contextlib.suppress(ValueError):
        spec = spec if spec and spec.origin else importlib.util.find_spec(name) or spec
    if spec is None:
        return False
    text, own = (
        b"".join(sources(impl).values()),
        Path(spec.origin).read_bytes() if spec.has_location and spec.origin else b"",
    )
    return all(word in own for word in map(str.encode, provided) if word in text)


@contextlib.contextmanager
def _deterministic() -> Iterator[None]:
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    cudnn.deterministic, cudnn.allow_tf32 = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.allow_tf32 = before


def _differences(received: Tensor, expected: Tensor, rtol: float = 1e-5, atol: float = 1e-8, **_: Any) -> list[str]:
    try:
        torch.testing.assert_close(received, expected, rtol=rtol, atol=atol, check_dtype=False)
    except AssertionError as error:
        return [str(error)]
    return []


def _match_reference(
    data: Data, output: Tensor, reference: Callable[[Data], Tensor], **tolerances: float
) -> _PassedAndMessage:
    differences = _differences(output, reference(data), **tolerances)
    return not differences, " ".join(differences)


def _make_match_reference(
    reference: Callable[[Data], Tensor], **tolerances: float
) -> Callable[[Data, Tensor], _PassedAndMessage]:
    return lambda data, output: _match_reference(data, output, reference, **tolerances)
