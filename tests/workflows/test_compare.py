"""`kbench compare` on stored runs."""

import csv
import io
import json
import subprocess
import sys

import msgspec
import pytest
from harness import ROOT, environment, kbench, own_op, run_json, sum_impl
from simulation import H100, result, run

from kbench.records import store
from kbench.records.schema import Finding, Method, Telemetry


def timed(time_us, size=1, **fields):
    return result([[time_us * (1 + offset)] * 9 for offset in (0, 0.0005, -0.0005)], size, **fields)


def failing(status, size=1, **fields):
    return result([], size, status=status, message="why", **fields)


def save(folder, *runs):
    (folder / "results").mkdir(exist_ok=True)
    for hour, each in enumerate(runs):
        each.started = f"2026-01-01T0{hour}:00:00+00:00"
        store.save(each, folder / "results" / f"{each.id}.json")


def compare(folder, a, b, *flags, code, **fields):
    save(folder, run(a, "a"), run(b, "b", **fields))
    return run_json(folder, "compare", "a", "b", *flags, code=code)


def verdicts(comparison):
    return [row["verdict"] for row in comparison["rows"]]


def test_the_worst_rows_come_first_in_every_format(tmp_path):
    a = [*(timed(1000, size) for size in range(1, 7)), failing("wrong", 7), timed(1000, 9)]
    b = [timed(time, size) for size, time in enumerate((1000, 800, 1100, 1500, 1019), 1)]
    b += [failing("crash", 6, reproduce="kbench run again"), timed(1000, 7), timed(1000, 8)]
    comparison = compare(tmp_path, a, b, code=1)
    expected = ["broken", "slower", "slower", "inconclusive", "faster", "fixed", "new", "missing", "same"]
    assert verdicts(comparison) == expected
    worst = comparison["rows"][1]
    assert (worst["op"], worst["impl"], worst["case"], worst["change_pct"]) == ("vectorsum", "k", {"size": 4}, 50)
    assert worst["low_pct"] < 50 < worst["high_pct"]
    assert comparison["geomean_change_pct"] == pytest.approx(100 * ((0.8 * 1.1 * 1.5 * 1.019) ** 0.2 - 1), abs=0.01)

    table, markdown, sheet = (
        kbench(tmp_path, "compare", "--format", form, code=1).stdout for form in ("table", "markdown", "csv")
    )
    assert [row["verdict"] for row in csv.DictReader(io.StringIO(sheet))] == expected
    assert [line.split(" | ")[7] for line in markdown.splitlines() if line.startswith("| vectorsum")] == expected
    assert [line.split()[-1] for line in table.splitlines() if line.startswith("  size=")] == expected
    assert "1 broken, 2 slower, 1 inconclusive" in table
    assert "  kbench run again" in table
    assert "--case size=5" in comparison["rows"][3]["settle"]
    assert max(len(line) for line in table.splitlines() if not line.startswith("  kbench")) <= 80


@pytest.mark.parametrize(
    ("a", "b", "flags", "expected", "code"),
    [
        ([timed(1000)], [timed(1001)], [], ["same"], 0),
        ([timed(1000)], [timed(1100)], [], ["slower"], 3),
        ([timed(1000)], [timed(1100)], ["--threshold", "15%"], ["same"], 0),
        ([timed(1000)], [timed(1019)], [], ["inconclusive"], 0),
        ([timed(1000)], [timed(1019)], ["--strict"], ["inconclusive"], 4),
        ([timed(1000)], [timed(1000, findings=[Finding("stale-cache", "")])], ["--strict"], ["same"], 1),
        ([timed(1000)], [failing("wrong")], [], ["broken"], 1),
        ([failing("wrong")], [failing("wrong")], [], ["broken"], 1),
        ([failing("wrong")], [timed(1000)], [], ["fixed"], 0),
        ([timed(1000)], [failing("skipped")], [], ["missing"], 1),
        ([failing("skipped")], [failing("skipped")], [], [], 4),
        ([timed(1000), timed(1000, 2)], [timed(1000)], [], ["missing", "same"], 0),
        ([timed(1000)], [timed(1000, 2)], [], ["new", "missing"], 4),
        ([timed(1000)], [result([[9000.0]])], [], ["inconclusive"], 0),
        ([timed(1000)], [result([[9000.0] * 500])], [], ["inconclusive"], 0),
        ([timed(1e-300)], [timed(1e300)], [], ["incomparable"], 4),
        ([timed(0)], [timed(1000)], ["--force"], ["incomparable"], 4),
        ([timed(1000)], [result([])], [], ["incomparable"], 4),
        ([timed(1000)], [timed(1500, method=Method(cache="warm"))], [], ["incomparable"], 4),
        ([timed(1000)], [timed(1500, op_hash="other")], [], ["incomparable"], 4),
        ([timed(1000)], [timed(1500, op_hash="other")], ["--force"], ["slower"], 3),
    ],
)
def test_verdicts_and_exit_codes(tmp_path, a, b, flags, expected, code):
    assert verdicts(compare(tmp_path, a, b, *flags, code=code)) == expected


@pytest.mark.parametrize(("damaged", "said"), [(timed(0), "the time 0.0"), (result([]), "the time null")])
def test_a_stored_time_that_cannot_be_is_named(tmp_path, damaged, said):
    (row,) = compare(tmp_path, [damaged], [timed(1000)], code=4)["rows"]
    assert row["notes"] == [f"the run a is damaged: it has {said} for this row"]


@pytest.mark.parametrize("names", [[], ["main"], ["main", "latest"], ["main", "change"]])
def test_the_run_before_a_damaged_one_is_not_judged_in_its_place(tmp_path, names):
    ids = [f"20260101-0{hour}0000-abcdef" for hour in range(3)]
    tagged = zip((1000, 1000, 2000), ids, ("main", "change", "change"), strict=True)
    save(tmp_path, *(run([timed(time_us)], name, tag=tag) for time_us, name, tag in tagged))
    kbench(tmp_path, "compare", *names, code=3)
    last = tmp_path / f"results/{ids[2]}.json"
    last.write_bytes(last.read_bytes()[:300])
    assert f"{last.name} is damaged" in kbench(tmp_path, "compare", *names, code=4).stderr
    kbench(tmp_path, "compare", "main", ids[1], code=0)


def test_another_gpu_model_is_incomparable_and_another_driver_is_shown(tmp_path):
    def against(*flags, code, **changes):
        changed = msgspec.structs.replace(H100, **changes)
        return compare(tmp_path, [timed(1000)], [timed(1500)], *flags, code=code, environment=changed)

    assert against(device="A100", code=4)["differences"] == ["device H100 -> A100"]
    against("--force", device="A100", code=3)
    against("--force", device="Xeon", device_type="cpu", code=4)
    assert against(driver="590", code=3)["rows"][0]["notes"] == ["driver 580 -> 590"]
    table = kbench(tmp_path, "compare").stdout
    assert table.index("Differs: driver 580 -> 590") < table.index("verdict")


def test_a_changed_row_says_what_else_differs_or_that_nothing_does(tmp_path):
    a, b = ([timed(time, 1, peak_memory_bytes=1 << 20), timed(time, 2)] for time in (1000, 2000))
    a[0].telemetry, b[0].telemetry = (
        Telemetry(1980, 1980, throttle_reasons=()),
        Telemetry(1230, 1980, throttle_reasons=("power-cap",)),
    )
    a[0].processes[0].tuning, b[0].processes[0].tuning = {"k": "BLOCK: 64"}, {"k": "BLOCK: 128"}
    b[0].impl_hash, b[0].peak_memory_bytes = "edited", 1 << 30
    a.append(timed(1000, 3, peak_memory_bytes=0))
    b.append(timed(1000, 3, peak_memory_bytes=1 << 20))
    assert [row["notes"] for row in compare(tmp_path, a, b, code=3)["rows"]] == [
        [
            "the impl's source changed",
            "SM clock 1980 -> 1230-1980 MHz",
            "throttling none -> power-cap",
            "tuned configuration (BLOCK: 64) -> (BLOCK: 128)",
            "peak memory 1.00 MiB -> 1.00 GiB",
        ],
        ["nothing else that kbench records differs"],
        ["peak memory 0 B -> 1.00 MiB"],
    ]


def test_alone_it_takes_the_last_two_comparable_runs(tmp_path):
    other_gpu = msgspec.structs.replace(H100, device="A100")
    runs = [
        run([timed(1)], "oldest"),
        run([timed(1000)], "a", tag="before"),
        run([timed(1)], "x", environment=other_gpu),
    ]
    runs += [run([timed(1000)], "b"), run([timed(1, 2)], "unrelated"), run([failing("wrong")], "checks", kind="test")]
    save(tmp_path, *runs)
    (tmp_path / "results/damaged.json").write_text('{"schema": 1, "id"')
    done = kbench(tmp_path, "compare", "--json", code=0)
    assert (json.loads(done.stdout)["a"], json.loads(done.stdout)["b"]) == ("a (before)", "b")
    assert "Passing over unrelated" in done.stderr
    assert run_json(tmp_path, "compare", "before", code=0)["b"] == "b"
    assert run_json(tmp_path, "compare", "results/a.csv", "latest", code=4)["b"] == "unrelated"
    assert "no two runs" in kbench(tmp_path, "compare", "--out", "elsewhere", code=4).stderr


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("a b --threshold 0.02", "could mean 0.02% or 2%"),
        ("a b --threshold lots", "give a percentage"),
        ("a b --op vectorsun", "Did you mean vectorsum?"),
        ("a b --budget 5", "belongs to a live comparison"),
        ("a gone.json", "gone.json: no such file"),
        ("a k.py", "Give two runs, or two impls"),
        ("torch", "needs two sides"),
        ("torch torch", "Name it with --op"),
        ("torch fft_tilde --op conv2d", "Did you mean fft_tiled"),
        ("git:HEAD", "not in a git repository"),
    ],
)
def test_bad_usage(tmp_path, args, said):
    save(tmp_path, run([timed(1)], "a"), run([timed(1)], "b"))
    assert said in kbench(tmp_path, "compare", *args.split(), code=2).stderr


def test_users_text_stays_text(tmp_path):
    name = "=a|b\x1b[2J<i>@team"
    compare(tmp_path, [timed(1000, impl=name)], [timed(1019, impl=name)], code=0)
    table, markdown, sheet = (
        kbench(tmp_path, "compare", "--format", form).stdout for form in ("table", "markdown", "csv")
    )
    assert "\x1b" not in table + markdown + sheet
    assert r"| =a\|b\\x1b\[2J&lt;i&gt;@&#8203;team |" in markdown
    assert next(csv.DictReader(io.StringIO(sheet)))["impl"].startswith("'=")


def test_the_advice_for_an_edited_impl_is_a_live_comparison_with_its_commit(tmp_path):
    committed = msgspec.structs.replace(H100, git_commit="0123456789abcdef", git_dirty=False)
    save(tmp_path, run([timed(1000)], "a", environment=committed), run([timed(1019, impl_hash="edited")], "b"))
    (row,) = run_json(tmp_path, "compare", code=0)["rows"]
    assert row["settle"] == "kbench compare git:0123456789ab k --op vectorsum --case size=1"


def test_it_imports_no_torch(tmp_path):
    reference = ROOT / "tests/data/run-v1.json"
    command = [sys.executable, "-X", "importtime", "-m", "kbench", "compare", reference, reference]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=True)
    assert "Geometric mean +0.0%" in done.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_real_runs_in_which_one_impl_goes_one_breaks_and_one_was_only_a_guest(tmp_path):
    own_op(tmp_path, cases="benchmark = [{ size = 8 }]\ntest = [{ size = 3 }]")
    gone = sum_impl(tmp_path / "impls/double/gone.py", "return 2 * x")
    sum_impl(tmp_path / "guest.py", "return 2 * x")
    kbench(tmp_path, "run", "double", "--impl=torch", "--impl=gone", "--impl=guest.py", "--tag=before", code=0)
    gone.unlink()
    sum_impl(tmp_path / "impls/double/torch.py", "return x * (2 + len(x) % 2)")
    kbench(tmp_path, "run", "double", code=1)
    rows = {(row["impl"], row["role"]): row for row in run_json(tmp_path, "compare", code=1)["rows"]}
    assert [(key, row["verdict"], row["a_status"]) for key, row in rows.items() if row["fails"]] == [
        (("torch", "test"), "broken", "pass"),
        (("gone", "benchmark"), "missing", "pass"),
    ]
    assert rows["guest", "benchmark"]["notes"] == ["B never asked for it"]
    backwards = run_json(tmp_path, "compare", "latest", "before")["rows"]
    assert [row["verdict"] for row in backwards if row["role"] == "test"] == ["fixed"]
