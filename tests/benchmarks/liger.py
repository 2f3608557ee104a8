"""Check and time Liger's RMSNorm, SwiGLU and cross-entropy in every mode. Needs a GPU and `pip install liger-kernel`.

python tests/benchmarks/liger.py [run|test] [FLAGS OF KBENCH]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from harness import COMMAND, environment, write

# For each: the names of the inputs, the inputs, the reference, the call of Liger and the benchmark case.
OPS = {
    "rmsnorm": (
        "x, w",
        "torch.randn(rows, cols, dtype=dtype), (1 + torch.randn(cols) / 10).to(dtype)",
        "(x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6) * w.float()).to(x.dtype)",
        "liger_rms_norm(x, w, 1e-6)",
        (8192, 4096),
    ),
    "swiglu": (
        "a, b",
        "torch.randn(rows, cols, dtype=dtype), torch.randn(rows, cols, dtype=dtype)",
        "torch.nn.functional.silu(a) * b",
        "liger_swiglu(a, b)",
        (2048, 14336),
    ),
    "cross_entropy": (
        "logits, labels",
        "torch.randn(rows, cols, dtype=dtype), torch.randint(cols, (rows,))",
        "torch.nn.functional.cross_entropy(logits.float(), labels).to(logits.dtype)",
        "liger_cross_entropy(logits, labels)",
        (256, 128256),
    ),
}


def write_ops(folder):
    for op, (names, generate, reference, call, (rows, cols)) in OPS.items():
        source = f"""
            import torch
            def generate(rows={rows}, cols={cols}, dtype=torch.bfloat16):
                return {generate}
            def reference({names}):
                return {reference}
        """
        impl = f"""
            from liger_kernel.transformers.functional import {call.partition("(")[0]}
            def custom_kernel(data):
                {names} = data
                return {call}
        """
        write(folder / f"suites/{op}/op.py", source)
        write(folder / f"suites/{op}/cases.toml", "test = [{ rows = 33, cols = 1025 }]")
        write(folder / f"impls/{op}/liger.py", impl)


def main():
    verb, *flags = sys.argv[1:] or ["run"]
    words = [verb, *OPS, "--impl=eager", "--impl=compile", "--impl=liger", "--mode=fwd,bwd,fwd_bwd", *flags]
    with tempfile.TemporaryDirectory() as folder:
        write_ops(Path(folder))
        return subprocess.run([*COMMAND, *words], cwd=folder, env=environment()).returncode


if __name__ == "__main__":
    sys.exit(main())
