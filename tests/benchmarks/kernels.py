"""The built-in kernels against the libraries, leaderboard entries and a bare read. Needs a GPU and nvcc.

python tests/benchmarks/kernels.py --submissions DIR [first] [field] [nearby]

DIR holds GPU MODE leaderboard entries in a folder for each op. `field` times everything in one run, which it leaves in
build/field/results/. With --judge FILE it reads such a run instead.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
from harness import ROOT, run_json, write
from timing import report

from kbench.problems.formats import load_op
from kbench.records.labels import case_text

FASTEST = {"conv2d": "fft_fused", "histogram": "lane_counters", "vectorsum": "collector"}
# Times the best entry's speed, for each benchmark case.
CONV_TARGETS = {"fft_fused": [8, 5, 28, 40], "fft_tiled": [2, 2, 10, 10]}
ABOVE_READ_US = {"histogram": 3, "vectorsum": 2}
NEARBY = {
    "conv2d": [(127, 7, 63, 4), (128, 8, 66, 4), (125, 17, 62, 4), (250, 17, 120, 2), (256, 32, 130, 1)],
    "histogram": [(1310719, 10), (2500001, 100), (11000003, 0)],
    "vectorsum": [(1638399,), (12000001,), (55000003,)],
}

READ_OP = """
    import torch
    def generate(size, *, rng):
        x = torch.empty(size // 4, dtype=torch.int32, device=rng.device).random_(generator=rng)
        return x, x.new_empty(0)
    def reference(x):
        return x[:0]
    def tolerance(x):
        return 0
    def work(size):
        return {"bytes": size}
"""
READ_IMPL = """
    import pathlib, kbench
    SOURCE = pathlib.Path(__file__).with_name("read.cu")
    def custom_kernel(data):
        x, out = data
        kernel = kbench.load_kernel(SOURCE, "load", dict(THREADS={threads}))
        units = len(x) // 4
        kernel.launch(min(kernel.resident_blocks({threads}), units // {threads} + 1), {threads}, x, units, None)
        return out
"""


def input_bytes(op, case):
    return case["size"] * (4 if op == "vectorsum" else 1)


def first(folder, _):
    kernels = FASTEST | {"rmsnorm": "persistent_rows", "cross_entropy": "split_rows"}
    impls = [f"--impl={impl}" for impl in (*kernels.values(), "cub")]
    shutil.rmtree(Path(os.environ["KBENCH_CACHE_DIR"]) / "cuda", ignore_errors=True)
    for caches, target_s in (("empty", 10), ("warm", 1)):
        for each in run_json(folder, "test", *kernels, *impls, "--case=last", "--seeds=1", code=0)["results"]:
            seconds = each["import_s"] + each["first_call_s"]
            what = f"import and first call of {each['op']} {each['impl']}, {caches} caches"
            report(what, f"{seconds:.2f} s", f"{target_s} s", seconds < target_s)


def field(_, submissions):
    # Inside the checkout, so that the run records its commit.
    folder = ROOT / "build/field"
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(submissions, folder / "impls")
    sizes = sorted({input_bytes(op, case) for op in ABOVE_READ_US for case in load_op(op).benchmark})
    listed = ", ".join(f"{{size = {size}}}" for size in sizes)
    write(folder / "suites/read/op.py", READ_OP)
    write(folder / "suites/read/cases.toml", f'inputs = ["x"]\nbenchmark = [{listed}]\nparams.size = {{default = 16}}')
    # No one shape of grid is the fastest at every size, and the baseline is the better of these two.
    for threads in (256, 1024):
        write(folder / f"impls/read/blocks_of_{threads}.py", READ_IMPL.format(threads=threads))
    shutil.copy(Path(__file__).with_name("read.cu"), folder / "impls/read")
    tables = [f"[ops.{op}]\ncases = {list(range(len(load_op(op).benchmark)))}\n" for op in FASTEST]
    write(folder / "field.toml", "".join([*tables, "[ops.read]\n"]))
    judge(run_json(folder, "run", "field.toml", "--tag", "h100"))


def judge(run):
    builtin = {(job["op"], job["impl"]) for job in run["jobs"] if job["builtin"]}
    passed = [each for each in run["results"] if each["status"] == "pass"]
    print(run["environment"]["device"])
    for each in run["results"]:
        if each["status"] != "pass":
            print(f"     {each['op']} {each['impl']} {each['case']}: {each['status']}")
    for op, name in FASTEST.items():
        for index, case in enumerate(load_op(op).benchmark):
            rows = {each["impl"]: each for each in passed if (each["op"], each["case"]) == (op, case)}
            times = {impl: each["time_us"] for impl, each in rows.items()}
            what, rival = f"{op} {tuple(case.values())}", min(times.keys() - {name}, key=times.get)
            figure = f"{times[name]:.1f} us against {times[rival]:.1f} us of {rival}"
            report(what, figure, "the fastest", times[name] < times[rival])
            if op == "conv2d":
                judge_conv(rows, index, min(time for impl, time in times.items() if (op, impl) not in builtin))
                continue
            reads = (each for each in passed if (each["op"], each["case"]["size"]) == ("read", input_bytes(op, case)))
            gap = times[name] - min(each["time_us"] for each in reads)
            report("  above a bare read", f"{gap:.2f} us", f"{ABOVE_READ_US[op]} us", gap <= ABOVE_READ_US[op])


def judge_conv(rows, index, best_entry_us):
    for impl, targets in CONV_TARGETS.items():
        ratio = best_entry_us / rows[impl]["time_us"]
        report(f"  {impl} against the best entry", f"{ratio:.1f}x", f"{targets[index]}x", ratio >= targets[index])
    error, *cudnn = (rows[impl]["accuracy"]["max_rel_error"] for impl in ("fft_fused", "torch", "cudnn"))
    report("  error", f"{error:.1e}", f"cuDNN's {min(cudnn):.1e}", error <= min(cudnn))
    memory = rows["fft_fused"]["peak_memory_bytes"] / 2**30
    report("  peak memory", f"{memory:.2f} GiB", "1.5 GiB", memory < 1.5)


def nearby(folder, _):
    tables = []
    for op, shapes in NEARBY.items():
        usual = load_op(op).benchmark
        cases = [*usual, *(dict(zip(usual[0], shape, strict=True)) for shape in shapes)]
        tables.append(f"[ops.{op}]\nimpls = ['{FASTEST[op]}']\ncases = {list(map(case_text, cases))}\n")
    results = run_json(folder, "run", write(folder / "nearby.toml", "".join(tables)), code=0)["results"]
    for each in sorted(results, key=lambda each: (each["op"], each["work_flops"] or each["work_bytes"])):
        kind = "benchmark" if each["case"] in load_op(each["op"]).benchmark else "nearby"
        print(f"{each['op']} {tuple(each['case'].values())}, {kind}: {each['time_us']:.1f} us", flush=True)


def main():
    parts = {part.__name__: part for part in (first, field, nearby)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--submissions", type=Path)
    parser.add_argument("--judge", type=Path, metavar="FILE")
    args = parser.parse_args()
    if args.judge:
        return judge(json.loads(args.judge.read_text()))
    if not args.submissions and "field" in (args.parts or parts):
        parser.error("field needs --submissions")
    with tempfile.TemporaryDirectory() as folder:
        # `first` empties the build cache, which must not be the user's own.
        os.environ |= {"KBENCH_CACHE_DIR": f"{folder}/cache", "TRITON_CACHE_DIR": f"{folder}/triton"}
        for part in args.parts or parts:
            parts[part](Path(folder), args.submissions)


if __name__ == "__main__":
    main()
