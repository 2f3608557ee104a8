"""How quiet, how keen and how quick nightly runs are.

python tests/benchmarks/nightly.py simulated large                  # on any machine
python tests/benchmarks/nightly.py unchanged --keep DIR             # five runs on a GPU; repeat after a reboot
python tests/benchmarks/nightly.py planted --keep DIR               # after those
python tests/benchmarks/nightly.py builtin                          # the built-in suite; repeat it for warm caches
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
import numpy as np
import simulation
from compare import SLOWED
from harness import ROOT, kbench, saved_runs, start, write
from simulated_year import year
from stored_runs import made_up

from kbench.records.encode import run_csv, run_json
from kbench.records.profile import Launch

RESULTS = b'\n "results": '
SHORT = """
    [ops.vectorsum]
    impls = ["mine", "two_pass"]
    cases = [0, 3]
    [ops.histogram]
    impls = ["lane_counters"]
    cases = [0, "last"]
    [ops.conv2d]
    impls = ["fft_fused"]
    cases = [0]
"""


def one_nightly_run(folder, what, wanted):
    # It imports torch, whose memory `large` would count as the commands' own.
    from timing import report

    began = time.perf_counter()
    done = kbench(folder, "nightly", "--json")
    night, seconds = json.loads(done.stdout), time.perf_counter() - began
    again = sum(bool(result["remeasured"]) for result in night["results"])
    figure = f"exit {done.returncode} in {seconds:.0f} s, {night['counts']}, {again} measured again"
    report(f"{what} on {night['environment']['uuid'][:12]}", figure, f"exit {wanted}", done.returncode == wanted)
    for row in (row for row in night["rows"] if row["verdict"] not in ("same", "new")):
        print("    ", *(row[name] for name in ("impl", "case", "verdict", "change_pct", "margin_pct", "notes")))


def idling(folder, cycles):
    write(folder / "impls/vectorsum/mine.py", SLOWED.format(root=str(ROOT), cycles=cycles))


def unchanged(folder):
    write(folder / "suites/nightly.toml", SHORT)
    idling(folder, 0)
    for _ in range(5):
        one_nightly_run(folder, "unchanged", 0)


def planted(folder):
    """5% of the 22 us sum, spent idling."""
    plain = saved_runs(folder)[0]["results"][1]
    idling(folder, round(0.05 * plain["time_us"] * plain["telemetry"]["sm_clock_max_mhz"]))
    one_nightly_run(folder, "5% planted", 3)
    one_nightly_run(folder, "the night after", 3)
    kbench(folder, "baseline", "accept", "vectorsum", "--impl=mine", "--note=planted", code=0)
    one_nightly_run(folder, "accepted", 0)
    source = folder / "impls/vectorsum/mine.py"
    source.write_text(source.read_text().replace("value.to(tl.float32)", "1.001 * value.to(tl.float32)"))
    one_nightly_run(folder, "a wrong result", 1)


def builtin(folder):
    one_nightly_run(folder / "builtin", "the built-in suite", 0)


def simulated(_):
    with ProcessPoolExecutor() as pool:
        for name, options in (("one GPU", {}), ("another GPU each night", {"other_gpus": True})):
            for seed, found in enumerate(pool.map(partial(year, **options), range(10))):
                print(f"365 nights of 200 rows, {name}, seed {seed}: {found}", flush=True)


def large(folder):
    rng, kernels = np.random.default_rng(0), [Launch(kind="kernel", name="k", time_us=1, grid=(1, 1, 1))] * 3
    times = simulation.table_times(rng, 200)
    rows = [
        simulation.result(
            np.round(simulation.processes(rng, time_us, 3, 20), 3).tolist(),
            1 + row % 10,
            f"impl{row // 10 % 5}",
            op=f"op{row // 50}",
            kernels=kernels,
            spread_pct=0.5,
            work_bytes=(1 + row % 10) << 20,
        )
        for row, time_us in enumerate(times)
    ]
    (out := folder / "results").mkdir(exist_ok=True)
    for result in rows:
        result.time_us, result.verdict = 0.125, "same"
    # Encoding every run's samples and syncing every file would take longer than all that is measured.
    body, table = run_json(made_up(0, rows)).partition(RESULTS)[2], run_csv(made_up(0, rows))
    body = body.replace(b"%", b"%%").replace(b'"time_us": 0.125', b'"time_us": %r')
    for day in range(3650):
        times *= 1 + 0.08 * rng.choice([-1, 0, 1], len(times), p=[0.002, 0.996, 0.002])
        measured = times * (1 + 0.004 * simulation.heavy_tailed(rng, 200))
        run = made_up(day, rows)
        run.night.adopted, run.results = 0 if day else len(rows), rows[:1]
        text = run_json(run).partition(RESULTS)[0] + RESULTS + body % (*(round(each, 3) for each in measured.tolist()),)
        (out / f"{run.id}.json").write_bytes(text if day else text.replace(b'"same"', b'"new"'))
        (out / f"{run.id}.csv").write_text(table)
        for command in ("history", "report") if day + 1 in (365, 3650) else ():
            print(f"{command} on {day + 1} runs of 200 results: {timed_command(folder, command)}", flush=True)


def timed_command(folder, *args):
    began, process = time.perf_counter(), start(folder, *args)
    process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.stderr.read()
    cpu = f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU time on {len(os.sched_getaffinity(0))} cores"
    return f"{time.perf_counter() - began:.1f} s, {cpu}, {usage.ru_maxrss >> 10} MiB"


def main():
    parts = {part.__name__: part for part in (simulated, large, unchanged, planted, builtin)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this folder, and leave the runs there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = args.keep or Path(name)
        (folder / "builtin").mkdir(parents=True, exist_ok=True)
        for part in args.parts:
            parts[part](folder)


if __name__ == "__main__":
    main()
