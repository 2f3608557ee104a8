"""`kbench tune` on 100 configurations of a Triton matmul, beside triton.autotune. Needs a GPU.

python tests/benchmarks/tune.py [--no-autotune]

Each starts with empty caches. Then every configuration is measured at length, to see how good the two choices are.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
import torch
from harness import COMMAND, environment, write

import kbench
from kbench.records.labels import config_text

SIZE = 4096
IMPL = """
    import itertools
    import triton
    import triton.language as tl

    SIDES = (64, 128, 256)
    GRID = sorted(itertools.product(SIDES, SIDES, (32, 64, 128), (4, 8), (3, 4)), key=lambda each: each[0] * each[1])
    CONFIGS = [dict(zip(("M", "N", "K", "num_warps", "num_stages"), each)) for each in GRID[:100]]

    @triton.jit
    def product(a, b, out, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
        tile, across = tl.program_id(0), tl.cdiv(n, N)
        top = tile // (8 * across) * 8
        height = tl.minimum(tl.cdiv(m, M) - top, 8)
        rows = (top + tile % (8 * across) % height) * M + tl.arange(0, M)
        cols = tile % (8 * across) // height * N + tl.arange(0, N)
        steps = tl.arange(0, K)
        left, right = a + (rows % m)[:, None] * k + steps, b + steps[:, None] * n + cols % n
        total = tl.zeros((M, N), tl.float32)
        for start in range(0, k, K):
            inside = steps < k - start
            total = tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0), total)
            left, right = left + K, right + K * n
        tl.store(out + rows[:, None] * n + cols, total.to(tl.float16), (rows < m)[:, None] & (cols < n))

    def launch(kernel, data, **config):
        a, b, out = data
        (m, k), n = a.shape, b.shape[1]
        kernel[lambda meta: (triton.cdiv(m, meta["M"]) * triton.cdiv(n, meta["N"]),)](a, b, out, m, n, k, **config)
        return out

    def custom_kernel(data, **config):
        return launch(product, data, **config)
"""
AUTOTUNE = f"""
import json, torch, triton, tiles
options = ("num_warps", "num_stages")
configs = [triton.Config({{k: c[k] for k in "MNK"}}, **{{k: c[k] for k in options}}) for c in tiles.CONFIGS]
kernel = triton.autotune(configs, key=["m", "n", "k"])(tiles.product)
tiles.launch(kernel, [torch.rand({SIZE}, {SIZE}, device="cuda").half() for _ in range(3)])
print(json.dumps(tiles.CONFIGS[configs.index(kernel.best_config)]))
"""


def timed(name, command, folder):
    caches = {"TRITON_CACHE_DIR": str(folder / name), "KBENCH_CACHE_DIR": str(folder / f"{name}-kbench")}
    began = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment(caches), stdout=subprocess.PIPE, check=True)
    print(f"{name}: {time.perf_counter() - began:.1f} s", flush=True)
    return json.loads(done.stdout)


def exhaustive(configs):
    """Each one's time. Those near the best are measured more often."""
    import tiles

    data = [torch.rand(SIZE, SIZE, device="cuda").half() for _ in range(3)]
    times = {config_text(config): [] for config in configs}
    for _ in range(7):
        for config in configs:
            times[config_text(config)].append(kbench.measure(partial(tiles.custom_kernel, data, **config)).time_us)
        medians = {text: statistics.median(each) for text, each in times.items()}
        configs = [each for each in configs if medians[config_text(each)] < 1.1 * min(medians.values())]
    return medians


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name) / "tiles.py", IMPL).parent
        words = ["tune", "matmul", "--impl=tiles.py", f"--case=m={SIZE},n={SIZE},k={SIZE}", "--json"]
        rows = timed("tune", [*COMMAND, *words], folder)["results"]
        subprocess.run([*COMMAND, "show"], cwd=folder, env=environment(), check=True)
        chosen = {"tune": next(row["config"] for row in rows if row["tuned"])}
        if "--no-autotune" not in sys.argv:
            chosen["triton.autotune"] = timed("triton.autotune", [sys.executable, "-c", AUTOTUNE], folder)
        os.environ["TRITON_CACHE_DIR"] = str(folder / "tune")
        sys.path.append(name)
        times = exhaustive([row["config"] for row in rows if row["status"] == "pass"])
    ranked = sorted(times, key=times.get)
    print(torch.cuda.get_device_name(), *(f"{times[text]:.1f} us {text}" for text in ranked[:6]), sep="\n")
    for who, text in zip(chosen, map(config_text, chosen.values()), strict=True):
        print(f"{who} chose {text}: place {ranked.index(text) + 1}, {times[text] / times[ranked[0]] - 1:+.2%}")


if __name__ == "__main__":
    main()
