"""Which files make up an impl. Its hash, the watch and the choice of impls between two revisions all follow from it."""

import os
import time
from unittest.mock import Mock

import pytest
from harness import write

from kbench.problems import listings
from kbench.problems.sources import sources
from kbench.system import reading

LAYOUTS = {
    "a package": {
        "mine.py": "from kernels.gemm import launch",
        "kernels/__init__.py": "",
        "kernels/gemm.py": "from .tuning.tiles import TILE",
        "kernels/tuning/tiles.py": "from ..shapes import *",
        "kernels/shapes.py": "",
    },
    "an import over several lines": {
        "mine.py": "from . import (  # the (two) stages\n    _load,\n    _store,\n)\nimport os, \\\n    _more",
        "_load.py": "",
        "_store.py": "",
        "_more.py": "",
    },
    "an import that does not start its line": {
        "mine.py": "sys.path.append(HERE); import _load\ntry: from _store import put\nexcept ImportError: import _slow",
        "_load.py": "",
        "_store.py": "",
        "_slow.py": "",
    },
    "an import by a call": {
        "mine.py": 'importlib.import_module("stages.load")\n__import__(\n    "_store"\n)',
        "stages/load.py": "",
        "_store.py": "",
    },
    "sources and headers": {
        "mine.py": 'load(sources=[HERE / "csrc" / "k.cu"], extra_include_paths=["include"])',
        "csrc/k.cu": '#include <tiles/wide.cuh>\n#include "detail/sum.h"',
        "csrc/detail/sum.h": "",
        "include/tiles/wide.cuh": "",
    },
    "a folder put on the path": {"mine.py": 'sys.path.append(f"{HERE}/lib")\nimport stage', "lib/stage.py": ""},
}
OTHERS = ["kernels/unused.py", "csrc/old.cu", "attic/k.cu", "attic/gemm.py", "torch/__init__.py", "kbench/cuda.py"]


def found(folder):
    return {str(path.relative_to(folder)) for path in sources(folder / "mine.py")}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_they_are_the_files_that_it_names_at_any_depth(tmp_path, layout):
    for name, text in (dict.fromkeys(OTHERS, "") | layout).items():
        write(tmp_path / name, f"{text}\nimport torch, kbench.cuda\n" if name == "mine.py" else text)
    assert found(tmp_path) == set(layout)


def test_a_library_that_lies_beside_it_is_left_out(tmp_path):
    write(tmp_path / "mine.py", "import big, small")
    write(tmp_path / "small/__init__.py", "")
    write(tmp_path / "big/__init__.py", "".join(f"from . import part{number}\n" for number in range(100)))
    for number in range(99):
        write(tmp_path / f"big/part{number}.py", "")
    assert len(found(tmp_path)) == 102
    write(tmp_path / "big/part99.py", "")
    assert found(tmp_path) == {"mine.py", "small/__init__.py"}


def test_what_cannot_be_read_in_a_folder_does_not_stop_the_impl(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 100)
    write(tmp_path / "mine.py", '"csrc/k.cu", "csrc/huge.ptx", "csrc/gone.h", "csrc/again/k.cu", "csrc/loop/k.cu"')
    write(tmp_path / "csrc/k.cu", "")
    write(tmp_path / "csrc/huge.ptx", "x" * 101)
    (tmp_path / "csrc/gone.h").symlink_to("nowhere")
    (tmp_path / "csrc/again").symlink_to(".")
    (tmp_path / "csrc/loop").symlink_to("loop")
    assert found(tmp_path) == {"mine.py", "csrc/k.cu"}


def test_a_large_folder_is_listed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    for number in range(300):
        (tmp_path / f"sample{number}.py").touch()
    write(tmp_path / "mine.py", 'import _helper; "my_kernel.cuh"')
    time.sleep(0.06)
    monkeypatch.setattr(listings, "_KEPT_S", 1000)
    monkeypatch.setattr(os, "listdir", listdir := Mock(wraps=os.listdir))
    assert (found(tmp_path), found(tmp_path), listdir.call_count) == ({"mine.py"}, {"mine.py"}, 1)
    expected = {"mine.py"}
    for name in ("_helper.py", "mine.cu", "my_kernel.cuh", "kernel.cu"):
        write(tmp_path / name, "")
        assert found(tmp_path) == (expected := expected | {name})
