"""How steady each timing method is, and whether it agrees with other harnesses. Needs a GPU.

python tests/benchmarks/methods.py noise same planted by_hand
python tests/benchmarks/methods.py board --board DIR --submissions DIR

--board is the folder problems/pmpp_v2 of github.com/gpu-mode/reference-kernels. --submissions holds leaderboard entries
in a folder for each op. `same` takes over 15 minutes on an H100, and --op picks a part of it.
"""

import argparse
import multiprocessing
import re
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
import numpy as np
import torch
import yaml
from compare import SLOWED, compare, flags, sizes, tally
from harness import ROOT, environment, run_json, write

from kbench.stats.samples import trimmed_mean

# The passes over the input, by its size. That takes from 3 us to 1 ms.
PLANTED = {1 << 14: 1, 1 << 22: 1, 13107200: 1, 1 << 26: 2, (1 << 26) + 1024: 11}
BY_HAND = [("vectorsum", "one_pass", sizes(1 << 14, 52428800, 3)), ("matmul", "torch", ["m=1024,n=1024,k=1024"])]


def same_rows(folder):
    """500 rows from 3 us to 1 ms, of one launch or several, bound by latency, memory or arithmetic."""
    passes = {(1 << 21) + 16 * index: (0, round(count)) for index, count in enumerate(np.geomspace(12, 700, 230))}
    repeated = write(folder / "repeated.py", SLOWED.format(root=str(ROOT), idle=passes))
    return [
        ("vectorsum", "one_pass", sizes(1 << 17, 1 << 24, 80)),
        ("vectorsum", "two_pass", sizes(1 << 17, 1 << 24, 70)),
        ("histogram", "lane_counters", sizes(3 << 20, 1 << 25, 60)),
        ("matmul", "torch", [f"m={m},n=1024,k=1024" for m in range(512, 4096 + 1, 64)]),
        ("vectorsum", repeated, [f"size={size}" for size in passes]),
        ("conv2d", "fft_tiled", [f"size=128,kernelsize=8,channels=64,batch={batch}" for batch in (1, 4, 8)]),
    ]


def noise(folder, args):
    """The standard deviation between eight processes."""
    words = ["run", "vectorsum", "--impl=one_pass", "--case=0", "--case=5", "--stress=off", "--processes=8"]
    for row in run_json(folder, *words, f"--method={args.methods}")["results"]:
        times = [trimmed_mean(process["samples_us"])[0] for process in row["processes"]]
        deviation, name = statistics.stdev(times), f"{row['method']['name']} {row['case']}"
        print(f"{name}: {row['time_us']:.2f} us, {deviation:.3f} us, {deviation / row['time_us']:.2%}", flush=True)


def same(folder, args):
    everything = []
    for op, impl, cases in (table for table in same_rows(folder) if not args.op or table[0] in args.op):
        began = time.perf_counter()
        rows = compare(folder, impl, impl, "--op", op, "--method=graph", "--stress=off", *flags(cases))
        times = [row["a_us"] or 0 for row in rows]
        span = f"{min(times):.1f} to {max(times):.0f} us, in {time.perf_counter() - began:.0f} s"
        tally(f"  {op} {Path(impl).stem}, {span}", rows)
        everything += rows
    tally("same code, live, in a graph", everything)


def planted(folder, _):
    """1% of each size's time, spent idling at the GPU's own clock. Each try is a command of its own."""
    words = ["--method=graph", "--stress=off"]
    write(folder / "plain.py", SLOWED.format(root=str(ROOT), idle={size: (0, n) for size, n in PLANTED.items()}))
    cases = [f"--case=size={size}" for size in PLANTED]
    idle = {
        size: (round(0.01 * row["time_us"] * row["telemetry"]["sm_clock_max_mhz"]), PLANTED[size])
        for row in run_json(folder, "run", "vectorsum", "--impl=plain.py", *words, *cases, code=0)["results"]
        for size in row["case"].values()
    }
    write(folder / "slowed.py", SLOWED.format(root=str(ROOT), idle=idle))

    def attempt(number):
        case = cases[number % len(cases)]
        return compare(folder, "plain.py", "slowed.py", "--op=vectorsum", "--threshold=0.5%", *words, case)[0]

    # The GPU's lock makes the commands take turns. Two at a time only hide each other's start-up.
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(attempt, range(20)))
    for start in range(len(cases)):
        tally(f"  {rows[start]['a_us']:.1f} us", rows[start :: len(cases)])
    tally("1% planted", rows)


def graph_by_hand(op, impl, case, calls):
    generate = runpy.run_path(ROOT / f"suites/{op}/op.py")["generate"]
    kernel = __import__(f"impls.{op}.{impl}", fromlist=["custom_kernel"]).custom_kernel
    inputs = [generate(**case, rng=torch.Generator("cuda").manual_seed(seed)) for seed in range(calls)]
    graph, stream, large = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.ones(64 << 20, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        kernel(inputs[0])
    with torch.cuda.graph(graph, stream=stream):
        for data in inputs:
            kernel(data)
    times = []
    for _ in range(30):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        large.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / calls)
    return statistics.median(times)


def by_hand(folder, _):
    words = ["--method=graph", "--stress=off"]
    runs = [run_json(folder, "run", op, f"--impl={impl}", *words, *flags(cases), code=0) for op, impl, cases in BY_HAND]
    for row in (row for run in runs for row in run["results"]):
        calls = row["processes"][0]["calls"]
        # Each in a new process, since a process's earlier graphs can slow its later ones.
        with multiprocessing.Pool(1) as pool:
            alike = pool.apply(graph_by_hand, (row["op"], row["impl"], row["case"], calls))
        figures = f"{row['time_us']:.2f} us; by hand {alike:.2f} ({row['time_us'] / alike - 1:+.1%})"
        print(f"{row['op']} {row['case']}, {calls} calls: {figures}", flush=True)


def ranked_by_board(folder, board, submission):
    problem = board / "vectorsum_py"
    task = yaml.safe_load((problem / "task.yml").read_text())
    for file in task["files"]:
        shutil.copy(submission if file["source"] == "@SUBMISSION@" else problem / file["source"], folder / file["name"])
    cases = ("; ".join(f"{name}: {value}" for name, value in case.items()) for case in task["benchmarks"])
    (folder / "cases.txt").write_text("\n".join(cases))
    with (folder / "report.txt").open("w") as report:
        env, descriptors = environment({"POPCORN_FD": str(report.fileno())}), [report.fileno()]
        command = [sys.executable, "eval.py", "leaderboard", "cases.txt"]
        subprocess.run(command, cwd=folder, env=env, pass_fds=descriptors, check=True)
    return [float(mean) / 1000 for mean in re.findall(r"\.mean: (.*)", (folder / "report.txt").read_text())]


def board(folder, args):
    submissions = sorted(args.submissions.glob("vectorsum/*.py"))
    words = [args.board / "vectorsum_py", *(f"--impl={each}" for each in submissions), "--method=leaderboard"]
    results = run_json(folder, "run", *words, "--case=0", "--case=3", "--case=5", "--stress=off", code=0)["results"]
    for submission in submissions:
        with tempfile.TemporaryDirectory() as name:
            theirs = ranked_by_board(Path(name), args.board, submission)
        for row, index in zip((row for row in results if row["impl"] == submission.stem), (0, 3, 5), strict=True):
            figures = f"{row['mean_us']:.1f} us ({row['mean_us'] / theirs[index] - 1:+.1%}); theirs {theirs[index]:.1f}"
            said = [finding["code"] for finding in row["findings"]]
            print(f"{submission.stem} {row['case']}: {figures}; host {row['processes'][0]['host_us']} us {said}")


def main():
    parts = {part.__name__: part for part in (noise, same, planted, by_hand, board)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--methods", default="held,graph,loop,leaderboard")
    parser.add_argument("--op", action="append", choices=["vectorsum", "histogram", "matmul", "conv2d"])
    for flag in ("--board", "--submissions", "--keep"):
        parser.add_argument(flag, type=lambda text: Path(text).resolve(), metavar="DIR")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.parts:
            parts[part](args.keep or Path(folder), args)


if __name__ == "__main__":
    main()
