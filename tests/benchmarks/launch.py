"""The host time of Kernel.launch, beside that of a torch op. It needs a GPU.

python tests/benchmarks/launch.py
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
import torch

from kbench import load_kernel

SOURCE = """extern "C" __global__ void add(const float* x, const float* y, float* out, int size, float alpha) {
  if (threadIdx.x < size) out[threadIdx.x] = x[threadIdx.x] + alpha * y[threadIdx.x];
}"""
# A launch waits once about a thousand are queued, and that would be the GPU's time.
CALLS = 200


def host_us(call):
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - began) / CALLS * 1e6


def main():
    x, y, out = torch.randn(3, 256, device="cuda")
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "add.cu")).write_text(SOURCE)
        kernel = load_kernel(source, "add")
    calls = {
        "Kernel.launch (target: 10 us)": lambda: kernel.launch(1, 256, x, y, out, 256, 2.0),
        "Kernel.launch, cooperative": lambda: kernel.launch(1, 256, x, y, out, 256, 2.0, cooperative=True),
        "torch.add": lambda: torch.add(x, y, alpha=2.0, out=out),
    }
    print(torch.cuda.get_device_name())
    for name, call in calls.items():
        out.zero_()
        times = [host_us(call) for _ in range(200)]
        torch.testing.assert_close(out, x + 2 * y)
        print(f"{name}: median {statistics.median(times):.1f} us, least {min(times):.1f} us")


if __name__ == "__main__":
    main()
