"""Projects that used the name of a built-in op before kbench had that op."""

import json

import pytest
from harness import kbench, own_op, run_json, sum_impl, write

from kbench.selection.select import Query, select
from kbench.selection.targets import op_of_file

DEFINITION = {
    "name": "double",
    "axes": {"n": {"type": "var"}},
    "inputs": {"x": {"shape": ["n"], "dtype": "float32"}},
    "outputs": {"y": {"shape": ["n"], "dtype": "float32"}},
    "reference": "def run(x):\n    return 2 * x",
}


@pytest.fixture
def selected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda target: [(each.op.format.title, [one.name for one in each.impls]) for each in select(Query([target]))]


def sol_problem(folder):
    write(folder / "definition.json", json.dumps(DEFINITION))
    write(folder / "workload.jsonl", json.dumps({"uuid": "a", "axes": {"n": 8}, "inputs": {}}))


def test_an_own_op_keeps_to_its_own_impls(tmp_path, selected):
    assert selected("rmsnorm") == [("kbench", ["torch", "persistent_rows"])]
    own_op(tmp_path, "rmsnorm")
    (tmp_path / "impls/rmsnorm/torch.py").rename(tmp_path / "impls/rmsnorm/mine.py")
    assert [each["impl"] for each in run_json(tmp_path, "test", "rmsnorm", code=0)["results"]] == ["mine"]


def test_an_own_op_still_inherits_the_impls_of_an_op_of_the_first_release(tmp_path, selected):
    own_op(tmp_path, "vectoradd")
    assert selected("vectoradd") == [("kbench", ["torch", "streaming"])]


def test_impls_can_be_added_to_the_built_in_op(tmp_path, selected):
    sum_impl(tmp_path / "impls/topk/mine.py")
    assert selected("topk") == [("kbench", ["torch", "group_maxima", "mine"])]


def test_an_op_of_that_name_can_still_be_started(tmp_path, selected):
    kbench(tmp_path, "new", "topk", code=0)
    kbench(tmp_path, "new", "topk/group_maxima", code=0)
    assert selected("topk") == [("kbench", ["torch", "group_maxima"])]
    assert {each["status"] for each in run_json(tmp_path, "test", "topk", "--case=0", code=0)["results"]} == {"pass"}


def test_a_suite_of_that_name_is_still_run(tmp_path, selected):
    write(tmp_path / "suites/topk.toml", '[ops.sort]\nimpls = ["cub"]')
    assert selected("topk") == [("kbench", ["cub"])]


def test_a_problem_in_a_folder_of_that_name_is_still_found(tmp_path, selected):
    for folder in ("rmsnorm", "topk/first", "suites/fp8_gemm"):
        sol_problem(tmp_path / folder)
    write(tmp_path / "suites/mine.toml", "[ops.fp8_gemm]")
    for target in ("rmsnorm", "rmsnorm/", "topk", "mine"):
        assert [impls for _, impls in selected(target)] == [["reference"]]
    submission = write(tmp_path / "rmsnorm/fast.py", "#!POPCORN leaderboard topk")
    assert op_of_file(submission) == "rmsnorm"
    # Any other folder hides nothing.
    write(tmp_path / "cross_entropy/notes.txt", "")
    assert selected("cross_entropy") == [("kbench", ["torch", "split_rows"])]
