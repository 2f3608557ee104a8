"""The checks of a language model's ops catch the usual mistakes in their kernels."""

import pytest
from harness import codes, run_json, write

TOP = "import torch\nfrom torch.nn import functional as F\n"
# For each op: its case, its mode, the right kernel, and what each mistake changes in it.
OPS = {
    "rmsnorm": (
        "rows=33,cols=1025",
        "fwd_bwd",
        "x, w, eps = data; v = x.float(); return (v * (v.square().mean(-1, True) + eps).rsqrt() * w).to(x.dtype)",
        [("* w)", "+ 0 * w)"), (".rsqrt()", ".rsqrt().detach()"), ("v.square()", "v[:, :-25].square()")],
    ),
    "cross_entropy": (
        "rows=33,classes=1000",
        "fwd_bwd",
        "x, t = data; v = x.float(); used = t >= 0; top = v.logsumexp(1)\n"
        "    return ((top - v.gather(1, t.clamp(0)[:, None])[:, 0]) * used).sum() / used.sum()",
        [
            ("/ used.sum()", "/ len(t)"),
            ("v.logsumexp", "v[:, :-1].logsumexp"),
            ("v = x.float()", "v = x.float(); v = v.detach() + 0.95 * (v - v.detach())"),
            ("top = v.logsumexp(1)", "top = v.logsumexp(1).detach()"),
        ],
    ),
    "topk": (
        "rows=3,cols=300,k=20,values=constant",
        "fwd",
        "x, k = data; order = x.flip(1).argsort(dim=1, descending=True)[:, :k]; i = x.shape[1] - 1 - order\n"
        "    return x.gather(1, i), i",
        [
            (", i), i", ", i), i // 2"),
            (", i), i", ", i), i + 300"),
            ("x.gather(1, i)", "x.gather(1, i).half().float()"),
        ],
    ),
    "decode_attention": (
        "batch=3,length=70,ragged=true,kv_heads=2,group=2,dim=64",
        "fwd",
        "q, k, v, table, n = data\n"
        "    k, v = (c[table].flatten(1, 2).repeat_interleave(2, 2).transpose(1, 2) for c in (k, v))\n"
        "    mask = torch.arange(k.shape[2]) < n[:, None, None, None]\n"
        "    return F.scaled_dot_product_attention(q[:, :, None], k, v, mask)[:, :, 0]",
        [
            (" < n[", " <= n["),
            ("repeat_interleave(2, 2)", "repeat(1, 1, 2, 1)"),
            ("c[table]", "c[table.sort().values]"),
        ],
    ),
    "fp8_gemm": (
        "m=5,n=272,k=384",
        "fwd",
        "a, b, sa, sb, out = data; sa, sb = sa.repeat_interleave(128, 1), sb.repeat_interleave(128, 1)\n"
        "    return out.copy_((a.float() * sa) @ (b.float() * sb[torch.arange(len(b)) // 128]).t())",
        [("// 128]", ".clamp(0, 255) // 128]"), ("sa.repeat", "sa.t().reshape(sa.shape).repeat")],
    ),
}


@pytest.mark.parametrize("op", OPS)
def test_the_right_kernel_passes_and_each_mistake_is_wrong(tmp_path, op):
    case, mode, body, mistakes = OPS[op]
    bodies = {"right": body} | {f"mistake{index}": body.replace(*each) for index, each in enumerate(mistakes)}
    for name, text in bodies.items():
        write(tmp_path / f"mine/{name}.py", f"{TOP}def custom_kernel(data):\n    {text}\n")
    flags = ["--impl=mine/", f"--case={case}", f"--mode={mode}", "--seed=1", "--stress=off"]
    rows = {each["impl"]: each for each in run_json(tmp_path, "test", op, *flags, code=1)["results"]}
    assert {name: each["status"] for name, each in rows.items()} == dict.fromkeys(bodies, "wrong") | {"right": "pass"}
    # With ties, the indices for slightly other inputs are as right as the reference's.
    assert "weak-op" not in codes(rows["right"])
