"""Stored runs open whole, and damaged ones get a message."""

import codecs
import json
import shutil

import pytest
from harness import ROOT, kbench, run_json, sum_impl

from kbench.records import store
from kbench.records.encode import run_csv
from kbench.report.terminal import run_text
from kbench.selection.select import Query, select

RUN_V1 = ROOT / "tests/data/run-v1.json"


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@pytest.mark.parametrize("path", sorted(RUN_V1.parent.glob("*-v1.json")), ids=lambda path: path.name)
def test_a_run_of_schema_1_opens_whole(tmp_path, path):
    assert contains(run_json(tmp_path, "show", path, code=0), json.loads(path.read_text()))


def test_a_live_comparison_of_schema_1_keeps_its_verdicts(tmp_path):
    rows = run_json(tmp_path, "compare", RUN_V1.with_name("live-v1.json"), code=3)["rows"]
    assert [row["verdict"] for row in rows] == ["slower"] * 5


def test_an_ops_files_of_schema_1_run(tmp_path):
    shutil.copytree(RUN_V1.with_name("op-v1"), tmp_path / "suites/double")
    sum_impl(tmp_path / "impls/double/torch.py", "return x + x")
    assert run_json(tmp_path, "run", "double", "--strict", "--device=cpu", code=0)["results"][0]["work_bytes"] == 32768


def test_a_suite_of_schema_1_opens_whole():
    conv2d, vectorsum = select(Query([str(ROOT / "tests/data/suite-v1.toml")], [], []))
    assert [impl.name for impl in conv2d.impls] == ["torch", "fft_tiled"]
    assert conv2d.picks == [0, -1, *({"size": size, "kernelsize": 8, "channels": 64, "batch": 4} for size in (64, 96))]
    assert (len(vectorsum.impls) > 2, vectorsum.picks) == (True, [])


def test_a_run_with_only_the_required_fields_is_shown(tmp_path):
    result = {"op": "o", "impl": "i", "case": {"size": 1}, "status": "pass", "time_us": 9.7, "samples_us": [9.7]}
    run = {"schema": 1, "id": "x", "complete": True, "environment": {"device": "d"}, "results": [result], "new": 1}
    (tmp_path / "run.json").write_text(json.dumps(run))
    for form in ("table", "markdown", "csv", "json"):
        assert "9.7" in kbench(tmp_path, "show", "run.json", "--format", form, code=0).stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_run_saved_again_by_an_editor_reads_the_same(tmp_path, encoding):
    text = json.dumps(json.loads(RUN_V1.read_text()), indent="\t").replace("\n", "\r\n")
    (tmp_path / "run.json").write_bytes(codecs.encode(text, encoding))
    assert store.load(tmp_path / "run.json") == store.load(RUN_V1)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (lambda text: text[:3000], "cut short or not JSON"),
        (lambda text: "", "cut short or not JSON"),
        (lambda text: '{"name": "another tool"}', "not a kbench run"),
        (lambda text: text.replace('"pass"', '"fine"'), "not a kbench run"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "schema 2 is newer"),
    ],
)
def test_a_damaged_run_gets_its_name_and_the_cause_and_does_not_hide_the_others(tmp_path, content, said):
    (tmp_path / "results").mkdir()
    shutil.copy(RUN_V1, tmp_path / "results/good.json")
    (tmp_path / "results/bad.json").write_text(content(RUN_V1.read_text().replace('"started": "20', '"started": "21')))
    assert f"bad.json: {said}" in kbench(tmp_path, "show", "results/bad.json", code=2).stderr
    done = kbench(tmp_path, "show", "--json", code=0)
    assert json.loads(done.stdout)["started"] == store.load(RUN_V1).started
    assert "Passing over results/bad.json" in done.stderr


def test_a_csv_stands_for_the_json_beside_it(tmp_path):
    (tmp_path / "run.csv").write_text(run_csv(store.load(RUN_V1)))
    assert "JSON of the same name is needed" in kbench(tmp_path, "show", "run.csv", code=2).stderr
    shutil.copy(RUN_V1, tmp_path / "run.json")
    kbench(tmp_path, "show", "run.csv", code=0)


def test_the_table_fits_80_columns_even_with_long_names():
    run = store.load(RUN_V1)
    for result in run.results:
        result.impl = result.impl if result.impl == "torch" else f"{result.impl}_with_a_long_name_{result.impl[::-1]}"
    lines = run_text(run, 80).splitlines()
    assert max(len(line) for line in lines if "Reproduce:" not in line and "Log:" not in line) <= 80
