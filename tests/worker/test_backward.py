"""--mode bwd and fwd_bwd: which gradients pass, and what is timed."""

import pytest
from harness import codes, kbench, run_json
from small_ops import DEVICES, model_rows, op_rows, said, verdicts, write_op

# An autograd.Function from two lambdas. The forward one gives the result and what to save.
FUNCTION = """
    def function(forward, backward):
        class Function(torch.autograd.Function):
            @staticmethod
            def forward(ctx, *inputs):
                result, ctx.kept = forward(*(each.detach() for each in inputs))
                return result.detach()

            @staticmethod
            def backward(ctx, upstream):
                return backward(upstream, *ctx.kept)

        return Function.apply
"""
NORM = ("x, w", "torch.randn(33, 257, dtype={0}), torch.randn(257, dtype={0})")
NORM_REFERENCE = "(x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6) * w.float()).to(x.dtype)"
NORM_BY_HAND = """
    def forward(x, w):
        r = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)
        return (x * r).to(x.dtype) * w, (x, w, r)

    def backward(g, x, w, r):
        m = (g * w).float()
        return {dx}, {dw}

    return function(forward, backward)(x, w)
"""
DX, DW = "r * (m - x * r * r * (m * x).mean(-1, keepdim=True))", "(g * x.float() * r).sum(0)"
PRODUCT = ("a, b", "torch.randn(40, 50), torch.randn(40, 50)", "a * b")


def norm(dx=DX, dw=DW):
    return NORM_BY_HAND.format(dx=dx, dw=dw)


def product(backward):
    return f"function(lambda a, b: (a * b, (a, b)), lambda g, a, b: {backward})(a, b)"


@DEVICES
@pytest.mark.parametrize("dtype", ["torch.float32", "torch.bfloat16"])
def test_a_wrong_or_missing_gradient_is_named(tmp_path, device, dtype):
    impls = {
        "torch_calls": None,
        "by_hand": norm(),
        "no_mean_term": norm(dx="r * m"),
        "drops_a_row": norm(dw="(g * x.float() * r)[:-1].sum(0)"),
        "no_dw": norm(dw="None"),
        "detaches": NORM_REFERENCE.replace("w.float()", "w.detach().float()"),
        "wrong_forward": f"{NORM_REFERENCE} + 1",
    }
    op = (NORM[0], NORM[1].format(dtype), NORM_REFERENCE)
    rows = op_rows(tmp_path, *op, impls, "--mode=bwd", top=FUNCTION, device=device)
    assert verdicts(rows) == dict.fromkeys(impls, "wrong") | {"torch_calls": "pass", "by_hand": "pass"}
    assert "weak-op" not in codes(rows["by_hand"]) and rows["by_hand"]["mode"] == "bwd"
    assert "the gradient of x: " in rows["no_mean_term"]["message"]
    assert "the gradient of w: " in rows["drops_a_row"]["message"]
    assert all("the gradient of w is missing" in rows[name]["message"] for name in ("no_dw", "detaches"))
    assert "gradient" not in rows["wrong_forward"]["message"]
    assert "--mode bwd" in rows["no_dw"]["reproduce"]


def test_an_impl_that_is_not_differentiable_is_skipped_with_the_reason(tmp_path):
    impls = {
        "no_graph": "(a * b).detach()",
        "writes_out": "torch.mul(a, b, out=torch.empty_like(a))",
        "numpy": "torch.from_numpy(a.numpy() * b.numpy())",
        "raises": product("1 / 0"),
    }
    rows = op_rows(tmp_path, *PRODUCT, impls, "--mode=fwd_bwd", top=FUNCTION)
    assert verdicts(rows) == dict.fromkeys(impls, "skipped") | {"raises": "error"}
    assert "no grad_fn" in rows["no_graph"]["message"] and "out=" in rows["writes_out"]["message"]


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("x.argmax(-1)", "no result"),
        ("x[x > 0]", "depends on the values"),
        ("torch.from_numpy(x.numpy() * 2)", "op.py, line 7"),
    ],
)
def test_an_op_that_is_not_differentiable_is_skipped_with_the_reason(tmp_path, reference, cause):
    rows = op_rows(tmp_path, "x", "torch.randn(9, 9)", reference, {"k": None}, "--mode=bwd")
    assert rows["k"]["status"] == "skipped" and cause in rows["k"]["message"]


@DEVICES
@pytest.mark.parametrize("mode", ["bwd", "fwd_bwd"])
def test_the_backward_pass_may_overwrite_what_was_saved_and_the_upstream_gradient(tmp_path, mode, device):
    impls = {
        "inputs": "function(lambda x: (x.exp(), (x,)), lambda g, x: x.exp_().mul_(g))(x)",
        "upstream": "function(lambda x: (x.exp(), (x,)), lambda g, x: g.mul_(x.exp()))(x)",
        "result": "function(lambda x: ((y := x.exp()), (y,)), lambda g, y: y.mul_(g))(x)",
        "in_forward": "function(lambda x: (x.exp_().clone(), (x,)), lambda g, y: g * y)(x)",
        "wrong_result": "function(lambda x: ((y := x.exp() + 1), (y,)), lambda g, y: y.sub_(1).mul_(g))(x)",
    }
    op, flags = ("x", "torch.randn(40, 50)", "x.exp()"), [f"--mode={mode}", "--stress=off"]
    rows = op_rows(tmp_path, *op, impls, *flags, top=FUNCTION, command="run", device=device)
    assert verdicts(rows) == dict.fromkeys(impls, "pass") | {"wrong_result": "wrong"}


def test_an_input_that_is_constant_or_has_no_gradient_must_survive(tmp_path):
    impls = {"spoils_b": product("(b.mul_(g), a * g)"), "no_db": product("(g * b, None)")}
    for cases, no_db in (("constant = ['b']", "wrong"), ("grad = ['a']", "pass")):
        rows = op_rows(tmp_path, *PRODUCT, impls, "--mode=bwd", top=FUNCTION, cases=cases)
        assert verdicts(rows) == {"spoils_b": "wrong", "no_db": no_db}
        assert "overwrote its input b" in rows["spoils_b"]["message"]


def test_every_call_has_a_new_upstream_gradient_and_every_timed_gradient_is_checked(tmp_path):
    counted = "kept['calls'] = kept.get('calls', 0) + 1\nreturn " + product("(g * b + (kept['calls'] == 15), g * a)")
    impls = {"ones": product("(b, a)"), "first": product("(kept.setdefault(0, g.clone()) * b, g * a)"), "late": counted}
    rows = op_rows(tmp_path, *PRODUCT, impls, "--mode=bwd", top=FUNCTION, command="run")
    assert verdicts(rows) == dict.fromkeys(impls, "wrong")
    assert "(timed): the gradient of a" in rows["late"]["message"]


def test_bwd_times_the_backward_pass_alone_from_a_cold_cache(tmp_path):
    slow = "function(lambda a, b: (wait(3e-4) or a * b, (a, b)), lambda g, a, b: wait(5e-5) or (g * b, g * a))(a, b)"
    top = FUNCTION + "    import time\n    def wait(seconds):\n        time.sleep(seconds)\n"
    work = "def work(mode):\n    return {'bytes': {'fwd': 3, 'bwd': 5, 'fwd_bwd': 8}[mode]}"
    write_op(tmp_path, *PRODUCT, {"k": slow}, top=top, extra=work)
    rows = run_json(tmp_path, "run", "op", "--mode=fwd,bwd,fwd_bwd", code=0)["results"]
    figures = [(row["mode"], row["time_us"], row["work_bytes"]) for row in rows]
    assert figures == [("fwd", 310, 3), ("bwd", 60, 5), ("fwd_bwd", 360, 8)]
    assert kbench(tmp_path, "show").stdout.count("op on ") == 3
    assert run_json(tmp_path, "run", "op", "--mode=bwd", "--cache=warm")["results"][0]["time_us"] == 56


def test_work_that_does_not_know_the_mode_holds_only_for_the_forward_pass(tmp_path):
    write_op(tmp_path, *PRODUCT, {"k": None}, extra="def work(**case):\n    return {'bytes': 7 + len(case)}")
    assert [row["work_bytes"] for row in run_json(tmp_path, "test", "op", "--mode=fwd,bwd")["results"]] == [7, None]


def test_stress_inputs_reach_the_gradients(tmp_path):
    impls = {
        "right": None,
        "other_subgradient": "x.clamp(min=0)",
        "halfway": "torch.maximum(x, torch.zeros_like(x))",
        "no_mask": "function(lambda x: (x.relu(), ()), lambda g: g)(x)",
    }
    rows = op_rows(tmp_path, "x", "torch.rand(40, 50)", "x.relu()", impls, "--mode=bwd", top=FUNCTION)
    assert verdicts(rows) == dict.fromkeys(impls, "pass") | {"no_mask": "fails-stress"}
    assert "the gradient of x" in (message := said(rows["no_mask"], "fails-stress")) and "--mode bwd" in message


ATTENTION = """
    def forward(q, k, v):
        p = (q.float() @ k.float().T / 16).softmax(-1)
        o = (p @ v.float()).to(q.dtype)
        return o, (q.float(), k.float(), v.float(), p, o.float())

    def backward(g, q, k, v, p, o):
        g = g.float()
        s = p * (g @ v.T - {delta}(g * o).sum(-1, keepdim=True)) / 16
        return s @ k, s.T @ q, p.T @ g

    return function(forward, backward)(q, k, v)
"""


@DEVICES
@pytest.mark.parametrize(("keys", "dtype"), [(1, "float32"), (1, "bfloat16"), (65, "float32")])
def test_terms_that_the_reference_cancels_exactly_may_leave_their_rounding(tmp_path, keys, dtype, device):
    generate = f"torch.randn(3, {keys}, 256, dtype=torch.{dtype}).unbind()"
    impls = {"flash": ATTENTION.format(delta=""), "off": ATTENTION.format(delta="0.9 * ")}
    op = ("q, k, v", generate, "(q @ k.T / 16).softmax(-1) @ v")
    rows = op_rows(tmp_path, *op, impls, "--mode=bwd", top=FUNCTION, device=device)
    assert verdicts(rows) == {"flash": "pass", "off": "wrong"}


@DEVICES
def test_a_small_gradient_of_which_a_part_cancels_is_still_checked(tmp_path, device):
    """The keys' part of a fused bias has no effect on attention."""
    attention = "torch.nn.functional.scaled_dot_product_attention(*(x + {})[None].chunk(3, -1))"
    impls = {"right": attention.format("bias"), "halved": attention.format("(bias + bias.detach()) / 2")}
    generate = "torch.randn(64, 192).bfloat16(), torch.randn(192).bfloat16()"
    rows = op_rows(tmp_path, "x, bias", generate, attention.format("bias"), impls, "--mode=bwd", device=device)
    assert verdicts(rows) == {"right": "pass", "halved": "wrong"}


def test_any_of_the_tied_elements_may_get_the_gradient_but_no_other(tmp_path):
    at = "function(lambda x: (x.amax(-1), (x,)), lambda g, x: torch.zeros_like(x).scatter_(1, {}, g[:, None]))(x)"
    impls = {"first": at.format("x.argmax(-1, True)"), "lowest": at.format("x.argmin(-1, True)")}
    impls |= {
        "none": "x.detach().amax(-1) + 0 * x.sum(-1)",
        "all": "x.detach().amax(-1) + ((x - x.detach()) * (x == x.amax(-1, True))).sum(-1)",
    }
    rows = op_rows(tmp_path, "x", "torch.rand(16, 4096).bfloat16()", "x.amax(-1)", impls, "--mode=bwd", top=FUNCTION)
    assert verdicts(rows) == dict.fromkeys(impls, "wrong") | {"first": "pass"}


def test_an_upstream_gradient_with_other_strides_is_a_stress_input(tmp_path):
    flat = "function(lambda x: (2 * x, ()), lambda g: 2 * g.as_strided(g.shape, (g.shape[1], 1)))(x)"
    op = ("x", "torch.randn(40, 50)", "2 * x")
    rows = op_rows(tmp_path, *op, {"k": flat}, "--mode=bwd", "--stress=all", top=FUNCTION)
    assert "upstream gradient" in said(rows["k"], "fails-stress")


def test_several_results_buffers_integers_and_scalars(tmp_path):
    generate = (
        "torch.randn(9, 70), torch.randint(9, (5,)), 0.5, torch.empty(5, 70), torch.empty(9), torch.empty(9).long()"
    )
    results = "x[rows] * scale, x.logsumexp(-1), x.argmax(-1)"
    impls = {
        "plain": None,
        "buffers": f"tuple(buffer.copy_(each) for buffer, each in zip(out, ({results})))",
        "one_detached": results.replace("x.logsumexp", "x.detach().logsumexp"),
    }
    rows = op_rows(tmp_path, "x, rows, scale", generate, results, impls, "--mode=fwd_bwd", command="run")
    assert verdicts(rows) == {"plain": "pass", "buffers": "pass", "one_detached": "wrong"}


def test_an_op_that_works_in_place_has_the_gradient_of_its_inputs_old_value(tmp_path):
    impls = {"plain": None, "forgets": "a.mul_(b.detach())\nreturn"}
    rows = op_rows(tmp_path, *PRODUCT[:2], "a.mul_(b)\nreturn", impls, "--mode=bwd", cases="in_place = ['a']")
    assert verdicts(rows) == {"plain": "pass", "forgets": "wrong"}


@DEVICES
def test_a_kernelbench_models_parameters_get_gradients(tmp_path, device):
    init = "self.a = nn.Linear(32, 32)\nself.norm = nn.BatchNorm1d(32)\nself.b = nn.Linear(32, 32)\n"
    init += "self.b.weight = self.a.weight\n"
    forward = "self.b(self.norm(self.a(x)).tanh())"
    solutions = {
        "same": (init, forward),
        "renamed": (init.replace("self.norm", "self.other"), forward.replace("self.norm", "self.other")),
        "frozen": (init + "self.b.bias.requires_grad_(False)", forward),
        "halved": (init, forward + " + (self.b.bias.detach() - self.b.bias) / 2"),
        "folded": (
            init + "self.twice = nn.Parameter(2 * self.b.bias)\nself.b.bias = None",
            forward + " + self.twice / 2",
        ),
    }
    rows = model_rows(tmp_path, "torch.randn(64, 32)", (init, forward), solutions, "--mode=bwd", device=device)
    expected = {"same": "pass", "renamed": "pass", "frozen": "wrong", "halved": "wrong", "folded": "skipped"}
    assert verdicts(rows) == expected
    assert all("b.bias" in rows[name]["message"] for name in ("frozen", "halved", "folded"))


def test_a_model_with_dropout_is_judged_or_skipped_but_never_passed_blindly(tmp_path):
    model = ("self.drop = nn.Dropout()", "self.drop(x)")
    halved = (model[0], "self.drop((x + x.detach()) / 2)")
    rows = model_rows(tmp_path, "torch.randn(64, 32)", model, {"same": model, "halved": halved}, "--mode=bwd")
    assert list(verdicts(rows).values()) in (["pass", "wrong"], ["skipped", "skipped"])


@pytest.mark.gpu
def test_peak_memory_includes_what_is_saved_for_the_backward_pass(tmp_path):
    hoards = "function(lambda a, b: (a * b, (a, b, a.new_ones(1 << 24))), lambda g, a, b, _: (g * b, g * a))(a, b)"
    impls = {"plain": None, "hoards": hoards}
    rows = op_rows(tmp_path, *PRODUCT, impls, "--mode=bwd", top=FUNCTION, device="cuda", command="run")
    assert rows["plain"]["peak_memory_bytes"] < 1 << 20 < 1 << 26 < rows["hoards"]["peak_memory_bytes"]
    assert rows["plain"]["kernels"][0]["count"] == 2


@pytest.mark.real
def test_through_real_workers(tmp_path):
    impls = {"right": product("(g * b, g * a)"), "swapped": product("(g * a, g * b)")}
    rows = op_rows(tmp_path, *PRODUCT, impls, "--mode=bwd", "--method=loop", top=FUNCTION, command="run")
    assert verdicts(rows) == {"right": "pass", "swapped": "wrong"} and rows["right"]["time_us"]
