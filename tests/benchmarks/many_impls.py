"""What each impl of a run costs apart from its measurement, which must not grow with their number. No GPU is needed.

python tests/benchmarks/many_impls.py [COUNT ...]
"""

import copy
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
from harness import kbench, sum_impl
from simulated_candidates import candidates

from kbench.engine.execute import mark_complete
from kbench.problems.sources import sources
from kbench.records import store
from kbench.records.schema import Ranking

SAMPLED = 200


def timed(what, count, work, *args):
    began = time.perf_counter()
    done = work(*args)
    seconds = time.perf_counter() - began
    printed = f", {done.stdout.count(chr(10)):,} lines" if hasattr(done, "stdout") else ""
    print(f"  {what}: {seconds:.2f} s, {seconds / count * 1e3:.3f} ms each{printed}", flush=True)


def save_last_rows(run, path):
    for result in run.results[-SAMPLED:]:
        run.results.append(result)
        store.save_last_result(run, path, 0.0)


def measure(folder, count):
    print(f"{count:,} impls")
    files = [sum_impl(folder / f"candidates/{number}.py", "return x.contiguous().sum()") for number in range(count)]
    time.sleep(0.2)
    timed(f"the sources of {SAMPLED}", SAMPLED, list, map(sources, files[:SAMPLED]))
    run = candidates(count, methods=("held", "graph"), rankings={"vectorsum": Ranking("last", [{"size": 1}])})
    timed("ranks and scores by two methods", count, mark_complete, run)
    for cases in (1, 6):
        (out := folder / f"{cases}/results").mkdir(parents=True)
        for seed in (0, 1):
            run = candidates(count, cases, seed=seed)
            store.save(run, store.run_path(out, run))
        store.save(run, folder / "saved.json")
        timed(f"saving {SAMPLED} more rows", SAMPLED, save_last_rows, copy.deepcopy(run), folder / "saved.json")
        for command in ("show", "show --format=markdown", "show --plot=plot.png", "compare", "report"):
            timed(f"kbench {command}, with {cases} of 6 cases", count, kbench, out.parent, *command.split())


def main():
    for count in map(int, sys.argv[1:] or (1000, 10_000)):
        with tempfile.TemporaryDirectory() as name:
            measure(Path(name), count)


if __name__ == "__main__":
    main()
