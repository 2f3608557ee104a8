"""What one more model-written candidate costs, and whether its time depends on --jobs. It needs a GPU.

python tests/benchmarks/candidates.py [jobs] [agreement] [evaluator] [start] [kernelbench]

`kernelbench` times KernelBench's own evaluator on the same kind of candidates, and needs its package on the path.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
from harness import COMMAND, environment
from softmax_candidates import PROBLEM, solution, write

import kbench

COUNT, JOBS = 48, 16
# As KernelBench's scripts call it: a process for each candidate, 5 checked calls and 100 timed ones.
KERNELBENCH = """
import os, sys, time, torch
from pathlib import Path
from kernelbench import eval as their
def judge(path):
    result = their.eval_kernel_against_ref(
        Path(sys.argv[1]).read_text(), Path(path).read_text(), num_correct_trials=5, num_perf_trials=100,
        measure_performance=True, backend="triton", device=0,
    )
    assert result.correctness and result.runtime > 0, result
began = time.perf_counter()
for path in sys.argv[2:]:
    judge(path)
print("seconds", time.perf_counter() - began)
"""


def timed(command, folder):
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=folder, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return time.perf_counter() - began, done.stdout


def run(folder, problem, solutions, *flags):
    seconds, printed = timed([*COMMAND, "run", problem, "--impl", solutions, "--jsonl", *flags], folder)
    return seconds, {row["impl"]: row for row in map(json.loads, printed.splitlines())}


def findings(rows):
    return sorted({each["code"] for row in rows.values() for each in row["findings"]})


def jobs(folder):
    for name, flags in (("default", []), ("quick", ["--quick"])):
        seconds, rows = run(folder, *write(folder / name, COUNT), "--jobs", JOBS, *flags)
        print(f"{COUNT} with --jobs {JOBS}, {name}: {seconds:.1f} s, {seconds / COUNT:.2f} s each {findings(rows)}")


def agreement(folder):
    """Five fixed kernels and two that tune themselves. Each is built anew for each run, and beside as many others."""
    rows = {}
    for count, copies in ((1, 1), (JOBS, 2)):
        problem, solutions = write(folder / f"agreement{count}", 5 * copies)
        for number in range(2 * copies):
            (solutions / f"tuned{number}.py").write_text(solution(number, autotuned=True))
        seconds, rows[count] = run(folder, problem, solutions, "--jobs", count)
        print(f"{len(rows[count])} rows with --jobs {count}: {seconds:.1f} s {findings(rows[count])}")
    for name, alone in rows[1].items():
        together, medians = rows[JOBS][name], [statistics.median(each["samples_us"]) for each in alone["processes"]]
        chosen = [list(row["processes"][0]["tuning"].values())[:1] for row in (alone, together)]
        print(
            f"{name}: {alone['time_us']:.2f} us alone, {together['time_us'] / alone['time_us'] - 1:+.2%} with --jobs; "
            f"its processes differ by {max(medians) / min(medians) - 1:.2%} {[str(each)[:16] for each in chosen]}"
        )


def evaluator(folder):
    (problem := folder / "softmax.py").write_text(PROBLEM)
    for quick, count in ((False, 8), (True, 8)):
        sources, began = [solution(number) for number in range(count)], time.perf_counter()
        with kbench.Evaluator(problem, quick=quick) as judge:
            print(f"Evaluator, quick={quick}: open after {time.perf_counter() - began:.1f} s")
            judge.evaluate(solution(0))
            for label in ("new", "built already"):
                seconds, codes = [], set()
                for source in sources:
                    began = time.perf_counter()
                    (result,) = judge.evaluate(source)
                    assert result.time_us, result.message
                    seconds.append(time.perf_counter() - began)
                    codes |= {each.code for each in result.findings}
                each = " ".join(f"{each:.2f}" for each in seconds)
                print(f"  {label}, back to back: median {statistics.median(seconds):.2f} s, ", end="")
                print(f"mean {statistics.mean(seconds):.2f} s ({each}) {sorted(codes)}")


def start(folder):
    torch_s = min(timed([sys.executable, "-c", "import torch; torch.ones(1, device='cuda')"], folder)[0] for _ in "ab")
    six = [*COMMAND, "run", "vectorsum", "--impl", "two_pass"]
    timed([*six, "--case", "0"], folder)
    print(f"starting torch: {torch_s:.1f} s; six vectorsum cases: {timed(six, folder)[0]:.1f} s")


def kernelbench(folder):
    problem, solutions = write(folder / "theirs", 6)
    paths = sorted(solutions.iterdir())
    apart = [timed([sys.executable, "-c", KERNELBENCH, problem, path], folder)[0] for path in paths[:2]]
    printed = timed([sys.executable, "-c", KERNELBENCH, problem, *paths[2:]], folder)[1]
    together = float(printed.rpartition("seconds")[2]) / len(paths[2:])
    print(f"KernelBench's evaluator: {min(apart):.2f} s each in a process of its own, {together:.2f} s all in one")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or ["jobs", "agreement", "evaluator", "start"]:
            globals()[part](Path(name))
