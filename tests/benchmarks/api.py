"""measure() beside run(), for the same vectorsum call.

python tests/benchmarks/api.py

On a GPU whose roofline kbench has not measured yet, that comes first.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
import kbench

SIZES = (1638400, 13107200)


def main():
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        impl = Path(folder, "plain.py")
        impl.write_text("def custom_kernel(data):\n    return data[0].sum()\n")
        cases = [{"size": size} for size in SIZES]
        running = pool.submit(kbench.run, "vectorsum", impls=impl, cases=cases, out=folder)
        # While the workers' server imports it too, and so before anything is timed.
        import torch

        run = running.result()
    torch.set_num_threads(1)  # As a worker has on the CPU.
    print(run.environment.device)
    for stored in run.results:
        assert stored.time_us, stored.message
        x = torch.randn(stored.case["size"], device=run.environment.device_type)
        start = time.perf_counter()
        own = kbench.measure(x.sum)
        print(
            f"size={len(x)}: measure() {own.time_us:.2f} us, run() {stored.time_us:.2f} us "
            f"({own.time_us / stored.time_us - 1:+.1%}); measure() took {time.perf_counter() - start:.2f} s "
            f"for {len(own.samples_us)} samples; findings: {[each.code for each in own.findings + stored.findings]}"
        )
    print(f"{time.perf_counter() - began:.1f} s in all")


if __name__ == "__main__":
    main()
