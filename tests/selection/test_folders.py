"""`--impl DIR`."""

import pytest
from harness import kbench, own_op, run_json, sum_impl, write

from kbench.errors import UserError
from kbench.selection.select import Query, select
from kbench.system.reading import MAX_FILE_BYTES
from kbench.workflows.nightly.rules import nightly_rules

MODEL = "class Model: pass\ndef get_inputs(): pass\n"


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own_op(tmp_path)
    return lambda targets, *impls: [one.name for each in select(Query(targets.split(), impls)) for one in each.impls]


def files(folder, *names):
    for name in names:
        write(folder / name, "")


def test_a_folder_gives_its_impls_in_natural_order_without_helpers(tmp_path, names):
    files(tmp_path / "new", "k10.py", "k2.py", "torch.py", "_helper.py", ".draft.py", "k2.cu", "deeper/k3.py")
    files(tmp_path / "old", "k2.py")
    assert names("double", "new") == ["k2", "k10", "torch"]
    assert names("double", "torch", "old/", "./new") == ["torch", "old/k2", "new/k2", "k10", "new/torch"]
    write(tmp_path / "suites/mine.toml", '[ops.double]\nimpls = ["torch", "../old"]\n[thresholds]\n"double/k2" = "9%"')
    assert names("mine") == ["torch", "k2"] and nightly_rules("mine").thresholds == {"double/k2": 9}


def test_a_name_goes_before_a_folder_of_that_name(tmp_path, names):
    files(tmp_path / "torch", "mine.py")
    assert [names("double", each) for each in ("torch", "torch/", "./torch")] == [["torch"], ["mine"], ["mine"]]


def test_a_folder_must_hold_an_impl_and_belong_to_one_op(tmp_path, names):
    files(tmp_path, "empty/_helper.py", "some/a.py", "tries/double/b.py")
    with pytest.raises(UserError, match="empty: this folder holds no impl of double"):
        names("double", "empty")
    with pytest.raises(UserError, match="some: cannot tell which of double, sort"):
        names("double sort", "some")
    assert names("double sort", "tries/double") == ["b"]


def test_a_foreign_problem_takes_a_folder_without_its_own_and_other_problems_files(tmp_path, names):
    write(tmp_path / "level1/1_a.py", MODEL)
    write(tmp_path / "level1/2_b.py", MODEL)
    samples = [f"level_{level}_problem_{number}_sample_0_kernel" for level, number in ((1, 1), (1, 2), (2, 1))]
    files(tmp_path / "mine", "1_a.py", "2_b.py", "2.py", "Model.py", *(f"{name}.py" for name in samples))
    assert names("level1/1_a.py", "mine") == ["Model", "1_a", "2", "mine/Model", samples[0]]
    write(tmp_path / "task/task.yml", "files: [{name: reference.py, source: truth.py}]\nbenchmarks: [{size: 1}]")
    files(tmp_path / "task", "truth.py", "fast.py")
    assert names("task", "task") == ["fast"]


def test_a_bad_candidate_costs_only_its_own_row(tmp_path):
    sum_impl(tmp_path / "many/good.py")
    sum_impl(tmp_path / "many/needs.py", top="NEEDS = 'tpu'")
    (tmp_path / "many/binary.py").write_bytes(bytes(range(256)))
    with (tmp_path / "many/large.py").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    run = run_json(tmp_path, "test", "vectorsum", "--impl", "many", "--case", "size=8", "--stress", "off", code=1)
    rows = {each["impl"]: (each["status"], each["message"]) for each in run["results"]}
    assert [status for status, _ in rows.values()] == ["error", "pass", "error", "error"]
    assert "larger than the limit" in rows["large"][1] and "NEEDS must be" in rows["needs"][1]
    assert "NEEDS must be" in kbench(tmp_path, "run", "vectorsum", "--impl", "many/needs.py", code=2).stderr
