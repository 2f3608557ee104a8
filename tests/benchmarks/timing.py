"""How true and how quick kbench's timing is. Needs a GPU.

python tests/benchmarks/timing.py [--submissions DIR] [span] [host] [wall] [startup] [cached]

DIR holds GPU MODE leaderboard entries in a folder for each op. `cached` needs it.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kbench.devices.choose import describe_device
from kbench.worker.loaded_impl import load_into_worker
from kbench.worker.timed_calls import ImplTimer

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
from harness import ROOT, environment, kbench, run_json, write

EMPTY_OP = """
    import torch
    def generate(size, *, rng):
        return torch.rand(size, generator=rng, device=rng.device), torch.empty(0, device=rng.device)
    def reference(x):
        return x[:0]
    def tolerance(x):
        return 0
"""
EMPTY_CASES = 'inputs = ["x"]\nbenchmark = [{size = 1}]\nparams = {size = {default = 1}}'
EMPTY_IMPL = """
    import time, triton
    @triton.jit
    def nothing(x):
        pass
    def custom_kernel(data):
        until = time.perf_counter() + {host_s}
        while time.perf_counter() < until:
            pass
        nothing[(1,)](data[0])
        return data[1]
"""
SPANS = [
    ("empty", "at_once", "nothing", 1),
    ("vectorsum", "one_pass", "sum_with_ticket", 1638400),
    ("vectorsum", "one_pass", "sum_with_ticket", 52428800),
]


def report(what, figure, target, met):
    print(f"{'ok  ' if met else 'MISS'} {what}: {figure} (target: {target})", flush=True)


def times(folder, *args):
    return {(each["impl"], *each["case"].values()): each for each in run_json(folder, "run", *args)["results"]}


def trace(op_name, impl, kernel_name, size):
    """Take samples as a worker does, but under CUPTI. Runs in a process of its own, as a worker would."""
    import torch

    pass
    from kbench.problems.formats import load_op
    from kbench.problems.impls import impl_files
    from kbench.records.schema import Method
    from kbench.worker.case_runner import CaseRunner

    pass
    from kbench.worker.protocol import Load
    from kbench.worker.watchdog import Watchdog

    with tempfile.TemporaryFile() as shared:
        shared.truncate(Watchdog.SIZE)
        load = Load(
            load_op(op_name).source(), os.fsencode(impl_files(op_name)[impl]), Method(), 1, 0, describe_device("cuda")
        )
        sampler = ImplTimer(CaseRunner(load_into_worker(load, Watchdog(shared.fileno()))[0], {"size": int(size)}))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        samples = sampler.take(60).process.samples_us
    spans = [event.device_time for event in profile.events() if kernel_name in event.name]
    print(statistics.median(samples), statistics.median(spans))


def span(folder, _):
    for op, impl, kernel, size in SPANS:
        reported = times(folder, op, "--impl", impl, "--case", f"size={size}")[impl, size]["time_us"]
        command = [sys.executable, __file__, "--trace", op, impl, kernel, str(size)]
        printed = subprocess.run(command, cwd=folder, env=environment(), stdout=subprocess.PIPE, check=True).stdout
        traced, cupti = map(float, printed.split())
        figure = f"{traced:.2f} - {cupti:.2f} = {traced - cupti:.2f} us; `kbench run` untraced gave {reported:.2f} us"
        report(f"time minus CUPTI span, {op} {size}", figure, "2.6 us", traced - cupti <= 2.6)


def host(folder, _):
    results = times(folder, "empty")
    at_once, late = results["at_once", 1]["time_us"], results["after_host_work", 1]["time_us"]
    report("150 us of host work", f"{at_once:.2f} -> {late:.2f} us", "0.3 us apart", abs(late - at_once) <= 0.3)


def wall(folder, _):
    seconds = [timed(folder, "run", "vectorsum", "--impl", ROOT / "impls/vectorsum/one_pass.py") for _ in range(3)]
    warm = max(seconds[1:])
    report("six vectorsum cases of one file", f"{warm:.1f} s (first run {seconds[0]:.1f} s)", "8 s", warm <= 8)


def startup(folder, _):
    for args in (["list"], ["show", ROOT / "results/h100.json"], ["--help"]):
        seconds = statistics.median(timed(folder, *args) for _ in range(3))
        report(f"kbench {args[0]}", f"{seconds:.2f} s", "0.5 s", seconds < 0.5)


def cached(folder, submissions):
    for flags, expected_ms in (([], 2.4), (["--constant", "w"], 0.9)):
        file = submissions / "conv2d/s525990_fft_cached.py"
        (result,) = times(folder, file, "--case", "0", *flags).values()
        ms = result["time_us"] / 1000
        report(
            " ".join([file.stem, *flags]), f"{ms:.2f} ms", f"about {expected_ms} ms", abs(ms / expected_ms - 1) < 0.2
        )


def timed(folder, *args):
    began = time.perf_counter()
    kbench(folder, *args, code=0)
    return time.perf_counter() - began


def main():
    parts = {part.__name__: part for part in (span, host, wall, startup, cached)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--submissions", type=lambda text: Path(text).resolve())
    parser.add_argument("--trace", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.trace:
        return trace(*args.trace)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder / "suites/empty/op.py", EMPTY_OP)
        write(folder / "suites/empty/cases.toml", EMPTY_CASES)
        write(folder / "impls/empty/at_once.py", EMPTY_IMPL.format(host_s=0))
        write(folder / "impls/empty/after_host_work.py", EMPTY_IMPL.format(host_s=150e-6))
        for part in args.parts or [name for name in parts if args.submissions or name != "cached"]:
            parts[part](folder, args.submissions)


if __name__ == "__main__":
    main()
