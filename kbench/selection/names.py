"""Name each impl's rows by as little of its path as tells it from the op's other impls."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from kbench.problems.impls import Impl
from kbench.problems.op import Op
from kbench.records.results import group_by
from kbench.selection.picks import Selection
from kbench.text import encodable


def named_apart(chosen: list[Selection]) -> list[Selection]:
    """old/kernel.py and new/kernel.py must not share a row."""
    names = {
        op: _names(own[0].op, {impl.path for each in own for impl in each.impls if not impl.module})
        for op, own in group_by(chosen, lambda each: each.op.name).items()
        if not all(each.in_set for each in own)
    }

    def renamed(op: Op, impl: Impl) -> Impl:
        own = ":".join(filter(None, [impl.module or names[op.name][impl.path], impl.entry]))
        return replace(impl, name=encodable(own))

    return [
        each if each.in_set else replace(each, impls=[renamed(each.op, one) for one in each.impls]) for each in chosen
    ]


def _names(op: Op, paths: set[Path]) -> dict[Path, str]:
    names = {file: name for name, file in reversed(op.named_impls().items()) if file in paths}
    bare = {path: path.with_suffix("") for path in paths - {op.path}}
    # kernel.py and kernel.json differ only in their suffixes.
    alike = Counter(bare.values())
    tails = {path: _tails(path if alike[each] > 1 else each) for path, each in bare.items()}
    uses, taken = Counter(tail for own in tails.values() for tail in own), set(names.values())
    for path in paths - set(names):
        free = (tail for tail in tails.get(path, [path.stem]) if uses[tail] <= 1 and tail not in taken)
        names[path] = next(free, str(path))
    return names


def _tails(path: Path) -> list[str]:
    parts = path.parts
    return ["/".join(parts[-depth:]) for depth in range(1, len(parts))]
