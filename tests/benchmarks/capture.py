"""The saving that kbench predicts for a Llama's RMSNorm beside the model's own, and what capturing costs.

python tests/benchmarks/capture.py [train] [decode]

It needs a GPU and transformers. The model and the replacement are those of docs/examples/llama.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

# In place of this folder, whose kernels.py transformers would take for a package that it knows.
sys.path[0] = str(Path(__file__).resolve().parents[1])
from harness import ROOT, kbench, run_json, write

sys.path.append(str(EXAMPLE := ROOT / "docs/examples/llama"))
import fast
import model
import numpy
import torch
from transformers.models.llama.modeling_llama import LlamaRMSNorm

STEPS = {"train": 3, "decode": 64}
MODES = {"train": "fwd_bwd", "decode": "fwd"}
FUNCTIONS = ("transformers.models.llama.modeling_llama:LlamaRMSNorm", "aten::scaled_dot_product_attention")
REPEATS = 4
# The first repeat stores the signatures.
TIMED = """
    import model, statistics, sys, time
    built, seconds = model.build(), []
    for _ in range({repeats}):
        began = time.perf_counter()
        model.{task}(built, {steps})
        seconds.append(time.perf_counter() - began)
    print(statistics.median(seconds[1:]))
"""


def once(built, task, forward):
    """The kernels' durations and the wall time, in ms."""
    with mock.patch.object(LlamaRMSNorm, "forward", forward):
        began = time.perf_counter()
        getattr(model, task)(built, STEPS[task])
        wall_ms = 1e3 * (time.perf_counter() - began)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            getattr(model, task)(built, STEPS[task])
    events = profile.profiler.kineto_results.events()
    return sum(each.duration_ns() for each in events if each.device_type().name == "CUDA") / 1e6, wall_ms


def show(folder, built, task):
    # By turns and after a round to warm up, since the other kernels' times drift by as much as a tenth of the saving.
    rounds = [[once(built, task, each) for each in (LlamaRMSNorm.forward, fast.rms_norm)] for _ in range(6)]
    before, after = numpy.median(rounds[1:], axis=0)
    kernels_ms, wall_ms = (old - new for old, new in zip(before, after, strict=True))
    print(f"{task}: kernels {before[0]:.2f} to {after[0]:.2f} ms, wall time {before[1]:.1f} to {after[1]:.1f} ms")
    write(folder / "timed.py", TIMED.format(task=task, steps=STEPS[task], repeats=REPEATS))
    # Not this process's time, since the profiler may have slowed its launches for good.
    plain_s = float(subprocess.check_output([sys.executable, "timed.py"], cwd=folder))
    done = kbench(folder, "capture", *(f"--function={each}" for each in FUNCTIONS), "timed.py", code=0)
    print(f"{done.stderr}{task}: captured, it takes {float(done.stdout) / plain_s:.2f} times as long")
    impls = ["--impl=original", "--impl=fast.py:rms_norm"]
    run = run_json(folder, "run", "LlamaRMSNorm", *impls, "--mode", MODES[task], "--jobs=2")
    print(kbench(folder, "show").stdout)
    saved, in_kernels = (run["totals"][1][name] / REPEATS / 1e3 for name in ("saved_us", "kernel_saved_us"))
    error = in_kernels / kernels_ms - 1
    print(f"{task}: in kernels, {in_kernels:.2f} ms predicted, {kernels_ms:.2f} measured: {error:+.1%}")
    print(f"{task}: predicted with gaps {saved:.2f} ms; the wall time fell by {wall_ms:.2f} ms")


def main():
    print(torch.cuda.get_device_name())
    built = model.build()
    for task in sys.argv[1:] or STEPS:
        with tempfile.TemporaryDirectory() as name:
            show(shutil.copytree(EXAMPLE, Path(name, "llama")), built, task)


if __name__ == "__main__":
    main()
