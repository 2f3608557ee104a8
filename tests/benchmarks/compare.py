"""How often `kbench compare` is wrong, how often it finds a change, and how long it takes.

python tests/benchmarks/compare.py simulated large           # anywhere
python tests/benchmarks/compare.py live stored planted wall  # on a GPU
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
import numpy as np
import simulation
from harness import ROOT, kbench, write

from kbench.records import store


def sizes(first, last, count):
    return [f"size={round(size / 1024) * 1024}" for size in np.geomspace(first, last, count)]


CONV = [(128, 8, 4), (128, 16, 4), (136, 12, 4), (144, 8, 4), (160, 16, 2)]
# 100 rows around the benchmark cases, from 6 us to 1 ms. The samples of two_pass scatter the most.
ROWS = [
    ("vectorsum", "two_pass", sizes(1638400, 52428800, 6)),
    (
        "conv2d",
        "fft_tiled",
        [f"size={s},kernelsize={k},channels=64,batch={b + n}" for s, k, b in CONV for n in range(4)],
    ),
    (
        "histogram",
        "cub_cooperative",
        [f"{size},contention={c}" for size in sizes(1310720, 41943040, 12) for c in (10, 40, 90)],
    ),
    ("vectorsum", "one_pass", sizes(1638400, 52428800, 38)),
]
# The last program to finish idles for a given time before it stores the result. `idle` gives the cycles for
# that, and the passes over the input, by the size.
SLOWED = """
    import sys
    import torch, triton, triton.language as tl
    sys.path.append({root!r})
    from impls.vectorsum._partial import BLOCK, MAX_PROGRAMS, WARPS, partial_sum, program_count
    from impls.vectorsum.one_pass import _scratch

    @triton.jit(do_not_specialize=["idle", "passes"])
    def total(x, size, partials, tickets, out, idle, passes, BLOCK: tl.constexpr, SLOTS: tl.constexpr):
        own = partial_sum(x, size, BLOCK)
        for _ in range(1, passes):
            own += partial_sum(x, size, BLOCK)
        tl.store(partials + tl.program_id(0), own / passes)
        if tl.atomic_add(tickets, 1, sem="acq_rel") == tl.num_programs(0) - 1:
            slots = tl.arange(0, SLOTS)
            value = tl.sum(tl.load(partials + slots, mask=slots < tl.num_programs(0), other=0.0, cache_modifier=".cg"))
            until = clock(value) + idle
            while clock(value) < until:
                pass
            tl.store(out, value.to(tl.float32))
            tl.store(tickets, 0)

    @triton.jit
    def clock(after):
        return tl.inline_asm_elementwise("mov.u64 $0, %clock64;", "=l,d", [after], tl.int64, is_pure=False, pack=1)

    def custom_kernel(data):
        x, out = data
        grid, scratch = (program_count(len(x)),), _scratch(x.device, None)
        total[grid](x, len(x), *scratch, out, *{idle}.get(len(x), (0, 1)), BLOCK, MAX_PROGRAMS, num_warps=WARPS)
        return out[0]
"""


def compare(folder, *args):
    return json.loads(kbench(folder, "compare", *args, "--json").stdout)["rows"]


def tally(what, rows):
    changes = [row["change_pct"] for row in rows if row["change_pct"] is not None]
    span = f"changes from {min(changes):+.1f}% to {max(changes):+.1f}%, median {np.median(changes):+.1f}%"
    print(f"{what}: {dict(Counter(row['verdict'] for row in rows))}; {span}", flush=True)


def flags(cases):
    return [f"--case={case}" for case in cases]


def live(folder):
    everything = []
    for op, impl, cases in ROWS:
        rows = compare(folder, impl, impl, "--op", op, *flags(cases))
        tally(f"  {op} {impl}", rows)
        everything += rows
    tally("same code, live", everything)


def stored(folder):
    suites = [
        write(folder / f"{impl}.toml", f"[ops.{op}]\nimpls = ['{impl}']\ncases = {cases}") for op, impl, cases in ROWS
    ]
    for tag in ("first", "second"):
        kbench(folder, "run", *suites, "--tag", tag, code=0)
    tally("same code, stored", compare(folder, "first", "second"))


def planted(folder):
    """4% of the 13 M sum, the shortest benchmark case over 20 us, spent idling at the GPU's own clock."""
    write(folder / "plain.py", SLOWED.format(root=str(ROOT), idle={}))
    run = json.loads(kbench(folder, "run", "vectorsum", "--impl=plain.py", "--case=3", "--json", code=0).stdout)
    (plain,) = run["results"]
    cycles = round(0.04 * plain["time_us"] * plain["telemetry"]["sm_clock_max_mhz"])
    write(folder / "slowed.py", SLOWED.format(root=str(ROOT), idle={plain["case"]["size"]: (cycles, 1)}))

    # The GPU's lock makes the commands take turns. Two at a time only hide each other's start-up.
    with ThreadPoolExecutor(2) as pool:
        tries = pool.map(lambda _: compare(folder, "plain.py", "slowed.py", "--op=vectorsum", "--case=3"), range(20))
        tally(f"4% planted in {plain['time_us']:.1f} us, 20 commands", [row for (row,) in tries])


def wall(folder):
    files = [ROOT / "impls/vectorsum/two_pass.py"] * 2
    began = time.perf_counter()
    rows = compare(folder, *files)
    tally(f"live A/B on six cases that are hard to decide, {time.perf_counter() - began:.1f} s", rows)


def simulated(_):
    stored, live = simulation.stored_table, simulation.live_table
    for name, table, options in [
        ("live", live, {}),
        ("stored, one GPU", stored, {}),
        ("stored, two GPUs", stored, {"other_gpu": True}),
        ("live, five times the noise", live, {"noise": 5}),
        ("stored, five times the noise", stored, {"noise": 5}),
    ]:
        alarms = simulation.false_alarm_rate(table, 2000, **options)
        found = [
            f"{percent}% in {time_us} us: {simulation.verdict_rate(table, 'slower', time_us, 400, factor=1 + percent / 100, **options):.0%}"  # noqa: E501
            for percent, time_us in ((4, 20), (4, 200), (10, 20))
        ]
        print(
            f"{name}: {alarms:.2%} of 2,000 tables of 30 rows hold a false verdict; found {', '.join(found)}",
            flush=True,
        )


def large(folder):
    rng = np.random.default_rng(0)
    times = simulation.table_times(rng, 10_000)
    for name in "ab":
        rows = [
            simulation.result(np.round(simulation.processes(rng, t, 3, 30), 3).tolist(), n) for n, t in enumerate(times)
        ]
        store.save(simulation.run(rows, name), folder / f"{name}.json")
    for form in ("table", "markdown", "csv", "json"):
        began = time.perf_counter()
        kbench(folder, "compare", "a.json", "b.json", "--format", form, code=0)
        print(f"two runs of 10,000 results of 90 samples, as {form}: {time.perf_counter() - began:.1f} s")


def main():
    parts = {part.__name__: part for part in (simulated, large, live, stored, planted, wall)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this folder, and leave the runs there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part in args.parts:
            parts[part](args.keep or Path(folder))


if __name__ == "__main__":
    main()
