"""Several methods and modes in one run, through every command that reads or makes runs."""

import json
import xml.etree.ElementTree as ET

import pytest
import simulation
from harness import codes, commit, git, kbench, run_json, write
from small_ops import said, write_op

import kbench as api
from kbench.engine.ranks import add_rank_findings
from kbench.records import store
from kbench.records.schema import Method

# The fake clock counts what a call sleeps. Only the backward pass of this one does.
SLOW_BACKWARD = "y = 2 * x\nif y.requires_grad:\n    y.register_hook(lambda _: time.sleep({}))\nreturn y"
BOTH = ["--method=held,loop", "--mode=fwd,bwd"]
VARIANTS = [("host", "fwd"), ("loop", "fwd"), ("host", "bwd"), ("loop", "bwd")]


@pytest.fixture(autouse=True)
def op(tmp_path, monkeypatch):
    # A loop of one call keeps these tests quick.
    monkeypatch.setattr("kbench.worker.batches._MOST_BYTES", 1)
    slow_backward(tmp_path, 1e-4)


def slow_backward(folder, seconds):
    extra = "def tolerance(x):\n    return 0"
    impls = {"k": SLOW_BACKWARD.format(seconds)}
    write_op(folder, "x", "torch.randn(32, 32)", "2 * x", impls, top="import time", extra=extra, cases="stress = []")


def variants(rows, field=None):
    found = [(row["method"]["name"], row["mode"]) for row in rows]
    return dict(zip(found, (row[field] for row in rows), strict=True)) if field else found


def test_a_run_shows_its_methods_side_by_side_and_every_format_tells_the_rows_apart(tmp_path):
    run = run_json(tmp_path, "run", "op", "--impl=k", "--impl=eager", "--method= held, LOOP", "--mode=fwd,bwd", code=0)
    assert variants(run["results"][::2]) == VARIANTS and run["baselines"] == {"op": "eager"}
    text = kbench(tmp_path, "show", "--plot=times.svg", code=0).stdout
    assert text.count("held  speedup") == text.count("loop  speedup") == 2 and "0.09" in text
    assert "mode bwd" in (tmp_path / "times.svg").read_text()
    assert [line.split(",")[-2] for line in kbench(tmp_path, "show", "--format=csv").stdout.splitlines()[::4]] == [
        "mode",
        "fwd",
        "bwd",
    ]
    kbench(tmp_path, "report", code=0)
    opening = (tmp_path / "results/report.html").read_text().split('id="latest"')[1].split("<details")[0]
    assert (opening.count("<svg"), opening.count("<table"), "bwd, loop" in opening) == (1, 1, True)
    assert len(run_json(tmp_path, "history")["series"]) == 8


def test_rows_are_compared_only_with_those_of_their_own_method_and_mode(tmp_path):
    kbench(tmp_path, "run", "op", *BOTH, "--tag=all", code=0)
    slow_backward(tmp_path, 2e-4)
    for tag, flags in (("slowed", BOTH), ("fwd", []), ("bwd", ["--mode=bwd"])):
        kbench(tmp_path, "run", "op", *flags, "--tag", tag, code=0)
    slower = {
        key
        for key, word in variants(run_json(tmp_path, "compare", "all", "slowed", code=3)["rows"], "verdict").items()
        if word == "slower"
    }
    assert slower == set(VARIANTS[2:])
    assert run_json(tmp_path, "compare", "all", "fwd", code=0)["counts"]["missing"] == 3
    assert run_json(tmp_path, "compare", "fwd", "bwd", "--force", code=4)["counts"] == {"incomparable": 1}
    assert "op k (bwd, loop)" in kbench(tmp_path, "compare", "all", "slowed").stdout
    assert ",loop,bwd" in kbench(tmp_path, "compare", "all", "slowed", "--format=csv").stdout


def test_a_live_comparison_has_a_verdict_for_each(tmp_path):
    (tmp_path / "old.py").write_text((tmp_path / "impls/op/k.py").read_text())
    slow_backward(tmp_path, 2e-4)
    rows = run_json(tmp_path, "compare", "old.py", "k", "--op=op", *BOTH, "--threshold=50", code=3)["rows"]
    assert variants(rows, "verdict") == dict(zip(VARIANTS, ["same", "same", "slower", "slower"], strict=True))


def test_a_suite_names_them_for_nightly_runs_and_bisect_follows_the_row_that_changed(tmp_path):
    write(tmp_path / "suites/nightly.toml", "method = 'held,loop'\nmode = 'fwd'\n[ops.op]\nmode = ['fwd', 'bwd']")
    write(tmp_path / ".gitignore", "results")
    git(tmp_path, "init")
    commit(tmp_path, "Add the op")
    assert variants(run_json(tmp_path, "nightly", code=0)["results"]) == VARIANTS
    slow_backward(tmp_path, 4e-4)
    slowed = commit(tmp_path, "Slow the backward pass")
    assert run_json(tmp_path, "nightly", "--junit=out.xml", code=3)["counts"] == {"slower": 2, "same": 2}
    assert len({each.get("classname") for each in ET.parse(tmp_path / "out.xml").iter("testcase")}) == 4
    assert run_json(tmp_path, "bisect", code=0)["commit"] == slowed
    kbench(tmp_path, "baseline", "accept", "--note=meant", code=0)
    assert variants(run_json(tmp_path, "baseline")["rows"], "time_us") == dict(
        zip(VARIANTS, [10, 10, 410, 410], strict=True)
    )
    assert run_json(tmp_path, "nightly", "--method=held", "--mode=bwd", code=0)["counts"] == {"same": 1}


def test_a_run_is_resumed_by_each_jobs_own(tmp_path):
    run = run_json(tmp_path, "run", "op", *BOTH, code=0)
    write(tmp_path / f"results/{run['id']}.json", json.dumps(run | {"complete": False, "results": run["results"][:1]}))
    assert variants(run_json(tmp_path, "run", "--resume=latest", code=0)["results"]) == VARIANTS


def test_profile_and_the_api_take_them(tmp_path, monkeypatch):
    rows = run_json(tmp_path, "profile", "op", *BOTH, "--plot=p.svg", "--trace=t.json", code=0)["results"]
    assert all(row["profile"]["trace"]["steps"] for row in rows) and variants(rows) == VARIANTS
    assert (
        "Backward" in rows[2]["profile"]["trace"]["steps"][0]["name"]
        and "(bwd, loop)" in (tmp_path / "t.json").read_text()
    )
    monkeypatch.chdir(tmp_path)
    run = api.run("op", method=["held", "loop"], mode="fwd,bwd")
    assert [(each.method.name, each.mode) for each in run.results] == VARIANTS


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run op --method=held,grpah", "graph"),
        ("run op --mode=backward", "bwd"),
        ("run op --mode=,", "no mode is named"),
        ("run op --method=loop,leaderboard --cache=warm", "cannot go with --cache warm"),
        ("run histogram --mode=bwd", "no backward pass"),
        ("run shared --mode=fwd_bwd", "constant and in-place"),
        ("test op --method=graph --sanitize", "--sanitize"),
        ("profile op --mode=bwd --energy", "--mode fwd_bwd"),
        ("bisect op --mode=fwd,bwd", "one --mode"),
        ("compare latest latest --mode=bwd", "stored runs"),
        ("run typo.toml", "typo.toml, line 2: unknown mode 'back'"),
    ],
)
def test_a_bad_combination_is_refused_before_any_work(tmp_path, script, words, message):
    write(tmp_path / "typo.toml", "[ops.op]\nmode = 'back'")
    write(tmp_path / "suites/shared/op.py", (tmp_path / "suites/op/op.py").read_text())
    write(tmp_path / "suites/shared/cases.toml", "constant = ['x']\nin_place = ['x']")
    assert message in kbench(tmp_path, *words.split(), code=2).stderr
    assert not script.events and not list(tmp_path.glob("results/*.json"))


def two_impls(held, graph):
    rows = [
        simulation.result(
            [[time_us * (1 + offset)] * 9 for offset in (-0.002, 0, 0.002)], impl=impl, method=Method(name)
        )
        for name, times in (("held", held), ("graph", graph))
        for impl, time_us in zip("ab", times, strict=True)
    ]
    return simulation.run(rows)


@pytest.mark.parametrize(("graph", "changes"), [((22, 20), True), ((20.2, 20), False), ((20, 22), False)])
def test_the_rank_depends_on_the_method_only_if_both_orders_are_clear(tmp_path, graph, changes):
    run = two_impls((24, 30), graph)
    for _ in range(2):
        add_rank_findings(run)
    store.save(run, tmp_path / "run.json")
    rows = run_json(tmp_path, "show", "run.json")["results"]
    assert [len(row["findings"]) for row in rows] == [changes] * 4
    if changes:
        assert "a beats b by --method held (24.0 us against 30.0 us), but b beats a" in said(
            rows[0], "rank-depends-on-method"
        )


def test_a_run_reports_a_rank_that_depends_on_the_method(tmp_path):
    write_op(tmp_path, "x", "torch.randn(32, 32)", "2 * x", {"k": "time.sleep(1e-4)\nreturn 2 * x"}, top="import time")
    looped = "any(frame.filename.endswith('loop.py') for frame in traceback.extract_stack())"
    source = (
        f"import time, traceback\ndef custom_kernel(data):\n    time.sleep(2e-4 * {looped})\n    return 2 * data[0]"
    )
    write(tmp_path / "impls/op/slow_from_python.py", source)
    rows = run_json(tmp_path, "run", "op", "--method=held,loop", "--stress=off", code=0)["results"]
    assert all("rank-depends-on-method" in codes(row) for row in rows)


@pytest.mark.parametrize(("method", "verdict", "hint"), [("held", "inconclusive", True), ("graph", "same", False)])
def test_each_method_has_its_own_noise_and_single_calls_get_the_hint_of_a_graph(tmp_path, method, verdict, hint):
    for name in "ab":
        row = simulation.result([[time_us] * 9 for time_us in (7.99, 8, 8.01)], method=Method(method))
        store.save(simulation.run([row], name), tmp_path / f"{name}.json")
    assert run_json(tmp_path, "compare", "a.json", "b.json")["rows"][0]["verdict"] == verdict
    assert ("--method graph" in kbench(tmp_path, "compare", "a.json", "b.json").stdout) == hint
