"""What a nightly run is red for, and what moves the baseline."""

import shutil
import xml.etree.ElementTree as ET

import pytest
from harness import ROOT, kbench, run_json, saved_runs
from hypothesis import given, settings
from hypothesis import strategies as st
from simulated_year import year
from stored_runs import exits, nightly_run

from kbench import amounts
from kbench.errors import UserError
from kbench.records import store
from kbench.records.schema import Method
from kbench.report.nightly.junit import nightly_junit
from kbench.report.nightly.summary import nightly_markdown, nightly_text
from kbench.stats.search import first_changed
from kbench.workflows.nightly.rules import nightly_rules
from kbench.workflows.nightly.stored import prune


def verdicts(judged):
    return {row.impl: row.verdict for row in judged[1].rows}


def test_a_row_that_jumps_about_is_noisy_and_no_regression(tmp_path):
    for day, time_us in enumerate([100, 125, 98, 122]):
        nightly_run(tmp_path, day, {"k": time_us, "calm": 100})
    run, comparison = nightly_run(tmp_path, 4, {"k": 124, "calm": 100})
    assert (run.night.exit_code, {row.impl: row.noisy for row in comparison.rows}) == (0, {"k": True, "calm": False})
    assert "Noisy" in nightly_markdown(run, comparison)


def test_a_step_is_red_on_every_nightly_run_until_it_is_undone(tmp_path):
    assert exits(tmp_path, [100, 101, 99, *[130] * 35, 100, 130]) == [0, 0, 0, *[3] * 35, 0, 3]


def test_a_step_that_new_processes_do_not_show_is_not_reported(tmp_path):
    exits(tmp_path, [100, 101, 99])
    run, _ = nightly_run(tmp_path, 3, {"k": 130}, again={"k": 100})
    assert (run.night.exit_code, run.results[0].remeasured > 0) == (0, True)


def test_slow_drift_is_caught_against_the_baseline(tmp_path):
    codes = exits(tmp_path, [100 * 1.01**day for day in range(11)])
    assert (codes[:2], codes[6:]) == ([0, 0], [3] * 5)


def test_thresholds_go_by_impl_and_then_by_op(tmp_path):
    thresholds = {"": 50, "vectorsum": 20, "vectorsum/exact": 5}
    nightly_run(tmp_path, 0, {"exact": 100, "loose": 100, "histogram/other": 100})
    judged = nightly_run(tmp_path, 1, {"exact": 110, "loose": 110, "histogram/other": 130}, thresholds=thresholds)
    assert verdicts(judged) == {"exact": "slower", "loose": "same", "other": "same"}


@pytest.mark.parametrize("now", [{"gone": "wrong"}, {"gone": "skipped"}, {}])
@pytest.mark.parametrize("op", ["vectorsum", "histogram"])
def test_what_passed_and_no_longer_does_is_a_failure(tmp_path, op, now):
    nightly_run(tmp_path, 0, {"k": 100, f"{op}/gone": 100})
    times = {"k": 100, **{f"{op}/{impl}": status for impl, status in now.items()}}
    run, comparison = nightly_run(tmp_path, 1, times)
    assert (run.night.exit_code, ET.fromstring(nightly_junit(run, comparison)).get("failures")) == (1, "1")
    kbench(tmp_path, "baseline", "accept", "--note=dropped", code=2 if "wrong" in now.values() else 0)
    assert nightly_run(tmp_path, 2, times)[0].night.exit_code == ("wrong" in now.values())


def test_another_gpu_or_method_has_a_baseline_of_its_own_and_another_op_needs_accepting(tmp_path):
    nightly_run(tmp_path, 0, {"k": 100})
    assert verdicts(nightly_run(tmp_path, 1, {"k": 300}, device="A100")) == {"k": "new"}
    assert verdicts(nightly_run(tmp_path, 2, {"k": 50}, row={"method": Method(cache="warm")})) == {"k": "new"}
    assert exits(tmp_path, [100], 3) + exits(tmp_path, [100, 100], 4, row={"op_hash": "edited"}) == [0, 4, 4]
    kbench(tmp_path, "baseline", "accept", "--note=a new tolerance", code=0)
    assert exits(tmp_path, [100], 6, row={"op_hash": "edited"}) == [0]
    assert len(run_json(tmp_path, "baseline", code=0)["rows"]) == 3


def test_accepting_one_row_leaves_the_others_red_and_set_replaces_all(tmp_path):
    first, _ = nightly_run(tmp_path, 0, {"a": 100, "b": 100})
    nightly_run(tmp_path, 1, {"a": 130, "b": 130})
    assert "unknown impl 'c'" in kbench(tmp_path, "baseline", "accept", "--impl=c", "--note=x", code=2).stderr
    kbench(tmp_path, "baseline", "accept", "--impl=a", "--case=size=1", "--note=safer", code=0)
    assert verdicts(nightly_run(tmp_path, 2, {"a": 130, "b": 130})) == {"a": "same", "b": "slower"}
    assert {row["impl"]: row["note"] for row in run_json(tmp_path, "baseline")["rows"]} == {"a": "safer", "b": None}
    kbench(tmp_path, "baseline", "set", first.id, code=0)
    assert verdicts(nightly_run(tmp_path, 3, {"a": 130, "b": 130})) == {"a": "slower", "b": "slower"}


def test_a_red_nightly_run_from_another_folder_can_be_the_baseline(tmp_path):
    exits(tmp_path / "there", [100, 130])
    kbench(tmp_path, "baseline", "set", max((tmp_path / "there/results").glob("*.json")), code=0)
    assert exits(tmp_path, [130, 170], 2) == [0, 3]


def test_an_incomplete_nightly_run_is_no_baseline_and_a_lost_baseline_is_not_replaced(tmp_path):
    assert exits(tmp_path, [50], complete=False) + exits(tmp_path, [100, 100], 1) == [4, 0, 0]
    (tmp_path / f"results/{saved_runs(tmp_path)[1]['id']}.json").write_text("{")
    with pytest.raises(UserError, match="part of the baseline, and is missing or damaged"):
        exits(tmp_path, [130], 3)
    kbench(tmp_path, "baseline", "set", code=0)
    assert exits(tmp_path, [130], 3) == [3]


def test_retention_keeps_the_baseline_and_all_that_is_not_this_suites(tmp_path):
    kept = [nightly_run(tmp_path, 0, {"k": 100}), nightly_run(tmp_path, 1, {"k": 100}, suite="other")]
    kept += [nightly_run(tmp_path, 2, {"k": 100, "added": 5})]
    kept += [nightly_run(tmp_path, day, {"k": 100, "added": 5}) for day in range(3, 9)][-2:]
    assert prune(store.entries(tmp_path / "results"), kept[-1][0], 2) == 4
    assert {path.stem for path in (tmp_path / "results").iterdir()} == {run.id for run, _ in kept}


def test_two_machines_folders_merge_by_copying(tmp_path):
    exits(tmp_path / "one", [100, 100])
    exits(tmp_path / "two", [200, 200, 200], device="A100")
    shutil.copytree(tmp_path / "two/results", tmp_path / "one/results", dirs_exist_ok=True)
    series = run_json(tmp_path / "one", "history", code=0)["series"]
    assert {each["device"]: len(each["points"]) for each in series} == {"H100": 2, "A100": 3}
    assert exits(tmp_path / "one", [200], 5, device="A100") + exits(tmp_path / "one", [200], 6) == [0, 3]


def test_names_stay_text_in_the_summaries(tmp_path):
    name = "<b>|`x`\x1b[2J\uffff]]> @all"
    nightly_run(tmp_path, 0, {name: 100}, suite=name)
    run, comparison = nightly_run(tmp_path, 1, {name: 130}, suite=name)
    (case,) = ET.fromstring(nightly_junit(run, comparison)).iter("testcase")
    assert case.get("classname").startswith("vectorsum.<b>|`x`")
    table = next(line for line in nightly_markdown(run, comparison).splitlines() if "| slower |" in line)
    assert ("<b>" in table, "@all" in table, table.replace("\\|", "").count("|")) == (False, False, 10)
    assert "\x1b" not in nightly_text(run, comparison, [], 80, colour=False)


def test_a_short_year_has_no_false_alarm_and_finds_its_steps():
    found = year(seed=0, nights=40, rows=80, probes=5)
    assert (found["false red nights"], min(found["edited"], found["still red"]) >= 0.95) == (0, True)


def test_a_baseline_of_schema_1_keeps_its_rows_and_verdicts(tmp_path):
    shutil.copytree(ROOT / "tests/data/nights-v1", tmp_path / "results")
    rows = run_json(tmp_path, "baseline", code=0)["rows"]
    assert {row["note"] for row in rows} == {None, "planted"}
    assert any(series["steps"] for series in run_json(tmp_path, "history", code=0)["series"])


def test_a_nightly_runs_settings_of_schema_1_open_whole():
    rules = nightly_rules(str(ROOT / "tests/data/night-suite-v1.toml"))
    assert (rules.thresholds, rules.budget_s, rules.keep) == ({"": 3, "conv2d": 5, "histogram/torch": 15}, 5400, 90)


@pytest.mark.parametrize(
    ("written", "seconds"), [("90", 90), (90, 90), ("1h30m", 5400), ("1.5 h", 5400), ("5min", 300), ("01:30:00", 5400)]
)
def test_durations_as_people_write_them(written, seconds):
    assert amounts.duration_s("--budget", written) == seconds


@pytest.mark.parametrize("written", ["", "0", "-5", "5ms", "1:30", "1e9", "nan", "9" * 400, "5 5"])
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(UserError):
        amounts.duration_s("--budget", written)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(0, 39))
def test_the_search_closes_in_on_the_change_whatever_cannot_be_measured(broken, culprit):
    broken, culprit = [False, *broken[1:], False], 1 + culprit % len(broken)
    low, high = first_changed(len(broken), lambda index: None if broken[index] else index >= culprit)
    assert (low < culprit <= high, all(broken[low + 1 : high]), broken[low] or broken[high]) == (True, True, False)
