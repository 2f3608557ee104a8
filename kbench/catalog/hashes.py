"""Hashes that say whether an impl's source or an op's definition is still the same."""

import contextlib
import hashlib
import io
import re
import tokenize
from collections.abc import Iterable
from pathlib import Path

from kbench.catalog.files import read_bytes
from kbench.catalog.op import Op

_NATIVE = {".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".ptx"}


def impl_hash(path: Path) -> str:
    return _digest(sources(path).values())


def op_hash(op: Op) -> str:
    """Comments and the case lists are left out: changing them must not part a run from its predecessors."""
    files = {path: read_bytes(path) for path in op.modules.values()} or sources(op.path)
    texts = (_without_comments(text) if path.suffix == ".py" else text for path, text in files.items())
    return _digest([*texts, " ".join(op.inputs).encode(), *map(str.encode, op.in_place)])


def sources(path: Path) -> dict[Path, bytes]:
    """The file, and the helpers and native sources beside it that it names, directly or through one another."""
    try:
        beside = sorted(other for other in path.parent.iterdir() if other != path and other.is_file())
    except OSError:
        beside = []
    found = {path: read_bytes(path)}
    unread = [path]
    while unread:
        text = found[unread.pop()].decode(errors="replace")
        imports = " ".join(re.findall(r"^[ \t]*(?:from|import) [^\n#]*", text, re.MULTILINE))
        imported = set(re.findall(r"\w+", imports))
        for other in beside:
            native = other.suffix in _NATIVE and (other.stem == path.stem or other.name in text)
            # impls/<op>/torch.py is a baseline, not what `import torch` finds.
            helper = other.suffix == ".py" and other.stem in imported - {"torch", "triton", "cuda"}
            if (native or helper) and other not in found:
                found[other] = read_bytes(other)
                unread.append(other)
    return found


def _without_comments(source: bytes) -> bytes:
    lines = source.decode(errors="replace").split("\n")
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
            if token.type == tokenize.COMMENT:
                lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]]
    return "\n".join(line.rstrip() for line in lines if line.strip()).encode()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]
