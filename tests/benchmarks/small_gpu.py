"""Run a command with all but 16 GB of the GPU's memory taken. It needs a larger GPU.

python tests/benchmarks/small_gpu.py kbench run conv2d --case last
"""

import subprocess
import sys

import torch

LEFT_BYTES = 16 * 10**9


def main():
    torch.cuda.init()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - LEFT_BYTES, dtype=torch.uint8, device="cuda")
    print(f"{ballast.numel() / 1e9:.1f} GB taken, {torch.cuda.mem_get_info()[0] / 1e9:.1f} GB free", flush=True)
    return subprocess.run(sys.argv[1:], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
