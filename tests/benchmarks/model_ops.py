"""The kernels for a language model's ops against torch, torch.compile, cuDNN and the installed peers. Needs a GPU.

python tests/benchmarks/model_ops.py [OP ...] [FLAGS OF KBENCH]
python tests/benchmarks/model_ops.py --judge FILE

It times the ops in one run, which it leaves in build/model_ops/results/. The peers are liger-kernel,
quack-kernels, flashinfer-python and DeepGEMM, and none of them is needed.
"""

import argparse
import importlib.util
import json
import shutil
import sys
from collections import defaultdict
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1]), str(Path(__file__).resolve().parents[2])]
from harness import ROOT, run_json, write

from kbench.problems.formats import load_op
from kbench.problems.impls import impl_files
from kbench.records.labels import case_text

MODES = {
    "rmsnorm": ["fwd", "bwd"],
    "cross_entropy": ["fwd_bwd"],
    "topk": ["fwd"],
    "decode_attention": ["fwd"],
    "fp8_gemm": ["fwd"],
}
COMPILED = ("rmsnorm", "cross_entropy")

# By the op, the impl's name and the module that it needs.
PEERS = {
    ("rmsnorm", "liger", "liger_kernel"): """
        from liger_kernel.transformers.functional import liger_rms_norm
        def custom_kernel(data):
            return liger_rms_norm(*data)
    """,
    ("rmsnorm", "quack", "quack"): """
        from quack import rmsnorm
        def custom_kernel(data):
            x, weight, eps = data
            return rmsnorm(x, weight, eps=eps)
    """,
    ("cross_entropy", "quack", "quack"): """
        from quack import cross_entropy
        def custom_kernel(data):
            return cross_entropy(*data)
    """,
    ("rmsnorm", "flashinfer", "flashinfer"): """
        import flashinfer
        def custom_kernel(data):
            x, weight, eps = data
            return flashinfer.rmsnorm(x.detach(), weight.detach(), eps)
    """,
    ("topk", "flashinfer", "flashinfer"): """
        import flashinfer
        def custom_kernel(data):
            return flashinfer.top_k(*data, sorted=True)
    """,
    ("decode_attention", "flashinfer_xqa", "flashinfer"): """
        import functools, flashinfer, torch
        workspace = functools.cache(lambda: torch.zeros(256 << 20, dtype=torch.uint8, device="cuda"))
        def custom_kernel(data):
            q, k, v, table, lengths = data
            longest, scale = table.shape[1] * k.shape[1], q.shape[-1] ** -0.5
            attend = flashinfer.decode.xqa_batch_decode_with_kv_cache
            return attend(q, (k, v), workspace(), table, lengths.view(torch.uint32), longest, scale)
    """,
    # Its plan needs the lengths on the host. A server makes one for all layers, so it is not timed.
    ("decode_attention", "flashinfer_fa2", "flashinfer"): """
        import functools, flashinfer, torch
        def supports_case(case):
            return not case["ragged"]
        @functools.lru_cache(1)
        def planned(batch, heads, dim, width, page, kv_heads):
            workspace = torch.zeros(256 << 20, dtype=torch.uint8, device="cuda")
            wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace, use_tensor_cores=True, backend="fa2")
            pages = torch.arange(batch * width + 1, dtype=torch.int32, device="cuda")
            layout = (pages[::width].contiguous(), pages[:-1], pages.new_full([batch], page))
            wrapper.plan(*layout, heads, kv_heads, dim, page, q_data_type=torch.bfloat16)
            return wrapper
        def custom_kernel(data):
            q, k, v, table, _ = data
            wrapper = planned(*q.shape, table.shape[1], *k.shape[1:3])
            wrapper._paged_kv_indices_buf = table.flatten()
            return wrapper.run(q, (k, v))
    """,
    ("fp8_gemm", "deep_gemm", "deep_gemm"): """
        import deep_gemm
        def custom_kernel(data):
            a, b, a_scale, b_scale, out = data
            deep_gemm.fp8_gemm_nt((a, a_scale), (b, b_scale), out)
            return out
    """,
}

# An easier problem than decode_attention: the same bytes in one piece, and every sequence of the mean length.
CONTIGUOUS_OP = """
    import torch
    def generate(batch=1, length=1, kv_heads=8, group=4, dim=128):
        k, v = torch.randn(2, batch, kv_heads, length, dim, dtype=torch.bfloat16)
        return 2 * torch.randn(batch, kv_heads * group, dim, dtype=torch.bfloat16), k, v
    def reference(q, k, v):
        scores = q.float().unflatten(1, (k.shape[1], -1)) @ k.float().mT * q.shape[-1] ** -0.5
        return (scores.softmax(-1).to(q.dtype).float() @ v.float()).flatten(1, 2).to(q.dtype)
"""
CUDNN = """
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    def custom_kernel(data):
        q, k, v = data
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(q[:, :, None], k, v, enable_gqa=True)[:, :, 0]
"""


def contiguous(case):
    batch, length = case["batch"], case["length"]
    mean = length * (batch + 1) // (2 * batch) if case["ragged"] == "true" else length
    return {"batch": batch, "length": mean, **{name: case[name] for name in ("kv_heads", "group", "dim")}}


def write_project(folder, ops):
    impls = {op: [*impl_files(op), *["compile"] * (op in COMPILED)] for op in MODES}
    for (op, name, module), source in PEERS.items():
        if importlib.util.find_spec(module):
            write(folder / f"impls/{op}/{name}.py", source)
            impls[op].append(name)
    write(folder / "suites/contiguous_attention/op.py", CONTIGUOUS_OP)
    write(folder / "impls/contiguous_attention/cudnn.py", CUDNN)
    cases = [case_text(contiguous(case)) for case in load_op("decode_attention").benchmark]
    tables = [f"[ops.contiguous_attention]\ncases = {cases}\n"] * ("decode_attention" in ops)
    for op in ops:
        indices = list(range(len(load_op(op).benchmark)))
        tables.append(f"[ops.{op}]\nimpls = {impls[op]}\nmode = {MODES[op]}\ncases = {indices}\n")
    return write(folder / "model_ops.toml", "".join(tables)).name


def judge(run):
    """Each case's times, with the speed-up of the fastest built-in kernel over the others and the roofline."""
    cases = defaultdict(dict)
    for each in run["results"]:
        cases[each["op"], each.get("mode", "fwd"), case_text(each["case"])][each["impl"]] = each
    print(run["environment"]["device"])
    for (op, mode, _), rows in ((key, rows) for key, rows in sorted(cases.items()) if key[0] in MODES):
        case = next(iter(rows.values()))["case"]
        if op == "decode_attention":
            rows = rows | cases.get(("contiguous_attention", "fwd", case_text(contiguous(case))), {})
        times = {impl: each["time_us"] for impl, each in rows.items() if each["time_us"]}
        ours = min(times.keys() & impl_files(op).keys() - {"torch"}, key=times.get)
        others = times | {f"[{limit['name']}]": limit["time_us"] for limit in [rows[ours].get("limit")] if limit}
        figures = [f"{impl} {time:.1f} ({time / times[ours]:.2f}x)" for impl, time in others.items() if impl != ours]
        failed = [
            f"{impl} {each['status']}" for impl, each in rows.items() if each["status"] not in ("pass", "skipped")
        ]
        print(f"{op} {mode} {tuple(case.values())}: {ours} {times[ours]:.1f} us;", ", ".join(figures + failed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", default=list(MODES))
    parser.add_argument("--judge", type=Path, metavar="FILE")
    args, flags = parser.parse_known_args()
    if args.judge:
        return judge(json.loads(args.judge.read_text()))
    # Inside the checkout, so that the run records its commit.
    folder = ROOT / "build/model_ops"
    shutil.rmtree(folder, ignore_errors=True)
    judge(run_json(folder, "run", write_project(folder, args.ops), "--tag", "h100-model-ops", *flags))


if __name__ == "__main__":
    main()
