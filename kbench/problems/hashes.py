"""Hashes that say whether an impl's source or an op's definition is still the same."""

import contextlib
import hashlib
import io
import tokenize
from collections.abc import Iterable

from kbench.problems.formats import packed_sources
from kbench.problems.impls import Impl
from kbench.problems.op import Op
from kbench.problems.sources import impl_sources, sources
from kbench.records.schema import FORWARD
from kbench.system.reading import read_bytes


def impl_hash(impl: Impl) -> str:
    if impl.broken:
        return _digest([])
    if (packed := packed_sources(impl.path)) is not None:
        return _digest([read_bytes(impl.path), *packed.values()])
    return _digest([*impl_sources(impl).values(), *([impl.entry.encode()] if impl.entry else [])])


def op_hash(op: Op, mode: str = FORWARD) -> str:
    """Comments and the case lists are left out: changing them must not part a run from its predecessors."""
    texts = [op.definition] if op.definition else _python_texts(op)
    grad = [] if mode == FORWARD else [" ".join(["grad", *op.source().grad]).encode()]
    precision = [f"autocast {op.autocast}".encode()] * bool(op.autocast) + [b"no float64"] * (not op.float64)
    return _digest([*texts, " ".join(op.inputs).encode(), *map(str.encode, op.in_place), *grad, *precision])


def _python_texts(op: Op) -> list[bytes]:
    files = {path: read_bytes(path) for path in op.modules.values()} or sources(op.path)
    return [_without_comments(text) if path.suffix == ".py" else text for path, text in files.items()]


def _without_comments(source: bytes) -> bytes:
    lines = source.decode(errors="replace").split("\n")
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
            if token.type == tokenize.COMMENT:
                lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    return "\n".join(line.rstrip() for line in lines if line.strip()).encode()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
