"""What 0.1.0 stored opens whole, and gives the answers that 0.1.0 gave."""

import json

import frozen
import pytest
from harness import kbench, run_json

ANSWERS, VERDICTS = frozen.recorded("answers"), frozen.recorded("verdicts")
CPU_RUNS = sorted((frozen.RELEASE / "runs").glob("*.json"))
RUNS = [*CPU_RUNS, *sorted(frozen.DATA.glob("*-v1.json")), *sorted(frozen.DATA.glob("nights-v1/*.json"))]


@pytest.mark.parametrize("path", RUNS, ids=lambda path: path.name)
def test_every_stored_value_comes_back(tmp_path, path):
    frozen.assert_kept(json.loads(path.read_text(encoding="utf-8")), run_json(tmp_path, "show", path, code=0))
    assert kbench(tmp_path, "show", path, code=0).stdout


@pytest.mark.parametrize("path", [path.with_suffix(".csv") for path in CPU_RUNS], ids=lambda path: path.name)
def test_a_stored_csv_names_its_run_and_is_written_alike(tmp_path, path):
    frozen.assert_csv_kept(path.read_text(), kbench(tmp_path, "show", path, "--format=csv", code=0).stdout)


@pytest.mark.parametrize("command", ANSWERS)
def test_a_command_gives_the_same_answer(tmp_path, command):
    old, new = dict(ANSWERS[command]), frozen.answer(frozen.stored_runs(tmp_path), command)
    if "csv" in old:
        frozen.assert_csv_kept("".join(old.pop("csv")), "".join(new["csv"]))
    frozen.assert_kept(old, new)


@pytest.mark.parametrize("name", VERDICTS)
def test_a_nightly_run_gets_the_same_verdict(tmp_path, name):
    frozen.assert_kept(VERDICTS[name], frozen.judged_again(frozen.stored_runs(tmp_path), name))
    assert all((tmp_path / name).with_suffix(suffix).exists() for suffix in (".csv", ".md", ".xml"))


@pytest.mark.parametrize("path", sorted((frozen.RELEASE / "runs").glob("*.xml")), ids=lambda path: path.name)
def test_a_stored_junit_file_is_written_alike(tmp_path, path):
    again = frozen.judged_again(frozen.stored_runs(tmp_path), f"cpu/{path.stem}.json")
    frozen.assert_kept(frozen.junit(path), again["junit"])
