"""`kbench history` and `kbench report`, on made-up nightly runs."""

import re
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import simulation
from harness import ROOT, kbench, run_json, write
from stored_runs import made_up, nightly_run

from kbench.records import store
from kbench.records.history import Origin, Readings, Series
from kbench.records.schema import Environment, Shard
from kbench.records.series import load_series
from kbench.report.pictures.plots import impl_mark
from kbench.workflows.nightly.history import find_steps
from kbench.workflows.nightly.verdicts import conclude

HOSTILE = "</script><img src=x onerror=document.title=1>\"'{{7*7}}$a$"
BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """`edited` slows on day 10 with its source, and `victim` speeds up on day 20 with the driver."""
    out, rng = tmp_path_factory.mktemp("team") / "results", np.random.default_rng(0)
    out.mkdir()

    def rows(impl, time_us, **fields):
        for size in (1, 2):
            groups = simulation.processes(rng, size * time_us, 3, 15)
            yield simulation.result(groups, size, impl, work_bytes=size << 20, spread_pct=0.4, **fields)

    for day in range(30):
        results = [*rows("edited", 110 if day >= 10 else 100, impl_hash=str(day >= 10))]
        results += [*rows("victim", 40 if day >= 20 else 50), *rows(HOSTILE, 20, op="histogram")]
        if day == 29:
            results[-1] = simulation.result([], 2, HOSTILE, op="histogram", status="wrong", message=HOSTILE)
        run = made_up(day, results, driver="590" if day >= 20 else "580")
        conclude(run, store.entries(out), print)
        store.save(run, out / f"{run.id}.json")
    write(out / "notes.json", "[]")
    return out.parent


def test_each_step_names_its_commits_and_its_cause(folder):
    found = {each["impl"]: each["steps"] for each in run_json(folder, "history", code=0)["series"]}
    (up,), (down,) = found["edited"], found["victim"]
    assert (up["from_commit"][:8], up["to_commit"][:8], round(up["change_pct"])) == ("00000009", "00000010", 10)
    assert (up["code"], up["environment"]) == (["the impl's source"], [])
    assert (down["index"], down["code"], down["environment"], found[HOSTILE]) == (20, [], ["driver 580 -> 590"], [])
    done = kbench(folder, "history", "vectorsum", "--impl=edited", code=0)
    assert re.search(r"size=1 +30 +110 us +[▁▂]{10}[▇█]{20}\n", done.stdout)
    assert "commits 00000009..00000010: the code changed" in " ".join(done.stdout.split())
    assert ("victim" in done.stdout, "Passing over results/notes.json" in done.stderr) == (False, True)
    assert re.search(r"wrong +\S+x\n", kbench(folder, "history", "histogram", code=0).stdout)


def test_nothing_to_show_is_said(folder, tmp_path):
    for command in ("history", "report", "bisect"):
        assert "no timed runs in results" in kbench(tmp_path, command, code=4).stderr
    assert "Did you mean vectorsum?" in kbench(folder, "history", "vectorsun", code=2).stderr
    assert "must end in .html" in kbench(folder, "report", "vectorsum", code=2).stderr
    assert "has no step" in kbench(folder, "bisect", "histogram", code=4).stderr


def test_a_history_read_by_several_processes_is_the_same(folder, monkeypatch):
    whole = kbench(folder, "history", "--json", code=0)
    monkeypatch.setattr("kbench.records.series._FILES_PER_BATCH", 7)
    for pool in (ProcessPoolExecutor, Mock(side_effect=OSError("no semaphores"))):
        monkeypatch.setattr("concurrent.futures.ProcessPoolExecutor", pool)
        in_parts = kbench(folder, "history", "--json", code=0)
        assert (in_parts.stdout, in_parts.stderr) == (whole.stdout, whole.stderr)


def test_runs_count_once_in_order_of_time_and_as_they_are_now(tmp_path):
    for name, day, time_us in [("a", 2, 30.0), ("b", 0, 10.0), ("c", 1, 20.0), ("copy", 1, 20.0)]:
        run = made_up(day, [simulation.result([[time_us]], shard=day)])
        run.shards = [Shard("0"), Shard("1", environment=Environment(device="H100", uuid="other"))]
        store.save(run, tmp_path / f"{name}.json")
    (series,), _ = load_series(tmp_path, print)
    assert series.readings.times_us.tolist() == [10, 20, 30]
    assert [each.environment.uuid for each in series.readings.origins] == ["GPU-1", "other", "GPU-1"]
    for name, old, new in [("a", '"time_us": 30', '"time_us": 31'), ("b", '"samples_us": [', '"samples_us": {')]:
        (tmp_path / f"{name}.json").write_text((tmp_path / f"{name}.json").read_text().replace(old, new))
    (series,), entries = load_series(tmp_path, (warnings := []).append)
    assert series.readings.times_us.tolist() == [20, 31]
    assert ["b.json: cut short or not JSON" in each for each in warnings] == [True]
    assert store.entries(tmp_path, entries) == store.entries(tmp_path)


def steps_in(levels, seed):
    times = np.array(levels) * (1 + 0.004 * simulation.heavy_tailed(np.random.default_rng(seed), len(levels)))
    origins, blank = np.full(len(times), Origin("r", "", simulation.H100)), np.full(len(times), None)
    codes = np.fromiter([("", "", "")] * len(times), object)
    readings = Readings(origins, np.full(len(times), "pass"), times, np.full(len(times), 0.3), blank, codes)
    return [step.index for step in find_steps(Series("H100", "op", "k", {}, None, "fwd", readings))]


def test_steps_are_found_where_they_are_and_noise_has_none():
    assert sum(bool(steps_in([100] * 365, seed)) for seed in range(200)) <= 4
    assert sum(steps_in([100] * 200 + [105] * 165, seed) == [200] for seed in range(50)) >= 48
    assert steps_in([100] * 200 + [110] * 3 + [100] * 162, 0) == [200, 203]
    assert steps_in([100] * 20 + [130] + [100] * 20, 0) == []
    assert (steps_in([100, 130], 0), steps_in([100], 0)) == ([1], [])


def test_the_report_is_one_file_in_the_order_of_what_matters(folder):
    kbench(folder, "report", "all.html", code=0)
    page = (folder / "all.html").read_text()
    marks = ["1 row to look at", "Latest times", "vectorsum: time by case", "vectorsum: roofline", 'class="band"']
    assert [page.index(mark) for mark in marks] == sorted(page.index(mark) for mark in marks)
    assert (page.count("<figure"), page.count('class="base"'), page.count('class="up"')) == (6, 6, 2)
    assert not re.search(r'<img|https?:|(src|href)="[^#]', page)
    kbench(folder, "report", "one.html", "--op=vectorsum", "--impl=victim", code=0)
    assert not re.search("edited|histogram", (folder / "one.html").read_text())


def test_a_filtered_report_leaves_out_the_suites_without_those_rows(tmp_path):
    nightly_run(tmp_path, 0, {"k": 100, "other": 100}, suite="sums")
    nightly_run(tmp_path, 1, {"k": 100, "histogram/k": 100}, suite="both")
    kbench(tmp_path, "report", "--op=histogram", code=0)
    assert "sums on" not in (tmp_path / "results/report.html").read_text()


def test_a_plain_run_has_a_report_too(tmp_path):
    (tmp_path / "results").mkdir()
    shutil.copy(ROOT / "tests/data/failures-v1.json", tmp_path / "results")
    kbench(tmp_path, "report", code=0)
    assert "to look at" in (tmp_path / "results/report.html").read_text()


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
@pytest.mark.parametrize(
    ("menu", "choice", "figures"), [("impl", impl_mark(HOSTILE), 2), ("op", "vectorsum", 4)], ids=["impl", "op"]
)
def test_in_a_browser_the_filters_work_and_names_stay_text(folder, tmp_path, menu, choice, figures):
    kbench(folder, "report", tmp_path / "r.html", code=0)
    user = f"""<script>
        const menu_ = document.getElementById("{menu}");
        menu_.value = "{choice}";
        menu_.dispatchEvent(new Event("change"));
        const seen = query => [...document.querySelectorAll(query)].filter(each => each.getClientRects().length);
        document.title += ": " + [seen("figure").length, seen(".overview").length, document.images.length];
    </script>"""
    (tmp_path / "r.html").write_text((tmp_path / "r.html").read_text().replace("</body>", f"{user}</body>"))
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    command = [BROWSER, "--headless", "--no-sandbox", "--disable-gpu", *quiet, f"--user-data-dir={tmp_path}/user"]
    dom = subprocess.run([*command, "--dump-dom", (tmp_path / "r.html").as_uri()], capture_output=True, text=True)
    assert f"<title>kbench report: {figures},1,0</title>" in dom.stdout
    assert "<b>&lt;/script&gt;&lt;img src=x onerror=document.title=1&gt;\"'{{7*7}}$a$</b>" in dom.stdout
