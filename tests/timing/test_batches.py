"""--method graph and loop. The fake GPU's graphs replay torch's operators, as a real one replays kernels."""

import pytest
from harness import codes, kbench, run_json
from small_ops import model_rows, op_rows, said, verdicts, write_op

from kbench.engine import context
from kbench.worker import batches

DOUBLE = ("x", "torch.randn(64, 32)", "2 * x")
KV_CACHE = (
    "cache, new, at",
    "torch.randn(4, 64, 32), torch.randn(4, 1, 32), torch.randint(64, (1,))",
    "cache.index_copy_(1, at, new)\nreturn cache.sum(1)",
)
SHARED = "constant = ['cache']\nin_place = ['cache']"
BOTH = pytest.mark.parametrize("method", ["graph", "loop"])


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def gpu():
    """The test runs on the fake GPU, and again on a real one."""


@pytest.fixture(autouse=True)
def no_roofline(tmp_path, monkeypatch, script):
    if script:
        monkeypatch.setenv("KBENCH_LOCK_DIR", str(tmp_path))
        monkeypatch.setattr(context, "gpu_roofline", lambda *_: None)


def rows_by(method, folder, op, impls, *flags, **options):
    return op_rows(folder, *op, impls, f"--method={method}", "--stress=off", *flags, **{"device": "cuda"} | options)


def test_a_graph_is_captured_once_and_each_replay_follows_a_flush(tmp_path, script):
    (row,) = rows_by("graph", tmp_path, DOUBLE, {"k": None}, command="run").values()
    assert (row["time_us"], {each["calls"] for each in row["processes"]}) == (10 / 16, {16})
    assert row["accuracy"]["calls"] > 16 * len(row["samples_us"])
    # For each process, a graph of the untimed part and one of the timed part.
    assert script.events.count("capture") == 2 * 3
    assert " ".join(script.events).count("flush block start stop") >= len(row["samples_us"]) + 3


def test_a_loop_has_new_tensors_and_values_and_no_blocking_kernel(tmp_path, script):
    script.host_us = [4790]
    top = "log = open('calls', 'a')"
    body = "print(x[0, :4].tolist(), id(x), sep='|', file=log, flush=True); kept[id(x)] = x; return 2 * x"
    (row,) = rows_by("loop", tmp_path, DOUBLE, {"k": body}, command="run", top=top).values()
    assert row["time_us"] == (10 + 4790) / row["processes"][0]["calls"] and "host-sync" not in codes(row)
    values, tensors = zip(*(line.split("|") for line in (tmp_path / "calls").read_text().splitlines()), strict=True)
    assert len(set(values)) == len(values) == len(set(tensors)) + 1
    assert " ".join(script.events).count("flush synchronize start synchronize stop") >= len(row["samples_us"])


def test_work_that_is_done_only_at_capture_is_wrong_and_a_wait_is_skipped(tmp_path, script, gpu):
    escapes = "torch.from_numpy(2 * x.numpy())"
    if not script:
        escapes = """
            y, side = torch.empty_like(x), torch.cuda.default_stream()
            with torch.cuda.stream(side):
                torch.mul(x, 2, out=y)
            return y
        """
    impls = {"escapes": escapes, "waits": "2 * x + 0 * x.sum().item()", "plain": None}
    impls["one_output"] = "torch.mul(x, 2, out=kept.setdefault(0, torch.empty_like(x)))"
    write_op(tmp_path, *DOUBLE, impls)
    run = run_json(tmp_path, "test", "op", "--method=graph,loop", "--stress=off", "--device=cuda", code=1)
    graph, loop = ({r["impl"]: r for r in run["results"] if r["method"]["name"] == name} for name in ("graph", "loop"))
    assert verdicts(graph) == {"escapes": "wrong", "waits": "skipped", "plain": "pass", "one_output": "pass"}
    assert verdicts(loop) == dict.fromkeys(impls, "pass")
    assert "only at capture" in graph["escapes"]["message"] and "--method graph" in graph["escapes"]["reproduce"]
    assert all(text in graph["waits"]["message"] for text in ("cannot be captured", "stream is capturing", ".item()"))


def test_a_failed_capture_costs_no_other_case(tmp_path, gpu):
    write_op(tmp_path, *DOUBLE, {"k": "2 * x + (0 * x.sum().item() if len(x) == 2 else 0)"})
    source = tmp_path / "suites/op/op.py"
    source.write_text(source.read_text().replace("generate()", "generate(rows=1)").replace("64,", "rows,"))
    run = run_json(tmp_path, "run", "op", "--method=graph", "--sweep=rows=1,2,3", "--device=cuda", code=0)
    assert [row["status"] for row in run["results"]] == ["pass", "skipped", "pass"]


@BOTH
def test_one_wrong_call_in_a_batch_fails_the_row(tmp_path, method):
    body = "kept[0] = kept.get(0, 0) + 1\nreturn 2 * x + (kept[0] == 20)"
    row = rows_by(method, tmp_path, DOUBLE, {"k": body})["k"]
    assert row["status"] == "wrong" and "right in a single call" in row["message"]


def test_a_replay_finds_its_buffers_poisoned_again(tmp_path):
    op = ("x", "torch.randn(64), torch.empty(64)", "x * 0")
    body = "kept[0] = kept.get(0, 0) + 1\nreturn out[0].zero_() if kept[0] < 14 else out[0].numpy().fill(0) or out[0]"
    assert rows_by("graph", tmp_path, op, {"k": body})["k"]["status"] == "wrong"


def test_scalars_and_shapes_that_differ_from_call_to_call_are_captured_again(tmp_path, gpu):
    op = ("x, scale", "torch.randn(int(torch.randint(5, 9, ())), 32), float(torch.rand(()))", "x * scale")
    assert verdicts(rows_by("graph", tmp_path, op, {"k": None}, command="run")) == {"k": "pass"}


@BOTH
@pytest.mark.parametrize("mode", ["bwd", "fwd_bwd"])
def test_the_gradients_of_a_batch_are_checked(tmp_path, gpu, method, mode):
    op = ("x, w", "torch.randn(64, 32), torch.randn(32, 32)", "(x @ w).tanh()")
    late = "kept[0] = kept.get(0, 0) + 1\nreturn (x @ (w if kept[0] < 20 else (w + w.detach()) / 2)).tanh()"
    rows = rows_by(method, tmp_path, op, {"k": None, "late": late}, f"--mode={mode}", cases="constant = ['w']")
    assert verdicts(rows) == {"k": "pass", "late": "wrong"} and "the gradient of w" in rows["late"]["message"]


@pytest.mark.parametrize("method", ["held", "graph", "loop"])
def test_a_kv_cache_is_one_tensor_that_every_call_changes(tmp_path, gpu, method):
    impls = {
        "right": f"assert kept.setdefault(0, cache) is cache\n{KV_CACHE[2]}",
        "no_write": "cache.index_copy(1, at, new).sum(1)",
        "late": "kept[0] = kept.get(0, 0) + 1\n" + KV_CACHE[2].replace("at, new", "at, new * (kept[0] < 20)"),
    }
    rows = rows_by(method, tmp_path, KV_CACHE, impls, cases=SHARED, command="run")
    assert verdicts(rows) == {"right": "pass", "no_write": "wrong", "late": "wrong"}
    assert "its input cache" in rows["no_write"]["message"]
    assert ("warm-constant" in codes(rows["right"])) == (method != "held")


@BOTH
def test_rounding_in_a_shared_state_does_not_add_up_over_a_batch(tmp_path, method):
    op = ("cache, x", "torch.randn(2048).bfloat16(), torch.randn(2048).bfloat16()", "cache.add_(x)\nreturn")
    assert verdicts(rows_by(method, tmp_path, op, {"k": None}, cases=SHARED)) == {"k": "pass"}


@pytest.mark.parametrize(("flag", "most_bytes", "calls"), [("--cache=cold", 5 << 20, 2), ("--cache=warm", 1 << 30, 3)])
def test_a_batch_fits_its_memory_and_a_warm_one_the_cache(tmp_path, monkeypatch, flag, most_bytes, calls):
    monkeypatch.setattr(batches, "_MOST_BYTES", most_bytes)
    op = ("x", "torch.randn(1 << 18)", "2 * x")
    extra = "def tolerance(x):\n    return 0"
    (row,) = rows_by("graph", tmp_path, op, {"k": None}, flag, command="run", extra=extra).values()
    assert row["processes"][0]["calls"] == calls


def test_a_model_that_draws_random_numbers_is_skipped_and_not_wrong(tmp_path):
    model = ("self.drop = nn.Dropout()", "self.drop(x)")
    row = model_rows(tmp_path, "torch.randn(64, 32)", model, {"k": model}, "--method=loop")["k"]
    assert row["status"] == "skipped" and "random numbers" in row["message"]


def test_without_a_gpu_a_graph_alone_is_refused_and_beside_others_skipped(tmp_path):
    write_op(tmp_path, *DOUBLE, {"k": None})
    assert "--method graph needs a GPU" in kbench(tmp_path, "run", "op", "--method=graph", code=2).stderr
    assert not list(tmp_path.glob("results/*.json"))
    rows = run_json(tmp_path, "run", "op", "--method=held,graph,loop", code=0)["results"]
    assert [(row["method"]["name"], row["status"]) for row in rows] == [
        ("host", "pass"),
        ("graph", "skipped"),
        ("loop", "pass"),
    ]


def test_the_leaderboard_method_says_when_the_hosts_time_is_in_its_figure(tmp_path, script):
    assert "host-bound" in codes(row := rows_by("leaderboard", tmp_path, DOUBLE, {"k": None}, command="run")["k"])
    assert "50.0 us" in said(row, "host-bound")
    script.host_us = [0]
    assert "host-bound" not in codes(rows_by("leaderboard", tmp_path, DOUBLE, {"k": None}, command="run")["k"])
