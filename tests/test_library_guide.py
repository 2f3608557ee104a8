"""The guide for libraries, run as it is written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from harness import ROOT, environment, kbench, saved_runs

GUIDE = (ROOT / "docs/library.md").read_text()
GIT = {f"GIT_{who}_{what}": "t@localhost" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def test_its_code_is_the_example_s():
    files = [
        path.read_text() for path in (ROOT / "docs/examples/library").rglob("*") if path.suffix in (".py", ".toml")
    ]
    assert [block for block in blocks("(?:python|toml)") if not any(block in text for text in files)] == []


def test_its_commands_work(tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env, folder, printed = environment(GIT | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}), tmp_path, ""
    for block in blocks("sh"):
        # kbench's own commands get the fake clock, so that no verdict depends on how busy this machine is.
        if block.startswith("kbench "):
            printed += "".join(kbench(folder, *shlex.split(line)[1:], code=0).stdout for line in block.splitlines())
        else:
            printed += subprocess.check_output(["bash", "-ec", block], cwd=folder, env=env, text=True)
        folder = tmp_path / "mylib"
    assert "4 passed" in printed and re.search("mylib +pass", printed) and "kbench nightly mylib" in printed
    runs = saved_runs(folder / "benchmarks")
    assert [run["kind"] for run in runs] == ["run", "compare", "nightly"]
    assert {each["impl"] for each in runs[1]["results"]} == {"mylib.ops:rms_norm", "mylib.ops:rms_norm@main"}
