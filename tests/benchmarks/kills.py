"""Kill a run at random moments, look at what it left, and resume it.

python tests/benchmarks/kills.py --kills 50
"""

import argparse
import csv
import json
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
from harness import kbench, processes_in, run_json, saved_runs, start, wait_for

LATE = "complete already"


def rows(run):
    return [(result["op"], result["impl"], result["case"], result["status"]) for result in run["results"]]


def kill_and_resume(folder, args, delay, number, expected):
    process = start(folder, *args)
    time.sleep(delay)
    process.send_signal(number)
    _, stderr = process.communicate()
    assert "Traceback" not in stderr, stderr
    assert process.returncode in (0, -number, 128 + number), (process.returncode, stderr)
    wait_for(lambda: not processes_in(folder), 5)
    for path in folder.glob("results/*"):
        if ".csv" in path.name:
            assert len({len(row) for row in csv.reader(path.open())}) == 1, path
        else:
            json.loads(path.read_text())
    if not (left := saved_runs(folder)):
        return "killed before its first file"
    resumed = run_json(folder, "run", "--resume", "latest", code=0)
    assert resumed["complete"]
    assert rows(resumed) == expected
    assert resumed["results"][: len(left[0]["results"])] == left[0]["results"]
    assert sorted(path.suffix for path in folder.glob("results/*")) == [".csv", ".json"]
    return LATE if left[0]["complete"] else "resumed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    args = ["run", "vectorsum", "histogram", "conv2d", "--impl=torch", "--device", options.device]
    rng, outcomes = random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        kbench(folder, *args, code=0)
        seconds, expected = time.perf_counter() - began, rows(saved_runs(Path(folder))[0])
    # A signal that comes after the run has finished does not count.
    while (kills := sum(count for (_, outcome), count in outcomes.items() if outcome != LATE)) < options.kills:
        number = (signal.SIGKILL, signal.SIGINT)[kills % 2]
        with tempfile.TemporaryDirectory() as folder:
            outcomes[number.name, kill_and_resume(Path(folder), args, rng.uniform(0, seconds), number, expected)] += 1
    for (name, outcome), count in sorted(outcomes.items()):
        print(f"{name}: {count} {outcome}")


if __name__ == "__main__":
    main()
