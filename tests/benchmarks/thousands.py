"""Whether a run's memory and its cost for each candidate grow with their number. It runs on the CPU.

python tests/benchmarks/thousands.py [COUNT]
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1])]
from harness import COMMAND, environment, own_op, sum_impl

BODIES = ["return x + x"] * 4 + ["return 3 * x"] * 3 + ["return y", "return (", "os.abort()"]


def main(folder, count):
    own_op(folder)
    for number in range(count):
        sum_impl(folder / f"many/c{number}.py", BODIES[number % len(BODIES)])
    jobs = str(len(os.sched_getaffinity(0)))
    command = [*COMMAND, "run", "double", "--impl=many", "--quick", "--jsonl", "--device=cpu", "--jobs", jobs]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    began, step = time.perf_counter(), count // 10
    with subprocess.Popen(command, cwd=folder, env=environment(), **pipes) as process:
        for done, _ in enumerate(process.stdout, 1):
            if done % step == 1:
                own = Path(f"/proc/{process.pid}")
                mebibytes = int(re.search(r"VmRSS:\s*(\d+)", (own / "status").read_text())[1]) >> 10
                seconds, began = time.perf_counter() - began, time.perf_counter()
                cost = f"{seconds:.1f} s to start" if done == 1 else f"{seconds / step:.3f} s each"
                print(f"{done}: {cost}, {mebibytes} MiB, {len(list((own / 'fd').iterdir()))} descriptors", flush=True)
    print(f"{done} results, exit code {process.returncode}, {(time.perf_counter() - began) / step:.3f} s each")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if sys.argv[1:] else 10_000)
