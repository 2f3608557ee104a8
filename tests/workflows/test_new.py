"""`kbench new`: what it writes passes at once, and it overwrites nothing."""

import subprocess
import sys

import pytest
from harness import codes, kbench, own_op, run_json, write

from kbench.devices.nvidia.build import build_cubin
from kbench.errors import UserError
from kbench.workflows.new import starters as starters_module

LANGUAGES = ("torch", "triton", "cuda")


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def add(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, lang="torch": starters_module.write_starter(name, starters_module.Language(lang))


@pytest.fixture
def starters(tmp_path, add):
    """Each language, for the op that the command wrote, a built-in one, and one whose input has an awkward name."""
    add("fresh")
    own_op(tmp_path)
    cases = tmp_path / "suites/double/cases.toml"
    cases.write_text(cases.read_text().replace('["x"]', '["data"]'))
    for op in ("fresh", "histogram", "double"):
        for lang in LANGUAGES:
            add(f"{op}/in_{lang}", lang)
    return ["fresh", "histogram", "double", *(f"--impl=in_{lang}" for lang in LANGUAGES)]


@pytest.mark.real
def test_a_new_op_passes_by_the_command_that_it_prints(tmp_path):
    *written, following = kbench(tmp_path, "new", "fresh", code=0).stdout.splitlines()
    assert written == ["Wrote suites/fresh/op.py", "Wrote suites/fresh/cases.toml", "Wrote impls/fresh/torch.py"]
    assert following == "Next: kbench run fresh"
    results = run_json(tmp_path, "run", "fresh", "--strict", code=0)["results"]
    assert all(result["time_us"] and "weak-op" not in codes(result) for result in results)
    before = tree(tmp_path)
    refusal = kbench(tmp_path, "new", "fresh", code=2).stderr
    assert refusal == "kbench: suites/fresh/op.py exists already. Nothing was written.\n"
    assert tree(tmp_path) == before


@pytest.mark.real
def test_the_starters_pass_on_the_cpu(tmp_path, starters):
    flags = ["--case=size=1025", "--seeds=1", "--device=cpu"]
    results = run_json(tmp_path, "test", *starters, *flags, env={"TRITON_INTERPRET": "1"}, code=0)["results"]
    assert len(results) == 9
    assert all(result["status"] == ("skipped" if result["impl"] == "in_cuda" else "pass") for result in results)


def test_the_starters_compile_and_pass_ruff(tmp_path, starters):
    for source in ("impls/fresh/in_cuda.cu", "impls/double/in_cuda.cu"):
        assert build_cubin(tmp_path / source, "sm_80", ["-DTHREADS=256"])
    files = [*tmp_path.glob("*/fresh/*.py"), *tmp_path.glob("impls/*/in_*.py")]
    for command in (["check", "--select=B,C4,E,F,I,PTH,RUF,SIM,UP,W"], ["format", "--check"]):
        subprocess.run([sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", *files], check=True)


@pytest.mark.gpu
def test_the_starters_pass_on_a_gpu(tmp_path, starters):
    results = run_json(tmp_path, "run", *starters, "--case=size=1000003", "--strict", code=0)["results"]
    assert [result["status"] for result in results] == ["pass"] * 9


def test_an_op_gets_real_kernels_until_its_code_changes(tmp_path, add):
    add("fresh", "triton")
    op = tmp_path / "suites/fresh/op.py"
    op.write_text(f"# A comment changes nothing.\n{op.read_text()}")
    add("fresh/before", "triton")
    op.write_text(op.read_text().replace("x + y", "x - y"))
    add("fresh/after", "triton")
    starter, before, after = (
        (tmp_path / f"impls/fresh/{name}.py").read_text() for name in ("starter", "before", "after")
    )
    assert starter == before
    assert "ref_kernel" not in before
    assert "x, y, *outs = data" in after


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "is a path") for name in ("../up", "/tmp/op", "./here", "vectorsum/a/b", "~/op")),
        *((name, "cannot name an op") for name in ("", "_op", ".op", "two words", "x" * 65)),
        *((f"vectorsum/{name}", "cannot name an impl") for name in ("", "..", "_helper", "mine.py")),
        *((name, "reserved") for name in ("latest", "class", "vectorsum/reference", "vectorsum/baseline")),
        ("vectorsum", "hide the built-in op"),
        ("nightly", "hide the suite"),
        ("vectorsum/torch", "hide the built-in impl"),
        ("vectorsun/mine", "Did you mean vectorsum"),
        ("vectorsum/half", "half.cu exists already"),
        ("vectorsum/link", "link.py exists already"),
        ("blocked", "impls/blocked is not a folder"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, add, name, message):
    write(tmp_path / "impls/vectorsum/half.cu", "mine")
    write(tmp_path / "impls/blocked", "mine")
    (tmp_path / "impls/vectorsum/link.py").symlink_to("gone.py")
    before = tree(tmp_path)
    with pytest.raises(UserError, match=message):
        add(name, "cuda")
    assert tree(tmp_path) == before


def test_a_failed_write_takes_back_what_came_before(tmp_path, add, monkeypatch):
    write(tmp_path / "impls/fresh/torch.py", "made after the check")
    monkeypatch.setattr(starters_module, "_check_free", lambda _: None)
    before = tree(tmp_path)
    with pytest.raises(UserError, match="cannot write impls/fresh/torch"):
        add("fresh")
    assert tree(tmp_path) == before
