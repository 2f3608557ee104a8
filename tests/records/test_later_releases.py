"""A run that a later release stored, with a method, mode or kind that this one does not know."""

import copy
import json

import pytest
from harness import ROOT, kbench, run_json

STORED = json.loads((ROOT / "tests/data/run-v1.json").read_text())


def later(what):
    run = copy.deepcopy(STORED) | {"id": "later"}
    run["results"] = [result for result in run["results"] if result["status"] == "pass"]
    for each in (*run["results"], *run["jobs"]):
        each["method"] |= {"method": {"name": "cupti"}, "cache": {"cache": "tepid"}}.get(what, {})
        each |= {"mode": "jvp"} if what == "mode" else {}
    return run | ({"kind": "rehearsal"} if what == "kind" else {})


def save(folder, **runs):
    (folder / "results").mkdir(exist_ok=True)
    for name, run in runs.items():
        (folder / f"results/{name}.json").write_text(json.dumps(run | {"id": name}))


@pytest.mark.parametrize(
    ("what", "word"), [("method", "cupti"), ("cache", "tepid"), ("mode", "jvp"), ("kind", "rehearsal")]
)
def test_it_opens_and_its_rows_are_incomparable(tmp_path, what, word):
    save(tmp_path, now=later(None), later=later(what))
    for form in ("table", "markdown", "csv"):
        kbench(tmp_path, "show", "later", "--format", form, code=0)
    assert word in kbench(tmp_path, "show", "later", "--json", code=0).stdout
    for sides in (("now", "later"), ("later", "now"), ("later", "later")):
        comparison = run_json(tmp_path, "compare", *sides, code=4)
        assert comparison["counts"] == {"incomparable": len(later(what)["results"])}
        assert any("does not know" in note and word in note for note in comparison["rows"][0]["notes"])


@pytest.mark.parametrize(("what", "word"), [("method", "cupti"), ("mode", "mode jvp")])
def test_its_rows_never_take_the_place_of_the_known_ones_beside_them(tmp_path, what, word):
    now, unknown = later(None), later(what)
    for result in unknown["results"]:
        result["time_us"] *= 3
    save(tmp_path, now=now, both=now | {"results": [*now["results"], *unknown["results"]]})
    counts = run_json(tmp_path, "compare", "now", "both", code=4)["counts"]
    assert counts == run_json(tmp_path, "compare", "now", "now")["counts"] | {"incomparable": len(now["results"])}
    series = run_json(tmp_path, "history", code=0)["series"]
    assert (len(series), any(each["steps"] for each in series)) == (2 * len(now["results"]), False)
    assert word in kbench(tmp_path, "show", "both", code=0).stdout


@pytest.mark.parametrize("what", ["method", "mode", "kind"])
@pytest.mark.parametrize("complete", [False, True])
def test_it_is_not_resumed_since_saving_it_would_drop_what_is_not_known(tmp_path, what, complete):
    save(tmp_path, later=later(what) | {"complete": complete})
    before = (tmp_path / "results/later.json").read_bytes()
    assert "resume" in kbench(tmp_path, "run", "--resume=later", code=2).stderr
    assert (tmp_path / "results/later.json").read_bytes() == before
