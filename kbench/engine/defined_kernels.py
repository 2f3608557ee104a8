"""The kernels that an impl's sources define. One whose build failed shows nowhere else."""

import ast
import re
from pathlib import Path

from kbench.problems.files import parse_python
from kbench.problems.formats import packed_sources
from kbench.problems.sources import sources

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ATTRIBUTE = re.compile(r"__(?:launch_bounds|cluster_dims|maxnreg|attribute)__\s*\((?:[^()]|\([^()]*\))*\)")
_KERNEL = re.compile(r"\b__global__\s[\w\s]*?\bvoid\b([^(;]{1,200})\(|\bvoid\s+__global__\b([^(;]{1,200})\(")


def defined_kernels(path: Path) -> set[str]:
    """Empty where a name is put together by a macro or a format string, since any launch might then be that one."""
    names: set[str] = set()
    packed = packed_sources(path)
    files = sources(path) if packed is None else packed
    # A package may hold kernels for other impls, which this one never meant to launch.
    if packed is None and any(file.suffix == ".py" and file.parent != path.parent for file in files):
        files = {file: source for file, source in files.items() if file.parent == path.parent}
    for file, source in files.items():
        texts = [source.decode(errors="replace")]
        if file.suffix == ".py":
            jitted, texts = _python(source)
            names |= jitted
        for text in texts:
            code = _ATTRIBUTE.sub(" ", _COMMENT.sub(" ", text))
            found = [(first or second).split() for first, second in _KERNEL.findall(code)]
            if any(len(words) != 1 or not words[0].isidentifier() or words[0].isupper() for words in found):
                return set()
            names.update(words[0] for words in found)
    return names


def _python(source: bytes) -> tuple[set[str], list[str]]:
    """The Triton functions, and the strings that are not docstrings."""
    try:
        nodes = list(ast.walk(parse_python(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set(), []
    jitted = {
        node.name
        for node in nodes
        if isinstance(node, ast.FunctionDef)
        and any(re.match(r"(triton\.|gluon\.)?jit\b(?!\.)", ast.unparse(each)) for each in node.decorator_list)
    }
    passed_over: set[ast.AST] = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = []
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            passed_over.update(node.values)
            texts.append("".join(str(getattr(part, "value", "")) if _is_text(part) else "{}" for part in node.values))
        elif _is_text(node) and node not in passed_over:
            texts.append(str(getattr(node, "value", "")))
    return jitted, texts


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
