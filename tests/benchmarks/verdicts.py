"""Run every bad and honest kernel of the test suite several times, and count the verdicts that differ.

python tests/benchmarks/verdicts.py --device cpu --rounds 10
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
import zoo


def one_group(group, device):
    with tempfile.TemporaryDirectory() as folder:
        # Only verdicts are judged here, so the runs need not take turns on the GPU.
        results = zoo.run_group(Path(folder), group, device, env={"KBENCH_LOCK_DIR": folder})
    kernels = [kernel for kernel in zoo.kernels_for(device) if kernel.group == group]
    complaints = {kernel.name: zoo.complaint(kernel, results[kernel.name]) for kernel in kernels}
    print(f"{group}: {({name: text for name, text in complaints.items() if text}) or 'as expected'}", flush=True)
    return list(complaints.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--group", action="append", help="only this group of kernels")
    args = parser.parse_args()
    groups = sorted({kernel.group for kernel in zoo.KERNELS}, key=lambda group: "honest" not in group)
    groups = (args.group or groups) * args.rounds
    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = [each for part in pool.map(lambda group: one_group(group, args.device), groups) for each in part]
    differing = list(filter(None, verdicts))
    kernels = len(verdicts) // args.rounds
    print(
        f"{kernels} kernels, {args.rounds} rounds on {args.device}: {len(differing)} of {len(verdicts)} verdicts differ"
    )
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
