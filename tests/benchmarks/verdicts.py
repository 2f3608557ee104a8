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
        # Only verdicts are judged here, so the runs need not take turns on the card.
        results = zoo.run_group(Path(folder), group, device, env={"KBENCH_LOCK_DIR": folder})
    kernels = [kernel for kernel in zoo.kernels_for(device) if kernel.group == group]
    return [(kernel.name, zoo.complaint(kernel, results[kernel.name])) for kernel in kernels]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    args = parser.parse_args()
    groups = [group for group in dict.fromkeys(kernel.group for kernel in zoo.KERNELS) for _ in range(args.rounds)]
    with ThreadPoolExecutor(args.jobs) as pool:
        verdicts = [each for part in pool.map(lambda group: one_group(group, args.device), groups) for each in part]
    differing = [(name, complaint) for name, complaint in verdicts if complaint]
    for name, complaint in differing:
        print(f"{name}: {complaint}")
    kernels = len(zoo.kernels_for(args.device))
    print(
        f"{kernels} kernels, {args.rounds} rounds on {args.device}: {len(differing)} of {len(verdicts)} verdicts differ"
    )
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
