"""Ops and KernelBench problems of a few lines, and the verdicts that kbench gives their impls."""

import textwrap

import pytest
from harness import codes, run_json, write

from kbench.records.results import CORRECTNESS_WARNINGS

HEAD = "import ctypes, torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def body(text, depth=1):
    """A lone expression is returned."""
    text = textwrap.dedent(text).strip("\n")
    return textwrap.indent(text if "return" in text else f"return {text}", "    " * depth) + "\n"


def write_op(folder, names, generate, reference, impls, *, extra="", cases="", top=""):
    """An impl whose body is None has the reference's own lines."""
    source = f"{HEAD}def generate():\n{body(generate)}def reference({names}):\n{body(reference)}"
    write(folder / "suites/op/op.py", source + textwrap.dedent(extra))
    write(folder / "suites/op/cases.toml", cases or "schema = 1")
    for name, text in impls.items():
        source = f"{HEAD}kept = {{}}\n{textwrap.dedent(top)}\ndef custom_kernel(data):\n    {names}, *out = data\n"
        write(folder / f"impls/op/{name}.py", source + body(text or reference))


def op_rows(folder, names, generate, reference, impls, *flags, device="cpu", command="test", **files):
    write_op(folder, names, generate, reference, impls, **files)
    run = run_json(folder, command, "op", "--seed=1", f"--device={device}", *flags)
    return {row["impl"]: row for row in run["results"]}


def module(name, init, forward):
    init = textwrap.indent(textwrap.dedent(init).strip("\n"), " " * 8)
    start = f"{HEAD}class {name}(nn.Module):\n    def __init__(self):\n        super().__init__()\n{init}\n"
    return f"{start}    def forward(self, x):\n{body(forward, 2)}"


def model_rows(folder, inputs, model, solutions, *flags, device="cpu", command="test"):
    """`model` and each solution are the body of __init__ and that of forward(x)."""
    functions = f"def get_inputs():\n    return [{inputs}]\ndef get_init_inputs():\n    return []\n"
    write(folder / "problem.py", module("Model", *model) + functions)
    for name, parts in solutions.items():
        write(folder / f"{name}.py", module("ModelNew", *parts))
    impls = [f"--impl={name}.py" for name in solutions]
    run = run_json(folder, command, "problem.py", *impls, "--seed=1", f"--device={device}", *flags)
    return {row["impl"]: row for row in run["results"] if row["impl"] != "Model"}


def verdicts(rows):
    """The status of a failure, and otherwise the impl's own correctness warnings, if it has any."""
    return {
        name: " ".join(sorted(codes(row) & CORRECTNESS_WARNINGS - {"weak-op"})) or row["status"]
        for name, row in rows.items()
    }


def said(row, code):
    return next(finding["message"] for finding in row["findings"] if finding["code"] == code)
