"""Problems in SOL-ExecBench's and flashinfer-bench's formats. All of them were written for these tests."""

import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

import pytest
import torch
from harness import codes, kbench, run_json, saved_runs, write
from safetensors.torch import save_file

from kbench.engine.defined_kernels import defined_kernels
from kbench.errors import UserError
from kbench.problems.formats import load_op
from kbench.problems.hashes import impl_hash, op_hash
from kbench.problems.impls import impl_at
from kbench.problems.sol.definition import TensorSpec
from kbench.problems.sol.inputs import random_input
from kbench.problems.sol.solution import read_solution
from kbench.problems.sol.unpack import unpacked
from kbench.records.failure import Rejected
from kbench.records.labels import case_text
from kbench.selection.picks import parse_pick
from kbench.selection.select import Query, select
from kbench.workflows.compare.sides import is_live

QUICK = ("--stress", "off", "--seeds", "1")
VECTOR = {"shape": ["n"], "dtype": "float32"}
DEFINITION = {
    "name": "scale",
    "op_type": "elementwise",
    "axes": {
        "half": {"type": "var"},
        "two": {"type": "const", "value": 2},
        "n": {"type": "expr", "expression": "half * two"},
    },
    "inputs": {"x": VECTOR, "factor": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": VECTOR},
    "reference": "def run(x, factor):\n    return x * factor",
}
WORKLOAD = {"uuid": "a", "axes": {"half": 500}, "inputs": {"factor": {"type": "scalar", "value": 3}}}
RIGHT = "def run(x, factor, y): y.copy_(x * factor)"
ADDS = "def run(x, factor, y): y += x * factor"
FEW_WRONG = "def run(x, factor, y): y.copy_(x * factor); y[:5] += 50"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "cache"))


def problem(folder, *workloads, **changes):
    write(folder / "definition.json", json.dumps(DEFINITION | changes, indent=1))
    write(folder / "workload.jsonl", "\n".join(json.dumps(WORKLOAD | each) for each in workloads or [{}]))


def trace_set(root, *workloads, **changes):
    definition = DEFINITION | changes
    traces = [
        {"definition": definition["name"], "solution": None, "workload": WORKLOAD | each} for each in workloads or [{}]
    ]
    write(root / f"definitions/kind/{definition['name']}.json", json.dumps(definition))
    write(root / f"workloads/kind/{definition['name']}.jsonl", "\n".join(map(json.dumps, traces)))


def solution(path, code=RIGHT, others=(), definition="scale", author="me", **spec):
    spec = {"languages": ["pytorch"], "entry_point": "main.py::run"} | spec
    files = [(spec["entry_point"].partition("::")[0], code), *others]
    sources = [{"path": name, "content": text} for name, text in files]
    return write(path, json.dumps({"definition": definition, "author": author, "spec": spec, "sources": sources}))


def checked(folder, *args):
    return {each["impl"]: each for each in run_json(folder, "test", *args, *QUICK)["results"]}


def statuses(rows):
    return {name: each["status"] for name, each in rows.items() if name != "reference"}


def test_solutions_run_unchanged_in_each_way_of_calling(tmp_path):
    outputs = {"y": VECTOR, "count": {"shape": None, "dtype": "int32"}}
    problem(tmp_path / "p", outputs=outputs, reference="def run(x, factor): return x * factor, len(x)")
    returning = {"destination_passing_style": False}
    solution(tmp_path / "s/adds.json", "def run(x, factor, y, count): y += x * factor; count += len(x); return 1")
    helpers = [("utils.py", "from pkg.ops import times"), ("pkg/ops.py", "def times(a, b): return a * b")]
    by_name = "import utils\ndef run(x, factor): return {'count': len(x), 'y': utils.times(x, factor)}"
    solution(tmp_path / "s/helpers.json", by_name, helpers, **returning)
    relative = "from .ops import times\ndef go(x, factor): return [times(x, factor), len(x)]"
    solution(tmp_path / "s/package.json", relative, helpers, entry_point="pkg/main.py::go", **returning)
    solution(tmp_path / "s/short.json", "def run(x, factor): return x * factor", **returning)
    solution(tmp_path / "s/other.json", definition="softmax")
    write(tmp_path / "s/adds.py", "def run(x, factor, y, count): y += x * factor; count += len(x)")
    write(tmp_path / "s/long.py", "import torch\ndef run(x, factor): return x * factor, torch.tensor(len(x))")
    write(tmp_path / "s/nameless.py", "")
    write(tmp_path / "s/list.json", "[]")
    write(tmp_path / "s/broken.json", '{"spec":\n oops')
    rows = checked(tmp_path, "p", "--impl", "s")
    assert statuses(rows) == {
        **dict.fromkeys(("adds.json", "adds.py", "helpers", "package"), "pass"),
        **{"short": "wrong", "long": "wrong", "nameless": "error", "broken": "error", "list": "error"},
    }
    assert not any(map(codes, rows.values()))
    assert "not 2 outputs (y, count)" in rows["short"]["message"]
    assert "count: returned int64, expected int32" in rows["long"]["message"]
    assert rows["nameless"]["message"].startswith("at import: nameless.py has no run(x, factor)")
    assert "s/broken.json, line 2: not valid JSON" in rows["broken"]["message"]
    again = run_json(tmp_path, *shlex.split(rows["short"]["reproduce"])[1:], code=1)["results"][-1]
    assert (again["impl"], again["case"], again["status"]) == ("short", {"half": 500}, "wrong")


@pytest.mark.parametrize("refuses_float64", ["", "assert x.element_size() == 4; "])
def test_the_few_wrong_elements_that_sol_allows_get_a_warning(tmp_path, refuses_float64):
    problem(tmp_path / "p", reference=f"def run(x, factor): {refuses_float64}return x * factor")
    solution(tmp_path / "s/few.json", FEW_WRONG)
    solution(tmp_path / "s/later.json", f"calls = []\n{RIGHT}; y[:5] += 50 * bool(calls); calls.append(1)")
    solution(tmp_path / "s/many.json", FEW_WRONG.replace(":5", ":11"))
    solution(tmp_path / "s/rough.json", f"{RIGHT}; y *= 1.005")
    rows = checked(tmp_path, "p", "--impl", "s")
    assert statuses(rows) == {"few": "pass", "later": "pass", "many": "wrong", "rough": "pass"}
    assert [codes(rows[name]) for name in ("reference", "few", "later")] == [set(), {"imprecise"}, {"imprecise"}]
    assert codes(rows["rough"]) == (set() if refuses_float64 else {"imprecise"})
    assert "first 11 elements" in rows["many"]["message"] and "requires 99%" in rows["many"]["message"]


@pytest.mark.parametrize(
    ("tolerance", "reference", "result", "said"),
    [
        ({"max_atol": 1}, "x", "x + 0.9", None),
        ({"max_atol": 0, "max_rtol": 0.1}, "x", "x * 1.11", "requires 99%"),
        ({"max_error_cap": 10}, "x", "x.index_fill(0, first, 50)", "above max_error_cap"),
        ({}, "x", "x.index_fill(0, first, torch.nan)", "allows no NaN"),
        ({}, "x * 1e-4", "x * 0", "all zeros"),
        ({}, "x.index_fill(0, first, -torch.inf)", None, "reference's own result has NaN or Inf"),
        ({"allow_negative_inf": True}, "x.index_fill(0, first, -torch.inf)", None, None),
        ({"allow_negative_inf": True}, "x", "x.index_fill(0, first, -torch.inf)", "allows no NaN or Inf"),
    ],
)
def test_the_workloads_tolerance_gives_the_verdict(tmp_path, tolerance, reference, result, said):
    head = "import torch\nfirst = torch.tensor([0])\ndef run(x, factor): return "
    problem(tmp_path / "p", {"tolerance": tolerance}, reference=head + reference)
    write(tmp_path / "mine.py", head + (result or reference))
    row = checked(tmp_path, "p", "--impl", "mine.py")["mine"]
    assert row["status"] == ("wrong" if said else "pass") and (not said or said in row["message"])


def test_flashinfer_bench_has_its_own_tolerance_and_does_not_clear_buffers(tmp_path):
    trace_set(tmp_path / "t", reference="def run(x, factor): return x.sign()")
    right = "def run(x, factor, y): y.copy_(x.sign())"
    # An error of 0.015 at 1 is within the sum of the two tolerances, but not within either.
    bodies = {
        "right": right,
        "adds": right.replace("copy_", "add_"),
        "one": f"{right}; y[0] = 9",
        "sum": f"{right}; y += 0.015",
    }
    for name, code in bodies.items():
        solution(tmp_path / f"t/solutions/me/{name}.json", code, languages=[], language="python")
    rows = checked(tmp_path, "t")
    assert statuses(rows) == {"right": "pass", "adds": "wrong", "one": "wrong", "sum": "wrong"}
    assert "buffer's old contents" in rows["adds"]["message"] and rows["one"]["op"] == "elementwise/scale"
    trace_set(tmp_path / "t", op_type="moe", reference="def run(x, factor): return x.sign()")
    assert statuses(checked(tmp_path, "t/solutions/me/one.json")) == {"one": "pass"}
    trace_set(tmp_path / "t", op_type="sampling")
    assert statuses(checked(tmp_path, "t/solutions/me/one.json")) == {"one": "skipped"}


def test_custom_and_safetensors_inputs_reach_the_solution(tmp_path):
    def from_file(uuid, key="x", path="data/set/blob/a.safetensors"):
        given = {"x": {"type": "safetensors", "path": path, "tensor_key": key}}
        return {"uuid": uuid, "inputs": WORKLOAD["inputs"] | given}

    custom = {"uuid": "custom", "inputs": {"x": {"type": "custom"}, "factor": {"type": "custom"}}}
    make = "\nimport torch\ndef make(axes, device): return {'x': 7 + torch.rand(axes['n']), 'factor': 3}"
    files = [from_file("file"), from_file("short", "z"), from_file("no-key", "y"), from_file("absent", path="b")]
    problem(tmp_path / "p", custom, *files, reference=DEFINITION["reference"] + make, custom_inputs_entrypoint="make")
    (tmp_path / "p/blob").mkdir()
    save_file({"x": torch.linspace(7, 8, 1000), "z": torch.ones(3)}, tmp_path / "p/blob/a.safetensors")
    write(tmp_path / "p/solution.py", "def run(x, factor): return x.clamp_(7, 8) * 3")
    results = run_json(tmp_path, "test", "p", *QUICK)["results"]
    rows = {each["case"]["uuid"]: each for each in results if each["impl"] == "solution"}
    assert statuses(rows) == {
        "custom": "pass",
        "file": "pass",
        "short": "error",
        "no-key": "error",
        "absent": "skipped",
    }
    assert "[3], and the case needs torch.float32 [1000]" in rows["short"]["message"]
    assert "FLASHINFER_TRACE_DIR" in rows["absent"]["message"]


def test_a_case_is_a_workloads_axes_and_if_need_be_its_uuid(tmp_path):
    problem(tmp_path / "p", {"uuid": "0f3a5c7e-1"}, {"uuid": "00000012-2"}, {"axes": {"half": 1.0}})
    op = load_op("p")
    assert op.benchmark == [{"half": 500, "uuid": "0f3a5c7e"}, {"half": 500, "uuid": "00000012-2"}, {"half": 1}]
    assert [parse_pick(op, case_text(case)) for case in op.benchmark] == op.benchmark
    for written, said in (("half=many", "the axis half comes to many"), ("uuid=other", "unknown workload 'other'")):
        with pytest.raises(UserError, match=said):
            parse_pick(op, written)


@pytest.mark.parametrize(
    ("dtype", "size", "result"),
    [("float8_e4m3fn", "n", "float8_e4m3fn"), ("float4_e2m1", "half", "int8"), ("bool", "n", "bool")],
)
def test_narrow_dtypes_are_drawn_and_compared(tmp_path, dtype, size, result):
    inputs = DEFINITION["inputs"] | {"x": VECTOR | {"dtype": dtype}}
    head = "import torch\ndef raw(x): return x.view(torch.int8)\n"
    reference = head + f"def run(x, factor): return x.clone() if x.dtype == torch.{result} else raw(x).clone()"
    problem(tmp_path / "p", inputs=inputs, outputs={"y": {"shape": [size], "dtype": result}}, reference=reference)
    write(tmp_path / "s/right.py", head + "def run(x, factor, y): raw(y).copy_(raw(x))")
    write(tmp_path / "s/flipped.py", head + "def run(x, factor, y): raw(y).copy_(raw(x).flip(0))")
    rows = {each["impl"]: each for each in run_json(tmp_path, "test", "p", "--impl", "s")["results"]}
    assert statuses(rows) == {"right": "pass", "flipped": "wrong"} and not codes(rows["right"]), rows


def test_an_answer_that_fails_only_by_being_nearer_to_float64_passes(tmp_path):
    problem(
        tmp_path / "p",
        {"tolerance": {"max_atol": 0, "max_rtol": 1e-7}},
        reference="def run(x, factor): return x + 64 - 64",
    )
    write(tmp_path / "mine.py", "def run(x, factor): return x.clone()")
    row = checked(tmp_path, "p", "--impl", "mine.py")["mine"]
    assert (row["status"], codes(row)) == ("pass", {"closer-than-reference"})


def test_random_inputs_are_shaped_by_their_names():
    def drawn(name, dtype="float32", by_name=True):
        return random_input(
            name, TensorSpec(["n", "n"], dtype), (64, 64), torch.Generator().manual_seed(1), by_name=by_name
        )

    assert (drawn("q_norm2_weight") == 1).all() and not drawn("input_layernorm_bias").any()
    assert drawn("q_norm_weight", by_name=False).std() > 0.9 and drawn("up_proj1").std() == pytest.approx(
        1 / 8, rel=0.1
    )
    assert torch.equal(drawn("causal_mask") < -1e38, torch.ones(64, 64).triu(1).bool())
    assert drawn("drop_mask").unique().tolist() == [0, 1] and drawn("x_rstd").min() >= 0.1 and drawn("g").max() <= 0
    assert torch.allclose(drawn("routing_weights").sum(-1), torch.ones(64)) and drawn("rope_cos").abs().max() <= 1
    assert drawn("x", "float8_e4m3fn").float().abs().max() == 2
    fp4, packed = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6]), drawn("x", "float4_e2m1").view(torch.uint8).long()
    values = torch.cat([fp4, -fp4])[torch.stack([packed % 16, packed // 16], -1).flatten(1)]
    assert (values - drawn("x")).abs().max() <= 0.5


def test_a_library_that_is_missing_skips_the_solution_and_a_made_up_one_fails_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tilelang", None)
    problem(tmp_path / "p")
    solution(tmp_path / "s/language.json", languages=["tilelang"])
    solution(tmp_path / "s/declared.json", "import fast_ops", dependencies=["fast-ops>=2"])
    solution(tmp_path / "s/made_up.json", "import fast_ops")
    rows = checked(tmp_path, "p", "--impl", "s")
    assert statuses(rows) == {"declared": "skipped", "language": "skipped", "made_up": "error"}
    assert rows["language"]["message"].endswith("pip install tilelang") and "fast-ops>=2" in rows["declared"]["message"]


def test_a_folder_of_problems_is_scored_over_all_of_each_problems_cases(tmp_path):
    for name in ("a", "b", "c"):
        problem(tmp_path / "L1" / name, {"axes": {"half": 4}}, {"axes": {"half": 8}}, name=f"def_{name}")
    solution(tmp_path / "mine/first.json", definition="def_a")
    write(tmp_path / "mine/b.py", "def run(x, factor): return x * (factor if len(x) == 16 else 1)")
    done = kbench(tmp_path, "run", "L1", "--impl", "mine", *QUICK, code=1)
    (tally,) = saved_runs(tmp_path)[0]["tallies"]
    assert (tally["impl"], tally["problems"], tally["solutions"], tally["correct"]) == ("mine", 3, 2, 1)
    assert tally["fast_p"]["0.5"] == 0.3333 and "L1/b half=4" in done.stdout and "Model" not in done.stdout


def test_a_data_sets_solutions_are_entered_by_author(tmp_path):
    trace_set(tmp_path / "t", name="one")
    trace_set(tmp_path / "t", name="two")
    write(tmp_path / "t/definitions/untraced.json", json.dumps(DEFINITION))
    for definition, author in (("one", "ann"), ("one", "bob"), ("two", "ann")):
        solution(tmp_path / f"t/solutions/{definition}_{author}.json", definition=definition, author=author)
    found = {each.op.name: [impl.name for impl in each.impls] for each in select(Query(["t"]))}
    assert found == {"elementwise/one": ["reference", "t/ann", "t/bob"], "elementwise/two": ["reference", "t/ann"]}
    assert [len(each.impls) for each in select(Query(["t/definitions/kind"]))] == [3, 2]
    assert is_live("t/solutions/one_ann.json", "t/solutions/one_bob.json", tmp_path)


def test_a_run_is_resumed_only_while_the_problem_and_the_solution_are_the_same(tmp_path):
    problem(tmp_path / "p")
    path = solution(tmp_path / "p/solution.json", "")
    write(tmp_path / "p/main.py", RIGHT)
    write(tmp_path / "suites/mine.toml", '[ops."../p"]\nimpls = ["solution"]\ncases = [{ half = 3 }]')
    run = run_json(tmp_path, "run", "mine", *QUICK, code=0)
    write(tmp_path / f"results/{run['id']}.json", json.dumps(run | {"complete": False, "results": run["results"][:1]}))
    (tmp_path / f"results/{run['id']}.csv").unlink()
    resumed = run_json(tmp_path, "run", "--resume", run["id"], code=0)["results"]
    assert [(each["impl"], each["case"]) for each in resumed] == [
        (name, {"half": 3}) for name in ("reference", "solution")
    ]
    write(tmp_path / "p/main.py", ADDS)
    assert impl_hash(impl_at(path)) != resumed[1]["impl_hash"]
    problem(tmp_path / "p", {}, {"axes": {"half": 9}}, description="More words.")
    assert op_hash(load_op("p")) == resumed[1]["op_hash"]
    for change in ({"tolerance": {"max_atol": 1}}, {"inputs": {"factor": {"type": "scalar", "value": 4}}}):
        problem(tmp_path / "p", change)
        assert op_hash(load_op("p")) != resumed[1]["op_hash"]


@pytest.mark.parametrize(
    ("workload", "changes", "said"),
    [
        ({}, {"outputs": {}}, r"definition.json: not a valid definition: .* at `\$.outputs`"),
        ({}, {"outputs": {"y": VECTOR, "z": VECTOR | {"dtype": "half"}}}, r"'half' - at `\$.outputs\['z'\].dtype`"),
        ({}, {"axes": {"half": {"type": "var"}, "n": {"type": "const"}}}, r"`value` - at `\$.axes\['n'\]`"),
        ({"axes": {"half": -1}}, {}, r"line 2: not a valid workload: .* at `\$.axes\['half'\]`"),
        ({"inputs": {"x": {"type": "zeros"}}}, {}, r"line 2: not a valid workload: .* at `\$.inputs\['x'\].type`"),
        ({}, {"outputs": {"y": VECTOR | {"shape": ["m"]}}}, "definition.json: the shape of y has 'm'"),
        ({}, {"reference": "\ndef run(:"}, "definition.json: line 2 of `reference` is not valid Python"),
        ({}, {"reference": "\ud800"}, "definition.json: not a valid definition"),
        ({}, {"custom_inputs_entrypoint": "make"}, r"`reference` has no function make\(\)"),
        ({}, {"axes": {"n": {"type": "expr", "expression": "9**9**9"}}}, "the axis n = .* cannot be worked out"),
        ({}, {"axes": {"n": {"type": "expr", "expression": "len('a')"}}}, "is neither a number"),
        ({}, {"axes": {"n": {"type": "expr", "expression": "3 / 2"}}}, "the axis n comes to 1.5"),
        ({"axes": {}}, {}, "workload.jsonl, line 2: the axis half has no value"),
        ({"inputs": {"z": {"type": "random"}}}, {}, "workload.jsonl, line 2: z is not among"),
        ({"inputs": {"x": {"type": "custom"}}}, {}, "has no `custom_inputs_entrypoint`"),
        ({"inputs": {}}, {}, "line 2: another workload has these axes and the uuid a"),
    ],
)
def test_a_malformed_problem_gets_a_message_that_names_the_file_and_the_cause(tmp_path, workload, changes, said):
    problem(tmp_path / "p", {}, workload, **changes)
    with pytest.raises(UserError, match=said):
        load_op("p")


@pytest.mark.parametrize(
    "path", ["/tmp/a.py", "../a.py", "a/../../b.py", "./main.py", "main.py/a.py", "a\nb.cu", "$a", "."]
)
def test_a_source_path_that_leaves_the_folder_or_meets_another_is_refused(tmp_path, path):
    with pytest.raises(UserError, match=r"s\.json: .*source"):
        read_solution(solution(tmp_path / "s.json", others=[(path, "text")]))


def test_unpacking_follows_no_link_and_never_rewrites_what_another_worker_reads(tmp_path):
    texts = {PurePosixPath("a.py"): b"a", PurePosixPath("sub/b.py"): b"b"}
    with ThreadPoolExecutor(8) as pool:
        (inode,) = set(pool.map(lambda _: (unpacked(texts) / "sub/b.py").stat().st_ino, range(16)))
    folder, outside = unpacked(texts), write(tmp_path / "outside/b.py", "mine")
    (folder / "a.py").unlink()
    (folder / "a.py").symlink_to(outside)
    assert (unpacked(texts) / "a.py").read_bytes() == b"a" and (folder / "sub/b.py").stat().st_ino == inode
    (folder / "sub").rename(folder / "old")
    (folder / "sub").symlink_to(outside.parent)
    with pytest.raises(Rejected, match="a link leads out"):
        unpacked(texts)
    assert outside.read_text() == "mine"


TRITON = """
import triton, triton.language as tl
@triton.jit
def scale(x, y, factor, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < n) * factor, mask=at < n)
def run(x, factor, y): scale[(1,)](x, y, factor, len(x), 1024)
"""
CUDA = """
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>
__global__ void scale(const float* x, float factor, float* y) { y[threadIdx.x] += x[threadIdx.x] * factor; }
void run(torch::Tensor x, double factor, torch::Tensor y) {
    scale<<<1, x.numel(), 0, at::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), factor, y.data_ptr<float>());
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""
# Without torch's headers it builds in a second.
PLAIN_CPP = """
#include <Python.h>
#include "inner/method.h"
static PyObject* run(PyObject*, PyObject* args) {
    return PyObject_CallMethod(PyTuple_GetItem(args, 0), METHOD, "O", PyTuple_GetItem(args, 1));
}
static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "solution", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_benchmark_kernel() { return PyModule_Create(&module); }
"""


def test_the_kernels_inside_a_solution_are_seen(tmp_path):
    assert defined_kernels(solution(tmp_path / "a.json", TRITON, entry_point="deep/main.py::run")) == {"scale"}
    assert defined_kernels(solution(tmp_path / "b.json", CUDA, languages=["cuda_cpp"], entry_point="k.cu::run")) == {
        "scale"
    }
    write(tmp_path / "k.cu", CUDA)
    assert defined_kernels(solution(tmp_path / "c.json", f"{RIGHT}  # not k.cu")) == set()


@pytest.mark.isolated
def test_cpp_solutions_of_one_name_each_run_their_own_code(tmp_path):
    problem(tmp_path / "p")
    spec = {"languages": ["cuda_cpp"], "entry_point": "main.cpp::run", "destination_passing_style": False}
    for method in ("mul", "add"):
        solution(tmp_path / f"s/{method}.json", PLAIN_CPP, [("inner/method.h", f'#define METHOD "{method}"')], **spec)
    solution(tmp_path / "s/typo.json", "int run() { return nothing; }", **spec)
    rows = checked(tmp_path, "p", "--impl", "s")
    assert statuses(rows) == {"add": "wrong", "mul": "pass", "typo": "error"} and "nothing" in rows["typo"]["message"]


@pytest.mark.gpu
def test_triton_and_cuda_solutions_run_by_every_method(tmp_path):
    problem(tmp_path / "p")
    cuda = {"languages": ["cuda_cpp"], "entry_point": "k.cu::run"}
    solution(tmp_path / "s/triton.json", TRITON, languages=["triton"])
    solution(tmp_path / "s/cuda.json", CUDA, **cuda)
    solution(tmp_path / "s/future.json", CUDA, **cuda, compile_options={"cuda_cflags": ["-arch=sm_990a"]})
    run = run_json(tmp_path, "run", "p", "--impl", "s", "--method", "held,graph,loop", code=0)
    found = {(each["impl"], each["status"]) for each in run["results"]}
    assert found == {("reference", "pass"), ("triton", "pass"), ("cuda", "pass"), ("future", "skipped")}
