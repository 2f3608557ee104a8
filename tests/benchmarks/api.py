"""measure() beside run(), for the same vectorsum call, and how long check() and bench() take.

python tests/benchmarks/api.py

On a GPU whose roofline kbench has not measured yet, that comes first.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
import kbench

SIZES = (1638400, 13107200)


def callables(torch, device):
    def timed(call):
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    def inputs():
        return torch.randn(32, 256, device=device)

    model = torch.nn.Sequential(torch.nn.Linear(256, 64), torch.nn.LayerNorm(64)).to(device)
    for name, function in (("softmax", partial(torch.softmax, dim=-1)), ("linear and norm", model)):
        for mode in ("fwd", "bwd"):
            first, *rest = (timed(partial(kbench.check, function, function, inputs, mode=mode)) for _ in range(6))
            print(f"check() of {name}, {mode}: {first:.2f} s, and then {statistics.median(rest):.3f} s")
    print(f"bench() of two: {timed(partial(kbench.bench, {'a': model, 'b': model}, inputs, reference=model)):.2f} s")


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
    callables(torch, run.environment.device_type)
    print(f"{time.perf_counter() - began:.1f} s in all")


if __name__ == "__main__":
    main()
