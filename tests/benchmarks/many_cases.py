"""How the time of `kbench test` grows with the number of cases. It runs on the CPU.

python tests/benchmarks/many_cases.py
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from harness import kbench, own_op


def seconds(cases):
    with tempfile.TemporaryDirectory() as name:
        own_op(folder := Path(name))
        began = time.perf_counter()
        kbench(folder, "test", "double", "--device=cpu", f"--sweep=size=101..{100 + cases}:+1", code=0)
        return time.perf_counter() - began


def main():
    start_up, few, many = min(seconds(1) for _ in range(3)), seconds(200), seconds(2000)
    ratio = (many - start_up) / (few - start_up)
    print(f"1 case {start_up:.1f} s, 200 cases {few:.1f} s, 2,000 cases {many:.1f} s: {ratio:.1f} times (at most 11)")
    return ratio > 11


if __name__ == "__main__":
    sys.exit(main())
