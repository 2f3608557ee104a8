"""Scripts that fail, compile or are run as modules, real models, and the list of what takes the time."""

import re
import shlex
import shutil
import signal
import textwrap

import pytest
import tomli
from harness import ROOT, codes, environment, kbench, run_command, run_json, start, wait_for, write

LIBRARY = """
    import torch
    def double(x):
        return x + x
    def half_only(x):
        return (x + x).bfloat16()
"""
LLAMA = "transformers.models.llama.modeling_llama"
REPLACEMENTS = """
    import torch
    from torch.nn.functional import gelu, linear, silu
    def no_epsilon(self, x):
        return torch.nn.functional.rms_norm(x, self.weight.shape, self.weight, 1e-4)
    def mlp(self, x, activation=silu):
        gate, up = linear(x, torch.cat([self.gate_proj.weight, self.up_proj.weight])).chunk(2, -1)
        return linear(activation(gate) * up, self.down_proj.weight)
    def with_gelu(self, x):
        return mlp(self, x, gelu)
"""


def project(folder, script):
    write(folder / "lib.py", LIBRARY)
    write(folder / "train.py", f"import os, sys, time, torch, lib\n{textwrap.dedent(script)}")


def listed(folder, op):
    return tomli.loads((folder / f"suites/{op}/cases.toml").read_text())["benchmark"]


def capture(folder, *args):
    done = run_command(folder, ["capture", *args], environment())
    return done.returncode, " ".join(done.stderr.split())


@pytest.mark.real
@pytest.mark.parametrize(("ending", "code"), [("raise ValueError('no data')", 1), ("os.kill(os.getpid(), 9)", 137)])
def test_what_was_captured_before_a_failure_is_kept(tmp_path, ending, code):
    project(tmp_path, f"for _ in range(5): lib.double(torch.randn(9))\n{ending}")
    ended, said = capture(tmp_path, "--function=lib:double", "--function=lib:doubel", "--", "python", "train.py")
    assert (ended, listed(tmp_path, "double")) == (code, [{"signature": "n9", "calls": 5}])
    assert f"exit code {code}. What was captured until then is kept" in said
    assert "Did you mean double?" in said
    assert re.findall(r'File "(.*?)"', said) == [str(tmp_path / "train.py")] * (code == 1)


@pytest.mark.real
def test_a_signal_ends_the_script_and_keeps_its_calls(tmp_path):
    project(tmp_path, "lib.double(torch.randn(9))\nopen('ready', 'w')\ntime.sleep(600)")
    with start(tmp_path, "capture", "--function=lib:double", "train.py") as process:
        wait_for((tmp_path / "ready").exists)
        process.terminate()
        process.communicate()
    assert (process.returncode, listed(tmp_path, "double")) == (128 + signal.SIGTERM, [{"signature": "n9", "calls": 1}])


@pytest.mark.real
def test_a_compiled_region_still_compiles_whole_and_is_reported(tmp_path):
    script = """
        compiled = torch.compile(lambda x: lib.double(x).sin(), fullgraph=True, backend="aot_eager")
        for _ in range(3):
            x = torch.randn(9)
            assert compiled(x).equal(torch.sin(2 * x))
    """
    project(tmp_path, script)
    code, said = capture(
        tmp_path, "--function=lib:double", "--function=aten::cos", "--function=aten::sin", "--", "-m", "train"
    )
    assert code == 4, said
    assert "lib:double is called inside a compiled region" in said
    assert "aten::sin is called inside a compiled region" in said
    assert "aten::cos was never called" in said


def test_the_list_says_how_much_is_hidden_in_a_compiled_model(tmp_path):
    project(tmp_path, "torch.compile(torch.nn.Sequential(torch.nn.ReLU()), backend='eager')(torch.randn(9))")
    printed = " ".join(kbench(tmp_path, "capture", "train.py", code=0).stdout.split())
    assert "100% of the time is in compiled regions" in printed
    assert "--function" not in printed


def test_past_the_size_limit_values_are_drawn_and_a_reference_can_be_named(tmp_path):
    project(tmp_path, "lib.half_only(torch.randn(2000, 16).bfloat16())")
    code, said = capture(
        tmp_path, "--function=lib:half_only", "--reference=lib.py:double", "--max-size=20K", "train.py"
    )
    assert code == 0, said
    assert "x will be drawn from a sample" in said
    assert sum(each.stat().st_size for each in (tmp_path / "suites/half_only/inputs").iterdir()) <= 20 << 10
    (result,) = run_json(tmp_path, "test", "half_only", "--strict", code=0)["results"]
    assert codes(result) == {"derived-tolerance"}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--function=lib:double"], "name the script after --"),
        (["--function=lib:double", "torchrun"], "torchrun: no such file"),
        (["--function=lib:double", "--", "-m", "trian"], "there is no module trian"),
        (["--function=lib.double", "train.py"], "Did you mean lib:double?"),
        (["--function=lbi:double", "train.py"], "there is no module lbi"),
        (["--function=gone.py:double", "train.py"], "there is no file gone.py"),
        (["--function=torch.ops.mine.f", "train.py"], "MODULE:torch.ops.mine.f"),
        (["--function=lib:double", "--function=lib.py:double", "train.py"], "twice"),
        (["--function=lib:double", "--max-size=lots", "train.py"], "give a size"),
        (["--reference=lib:double", "train.py"], "needs a --function"),
        (["--function=lib:a", "--function=lib:b", "--reference=lib:c", "train.py"], "one --reference for each"),
    ],
)
def test_bad_usage_is_refused_before_the_script_runs(tmp_path, args, message):
    project(tmp_path, "open('ran', 'w')")
    assert message in kbench(tmp_path, "capture", *args, code=2).stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.real
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_list_ranks_modules_with_their_backward_passes_and_its_commands_work(tmp_path, device):
    script = f"""
        class Heavy(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x + 1
            @staticmethod
            def backward(ctx, dy):
                for _ in range(30):
                    dy.new_ones(700, 700) @ dy.new_ones(700, 700)
                return dy
        class Block(torch.nn.Module):
            def forward(self, x):
                return Heavy.apply(x)
        if __name__ == "__main__":
            model = torch.nn.Sequential(torch.nn.Linear(700, 700), Block()).to("{device}")
            for _ in range(2):
                model(torch.randn(700, 700, device="{device}")).sum().backward()
    """
    project(tmp_path, script)
    printed = kbench(tmp_path, "capture", "--", "-m", "train", "a b", code=0).stdout
    assert re.search(r"^module .*\nBlock +2 ", printed, re.MULTILINE), printed
    assert re.search(r"^operator .*\nHeavy +2 ", printed, re.MULTILINE), printed
    assert ("GPU time" in printed) == (device == "cuda")
    command = shlex.split(re.search(r"kbench capture .*", printed)[0])
    assert command[2:] == ["--function", "train:Block.forward", "--", "-m", "train", "a b"]
    kbench(tmp_path, *command[1:], code=0)
    assert listed(tmp_path, "Block") == [{"signature": "700x700", "calls": 2}]


def test_a_norm_and_an_mlp_of_a_real_model_catch_wrong_replacements(tmp_path):
    pytest.importorskip("transformers.models.llama.modeling_llama")
    folder = shutil.copytree(ROOT / "docs/examples/llama", tmp_path / "llama")
    write(folder / "other.py", REPLACEMENTS)
    functions = [f"--function={LLAMA}:{name}" for name in ("LlamaRMSNorm.forward", "LlamaMLP")]
    kbench(folder, "capture", *functions, "--", "model.py", "train", code=0, env={"CUDA_VISIBLE_DEVICES": ""})
    assert listed(folder, "LlamaRMSNorm") == [{"signature": "2x48x128", "calls": 27}]
    for op, right, wrong in (
        ("LlamaRMSNorm", "fast.py:rms_norm", "no_epsilon"),
        ("LlamaMLP", "other.py:mlp", "with_gelu"),
    ):
        run = run_json(folder, "test", op, f"--impl={right}", f"--impl=other.py:{wrong}", "--mode=fwd,bwd")
        assert [(each["status"], codes(each)) for each in run["results"][::2]] == [("pass", {"derived-tolerance"})] * 2
        assert [each["status"] for each in run["results"][1::2]] == ["wrong"] * 2


@pytest.mark.gpu
def test_a_triton_kernel_that_works_in_place_and_is_also_in_a_graph(tmp_path):
    kernels = """
        import triton, triton.language as tl
        @triton.jit
        def kernel(x, y, size):
            tl.static_assert(x.dtype.element_ty == tl.bfloat16)
            at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
            tl.store(x + at, tl.load(x + at, at < size) + tl.load(y + at, at < size), at < size)
        def add_to(x, y):
            kernel[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel())
        def in_torch(x, y):
            x += y
        def subtracts(x, y):
            x -= y
    """
    script = """
        import kernels
        for _ in range(3):
            x, y = (torch.randn(3000, 512, device="cuda", dtype=torch.bfloat16) for _ in "xy")
            kernels.add_to(x, y)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            kernels.add_to(x, y)
        graph.replay()
    """
    write(tmp_path / "kernels.py", kernels)
    project(tmp_path, script)
    code, said = capture(tmp_path, "--function=kernels:add_to", "--max-size=4M", "train.py")
    assert code == 0, said
    assert all(
        words in said for words in ("x (in place)", "inside a CUDA graph", "no float64 form", "from a sample")
    ), said
    run = run_json(tmp_path, "test", "add_to", "--impl=original", "--impl=kernels:in_torch", "--impl=kernels:subtracts")
    assert [each["status"] for each in run["results"]] == ["pass", "pass", "wrong"], run["results"]
