"""How true and how quick `kbench profile` and the roofline are. Needs a GPU, and ncu for `ncu`.

python tests/benchmarks/profiles.py [limits] [wall] [host] [ncu]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1])]
from harness import ROOT, environment, run_json, sum_impl, write
from timing import report, timed

# `--ncu` empties the cache before each kernel, so that its forty passes agree. One pass can leave it as a call does.
ONE_PASS = """
    #!{python}
    import os, sys
    swaps = {{"--set": "--metrics", "full": "gpu__time_duration.sum", "all": "none"}}
    os.execv({ncu!r}, [{ncu!r}, *(swaps.get(word, word) for word in sys.argv[1:])])
"""
SPIN = """
    extern "C" __global__ void spin() {
      unsigned long long start, now;
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
      do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
      while (now - start < 20000);
    }
"""
SPIN_LOADED = "import kbench\nkernel = kbench.load_kernel(__file__.removesuffix('py') + 'cu', 'spin')"
PLAIN_LOOP = """
import importlib, sys, timeit, torch
sys.path.append(sys.argv[1])
kernel = importlib.import_module(sys.argv[2]).custom_kernel
data = torch.randn(1 << 16, device="cuda"), torch.empty(1, device="cuda")
print(sorted(timeit.repeat(lambda: kernel(data), torch.cuda.synchronize, number=100, repeat=9))[4] / 100 * 1e6)
"""


def limits(folder):
    rounds, seconds = [], []
    for _ in range(3):
        began = time.perf_counter()
        found = run_json(folder, "doctor", "--measure", code=0)["limits"]
        seconds.append(time.perf_counter() - began)
        curves = [
            (kind, zip(found["sizes_bytes"], found[f"{kind}_us"], strict=True)) for kind in ("read", "write", "copy")
        ]
        figures = {f"{kind} {size}": time_us for kind, curve in curves for size, time_us in curve}
        rounds.append({**figures, **found["tflops"], "launch": found["launch_us"]})
    report("kbench doctor --measure", ", ".join(f"{each:.1f} s" for each in seconds), "15 s", max(seconds) <= 15)
    ranges = {name: max(each[name] for each in rounds) / min(each[name] for each in rounds) - 1 for name in rounds[0]}
    worst = sorted(ranges, key=ranges.get, reverse=True)[:4]
    figure = ", ".join(f"{name} {ranges[name]:.1%}" for name in worst)
    report(f"the widest ranges of {len(ranges)} limits over 3 rounds", figure, "3%", ranges[worst[0]] <= 0.03)


def wall(folder):
    seconds = [timed(folder, "profile", "conv2d", "--impl=fft_fused", "--case=last") for _ in range(2)]
    report("profile of one impl and case", f"{seconds[1]:.1f} s (first {seconds[0]:.1f} s)", "10 s", seconds[1] <= 10)


def host(folder):
    impls = [
        sum_impl(folder / "plain.py"),
        *(ROOT / f"impls/vectorsum/{name}.py" for name in ("one_pass", "collector")),
    ]
    for impl in impls:
        (result,) = run_json(folder, "profile", "vectorsum", f"--impl={impl}", "--case=size=2^16", code=0)["results"]
        command = [sys.executable, "-c", PLAIN_LOOP, impl.parents[1], f"{impl.parent.name}.{impl.stem}"]
        loop_us, host_us = float(subprocess.check_output(command, env=environment())), result["profile"]["host_us"]
        figure = f"{host_us:.1f} us against {loop_us:.1f} us in a plain loop"
        # `host-bound` has a margin of two.
        report(f"host time of {impl.stem}", figure, "twice", host_us <= 2 * loop_us)


def ncu(folder):
    write(folder / "bin/ncu", ONE_PASS.format(python=sys.executable, ncu=shutil.which("ncu"))).chmod(0o755)
    one_pass = {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
    against_ncu(folder, "conv2d", "--impl=fft_fused", "--case=1", "--case=last", env=one_pass)
    against_ncu(folder, "vectorsum", "--impl=two_pass", "--case=4", "--case=last", env=one_pass)
    # A kernel of exactly 20 us shows which of the two is right where they differ.
    write(folder / "spin.cu", SPIN)
    sum_impl(folder / "spin.py", "kernel.launch(1, 32)\nreturn x.sum()", SPIN_LOADED)
    against_ncu(folder, "vectorsum", "--impl=spin.py", "--case=0", env=one_pass)


def against_ncu(folder, *flags, env):
    for result in run_json(folder, "profile", *flags, "--ncu", env=env, code=0)["results"]:
        profile = result["profile"]
        assert profile["counters"], profile["problems"]
        kernels = [step for step in profile["trace"]["steps"] if step["kind"] == "kernel"]
        for step, counted in zip(kernels, profile["counters"], strict=True):
            if step["time_us"] > 20:
                apart = step["time_us"] / counted["time_us"] - 1
                figure = f"{step['time_us']:.1f} us against {counted['time_us']:.1f} us, {apart:+.1%}"
                report(f"{result['impl']} {step['name']}", figure, "5%", abs(apart) <= 0.05)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (limits, wall, host, ncu)}
    with tempfile.TemporaryDirectory() as name:
        for part in sys.argv[1:] or parts:
            parts[part](Path(name))
