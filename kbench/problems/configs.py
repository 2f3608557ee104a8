"""An impl's CONFIGS, and the choices among them that `kbench tune --save` has kept."""

import hashlib
import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from kbench.errors import UserError
from kbench.problems.impls import Impl
from kbench.records.schema import Case, Config, Job
from kbench.system.paths import is_file, shown
from kbench.system.reading import read_bytes
from kbench.system.revisions import copy_holding
from kbench.text import encodable

TUNED_SCHEMA = 1

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Choice(Struct, frozen=True, kw_only=True):
    op: str
    device: str
    case: Case
    mode: str
    method: str
    config: Config
    # Its place in CONFIGS. Two that hold other objects can read alike.
    number: int
    impl_hash: str
    configs_hash: str


class TunedFile(Struct):
    schema: int
    choices: list[Choice]


class Saved(Struct, frozen=True):
    """What a worker is told of the choice for a case."""

    choice: Choice
    same_source: bool


class Chosen(NamedTuple):
    number: int
    tuned: bool = False
    # What has changed since a choice was saved that is not used.
    stale: str | None = None


def listed_configs(listed: object, function: Callable[..., Any]) -> list[dict[str, Any]]:
    """None of a CONFIGS that is there for something else, such as Triton's autotuner."""
    if not isinstance(listed, list | tuple) or not all(isinstance(each, dict) for each in listed):
        return []
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
    kinds, keys = {each.kind for each in parameters}, {key for each in listed for key in each}
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds
    takes = takes_any or any(each.name in keys for each in parameters[1:])
    return list(listed) if takes and all(isinstance(key, str) for key in keys) else []


def storable(config: dict[str, Any]) -> Config:
    """Without the addresses in a repr, which differ from one process to the next."""
    return {
        key: value if _is_plain(value) else encodable(_ADDRESS.sub("", str(getattr(value, "__name__", value))))
        for key, value in config.items()
    }


def configs_hash(configs: Sequence[Config]) -> str:
    return hashlib.sha256(msgspec.json.encode(configs)).hexdigest()[:16]


def chosen(configs: Sequence[Config], saved: Sequence[Saved], case: Case) -> Chosen:
    found = next((each for each in saved if each.choice.case == case), None)
    if found is None:
        return Chosen(0)
    choice, numbers = found.choice, [number for number, each in enumerate(configs) if each == found.choice.config]
    if choice.configs_hash != configs_hash(configs) or not numbers:
        return Chosen(0, stale="its CONFIGS")
    if not found.same_source:
        return Chosen(0, stale="its source")
    return Chosen(choice.number if choice.number in numbers else numbers[0], tuned=True)


def tuned_path(impl: Impl) -> Path:
    return impl.path.with_name(".".join(filter(None, [impl.path.stem, impl.entry, "tuned.json"])))


def read_choices(impl: Impl) -> list[Choice]:
    path = tuned_path(impl)
    # A file that git does not hold would otherwise favour the working tree over a revision.
    if not is_file(path) and (copy := copy_holding(path)):
        path = copy.top / path.relative_to(copy.root)
    if not is_file(path):
        return []
    try:
        stored = msgspec.json.decode(read_bytes(path), type=TunedFile)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UserError(f"{shown(path)}: not as `kbench tune --save` wrote it: {error}. Mend or remove it.") from None
    if stored.schema > TUNED_SCHEMA:
        raise UserError(f"{shown(path)}: schema {stored.schema} is newer than this kbench reads. Upgrade kbench.")
    return stored.choices


def saved_for(choices: Sequence[Choice], job: Job, device: str | None) -> list[Saved]:
    """The best for each case comes first. A choice for another mode or method still beats none."""

    def fit(choice: Choice) -> tuple[bool, ...]:
        return choice.impl_hash == job.impl_hash, choice.mode == job.mode, choice.method == job.method.name

    own = sorted((each for each in choices if (each.op, each.device) == (job.op, device)), key=fit, reverse=True)
    return [Saved(each, each.impl_hash == job.impl_hash) for each in own]


def _is_plain(value: object) -> bool:
    """JSON has no NaN or Inf, and its readers no integer of any size."""
    return value is None or type(value) in (str, bool) or (type(value) in (int, float) and abs(value) < 2**63)  # type: ignore[arg-type]
