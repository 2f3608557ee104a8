"""`eager` and `compile`, which every op has on request."""

import pytest
from harness import codes, kbench, run_json, write
from small_ops import DEVICES, module, op_rows, said, verdicts

DOUBLE = ("x", "torch.randn(40, 50)", "2 * x")
TASK = "files: [{name: reference.py, source: reference.py}]\nbenchmarks: [{size: 64}]"
REFERENCE = """
    import torch
    def generate_input(size):
        return torch.randn(size), torch.empty(size)
    def ref_kernel(data):
        data[1][...] = data[0].sin()
        return data[1]
    def check_implementation(data, output):
        return torch.allclose(output, data[0].sin()), "off"
"""


def test_they_run_only_when_named_and_a_users_file_hides_them(tmp_path):
    assert list(op_rows(tmp_path, *DOUBLE, {"k": None})) == ["k"]
    assert verdicts(op_rows(tmp_path, *DOUBLE, {}, "--impl=eager")) == {"eager": "pass"}
    assert verdicts(op_rows(tmp_path, *DOUBLE, {"eager": "x"}, "--impl=eager")) == {"eager": "wrong"}


def test_eager_gives_the_dtypes_of_the_buffers_and_computes_on_fp8(tmp_path):
    generate = "torch.randn(40, 50).to(torch.float8_e4m3fn), torch.empty(40, 50).half(), torch.empty(40).int()"
    rows = op_rows(tmp_path, "x", generate, "2 * x, (x > 0).sum(-1)", {}, "--impl=eager")
    assert verdicts(rows) == {"eager": "pass"}


def test_foreign_problems_have_them_in_every_mode(tmp_path):
    write(tmp_path / "sine/task.yml", TASK)
    write(tmp_path / "sine/reference.py", REFERENCE)
    functions = "def get_inputs():\n    return [torch.randn(8, 16)]\ndef get_init_inputs():\n    return []\n"
    write(tmp_path / "level1/1_linear.py", module("Model", "self.a = nn.Linear(16, 16)", "self.a(x)") + functions)
    for target in ("sine", "level1/1_linear.py", "level1"):
        run = run_json(tmp_path, "test", target, "--impl=eager", "--mode=fwd,bwd", code=0)
        assert [row["status"] for row in run["results"] if row["impl"] == "eager"] == ["pass", "pass"]
    assert [(each["mode"], each["correct"]) for each in run["tallies"]] == [("fwd", 1), ("bwd", 1)]


def test_a_live_comparison_takes_them_as_a_side(tmp_path):
    op_rows(tmp_path, *DOUBLE, {"k": None})
    assert "op k" in kbench(tmp_path, "compare", "eager", "k", "--threshold=50", "--stress=off", code=0).stdout


@pytest.mark.real
@DEVICES
def test_compile_reports_a_graph_break_and_starts_afresh_on_each_case(tmp_path, device):
    # Views need no generated code, which on the CPU would take a C++ compiler and most of a minute.
    source = """
        import torch
        def generate(rows=8):
            return torch.randn(rows, 16)
        def reference(x):
            x = x.T
            torch._dynamo.graph_break()
            return x.unsqueeze(0)
    """
    write(tmp_path / "suites/op/op.py", source)
    words = ["test", "op", "--impl=compile", "--sweep=rows=8,9", "--stress=off", f"--device={device}"]
    assert all("2 graphs" in said(row, "graph-break") for row in run_json(tmp_path, *words, code=0)["results"])


@pytest.mark.real
def test_compile_reports_that_it_ran_eagerly(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    assert "not-compiled" in codes(op_rows(tmp_path, *DOUBLE, {}, "--impl=compile", "--stress=off")["compile"])
