"""A library's functions as impls, and the [tool.kbench] table that says where they are."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from harness import commit, environment, git, kbench, own_op, run_json, saved_runs, sum_impl, write

import kbench as api

IMPL = "--impl=lib.ops:double"
TABLE = '[tool.kbench]\nroot = "bench"\npythonpath = ["src"]\n'


def kernel(folder, us):
    write(folder / "src/lib/deep/kernel.py", f"import time\ndef add(a, b):\n    time.sleep({us}e-6)\n    return a + b")


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "pyproject.toml", TABLE)
    own_op(tmp_path / "bench")
    write(tmp_path / "bench/suites/lib.toml", '[ops.double]\nimpls = ["lib.ops:double"]')
    write(tmp_path / "src/lib/__init__.py", "")
    write(tmp_path / "src/lib/ops.py", "from .deep.kernel import add\nNEEDS = {}\ndef double(x): return add(x, x)")
    write(tmp_path / "src/lib/unrelated.py", "")
    write(tmp_path / ".gitignore", "results\n__pycache__")
    kernel(tmp_path, 100)
    git(tmp_path, "init")
    commit(tmp_path, "First")
    return tmp_path


def row(folder, *words, code=0):
    (found,) = run_json(folder, *words, "--stress=off", code=code)["results"]
    return found


@pytest.mark.parametrize("verb", ["run", "test", "profile"])
def test_a_module_s_function_runs_from_any_folder(project, verb):
    result = row(project / "src/lib", verb, "double", IMPL)
    assert (result["impl"], result["status"]) == ("lib.ops:double", "pass")
    (run,) = saved_runs(project / "bench")
    assert run["environment"]["git_dirty"] is False
    assert [run["jobs"][0][key] for key in ("file", "module", "entry")] == ["../src/lib/ops.py", "lib.ops", "double"]
    assert run["id"] in kbench(project / "bench/suites", "show").stdout


def test_files_attributes_and_installed_packages(project):
    write(project / "src/lib/more.py", "from .ops import double\nclass Ops:\n    twice = staticmethod(double)")
    write(project / "script.py", "def twice(x): return 2 * x\ndef thrice(x): return 3 * x")
    impls = ["src/lib/more.py:Ops.twice", "script.py:twice", "script.py::thrice", "torch.nn.functional:relu"]
    results = run_json(project, "test", "double", *(f"--impl={each}" for each in impls), code=1)["results"]
    assert [(each["impl"], each["status"]) for each in results] == [
        ("more:Ops.twice", "pass"),
        ("script:twice", "pass"),
        ("script:thrice", "wrong"),
        ("torch.nn.functional:relu", "wrong"),
    ]
    assert row(project, *shlex.split(results[2]["reproduce"])[1:], code=1)["message"] == results[2]["message"]


def test_without_the_table_a_package_in_the_current_folder_is_found(tmp_path):
    own_op(tmp_path)
    write(tmp_path / "flat/ops.py", "def double(x): return x + x")
    assert row(tmp_path, "test", "double", "--impl=flat.ops:double")["status"] == "pass"


@pytest.mark.real
def test_the_sources_come_before_an_installed_copy(tmp_path):
    own_op(tmp_path)
    write(tmp_path / "flat/__init__.py", "def double(x): return x + x")
    env = {"PYTHONPATH": str(write(tmp_path / "env/site-packages/flat/__init__.py", "double = abs").parents[1])}
    command = [Path(sys.executable).with_name("kbench"), "test", "double", "--impl=flat:double", "--stress=off"]
    assert subprocess.run(command, cwd=tmp_path, env=environment(env)).returncode == 0


def test_the_hash_follows_the_library(project):
    write(
        project / "bench/impls/double/wrapper.py", "import lib.ops\ndef custom_kernel(d): return lib.ops.double(d[0])"
    )

    def hashes():
        results = run_json(project, "test", "double", IMPL, "--impl=wrapper", "--stress=off", code=0)["results"]
        return {each["impl_hash"] for each in results}

    first = hashes()
    write(project / "src/lib/unrelated.py", "CHANGED = 1")
    assert hashes() == first
    kernel(project, 200)
    assert not hashes() & first


@pytest.mark.parametrize(
    ("impl", "code", "words"),
    [
        ("nolib.ops:double", 2, "there is no module nolib"),
        ("lib.op:double", 2, "Did you mean lib.ops"),
        ("nofile.py:double", 2, "nofile.py: no such file"),
        ("lib.ops.double", 2, "package.module:NAME"),
        ("lib.ops:doubel", 1, "unknown function 'doubel'. Did you mean double?"),
        ("lib.ops:NEEDS", 1, "is a dict, which cannot be called"),
        ("lib.ops:add", 1, "add(a, b) cannot take the op's 1 input (x): missing a required argument: 'b'"),
    ],
)
def test_a_mistake_in_the_name_gets_one_message(project, impl, code, words):
    done = kbench(project, "run", "double", f"--impl={impl}", "--case=size=3", "--case=size=4", code=code)
    assert " ".join((done.stdout + done.stderr).split()).count(words) == 1


def test_revisions_nightly_and_bisect_follow_the_library(project):
    inside, quick = project / "src", "--stress=off"
    kbench(inside, "nightly", "lib", quick, code=0)
    commit(project, "Nothing")
    kernel(project, 200)
    for words in (["git:HEAD"], ["git:HEAD", "lib.ops:double"], ["git:HEAD", IMPL, "--op=double"]):
        rows = run_json(inside, "compare", *words, quick, code=3)["rows"]
        assert [(each["impl"], round(each["a_us"]), round(each["b_us"])) for each in rows] == [
            ("lib.ops:double", 110, 210)
        ]
    slow = commit(project, "Slow")
    commit(project, "Later")
    for folder in (project, project / "bench"):
        kbench(folder, "nightly", "lib", quick, code=3)
    assert run_json(inside, "bisect", code=0)["commit"] == slow


def test_what_kbench_reads_itself_is_not_taken_for_a_revision_s_files(project):
    write(project / "bench/impls/double/torch.py", "import lib.ops\ndef custom_kernel(d): return lib.ops.double(d[0])")
    commit(project, "Wrap")
    kernel(project, 200)
    write(project / "pyproject.toml", TABLE + "[project]\nversion = '2'")
    done = kbench(project, "compare", "git:HEAD", "--stress=off", "--json", code=3)
    assert [each["verdict"] for each in json.loads(done.stdout)["rows"]] == ["slower"] * 2
    assert "outside that revision" not in done.stderr


def test_a_function_that_a_revision_lacks_is_new(project):
    ops = project / "src/lib/ops.py"
    ops.write_text(ops.read_text() + "\ntwice = double")
    write(project / "bench/suites/more.toml", '[ops.double]\nimpls = ["../../src/lib/ops.py:twice"]')
    rows = run_json(project, "compare", "git:HEAD", "--stress=off", code=0)["rows"]
    assert {each["impl"]: each["verdict"] for each in rows} == {"lib.ops:double": "same", "ops:twice": "new"}


def test_two_functions_are_compared_live(project):
    write(project / "fast.py", "def double(x): return 2 * x")
    rows = run_json(project, "compare", "lib.ops:double", "fast.py:double", "--stress=off", code=0)["rows"]
    assert [each["verdict"] for each in rows] == ["faster"]


def test_an_installed_copy_does_not_stand_for_a_revision(project):
    words = ("compare", "git:HEAD", "torch:neg", "--op=double")
    assert "has no revisions" in kbench(project, *words, code=2).stderr


def test_a_run_is_resumed_from_another_folder(project):
    run = run_json(project / "src", "run", "double", IMPL, code=0)
    write(project / f"bench/results/{run['id']}.json", json.dumps(run | {"complete": False, "results": []}))
    assert [each["status"] for each in run_json(project, "run", "--resume=latest", code=0)["results"]] == ["pass"]


def test_new_and_the_api_use_the_root_and_a_typed_out_does_not(project, monkeypatch):
    assert "../bench/suites/other/op.py" in kbench(project / "src", "new", "other", code=0).stdout
    monkeypatch.chdir(project / "src")
    run = api.run("double", impls="lib.ops:double")
    assert [api.load().id] == [run.id] == [each["id"] for each in saved_runs(project / "bench")]
    api.run("double", impls="torch", out="results")
    kbench(project / "src", "test", "double", "--out=results", code=0)
    assert len(saved_runs(project / "src")) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[tool.kbench]\npython_path = []", "line 2: unknown key 'python_path'. Did you mean pythonpath?"),
        ("[tool.kbench]\nroot = 'Bench'", "line 2: root: there is no folder 'Bench'"),
        ("[tool.kbench]\nroot = 3", "line 2: 'root': Expected `str`"),
        ('[tool.kbench]\n\npythonpath = "scr"', "line 3: pythonpath: there is no folder 'scr'"),
        ("[tool.kbench]\nroot = bench", "line 2, column 8: not valid TOML"),
        ("[tool]\nkbench = 1", "'kbench' must be a table"),
    ],
)
def test_a_bad_table_is_named(project, text, words):
    write(project / "pyproject.toml", text)
    error = kbench(project / "src", "list", code=2).stderr
    assert "pyproject.toml" in error and words in error


@pytest.mark.parametrize("text", ["", "name = kbench, broken [", '[project]\ndependencies = ["kbench"]'])
def test_a_pyproject_without_the_table_changes_nothing(project, text):
    write(project / "src/pyproject.toml", text)
    assert "double" in kbench(project / "src", "list", code=0).stdout
    write(project / "pyproject.toml", text)
    assert "double" not in kbench(project, "list", code=0).stdout


def test_without_the_table_a_suite_outside_keeps_its_name_and_a_file_its_threshold(tmp_path):
    own_op(here := tmp_path / "here")
    sum_impl(tmp_path / "kernels/mine", "return x + x")
    write(tmp_path / "s.toml", '[ops.double]\nimpls = ["kernels/mine"]\n[thresholds]\n"double/mine" = "9%"')
    kbench(here, "nightly", "../s.toml", "--stress=off", code=0)
    night = saved_runs(here)[0]["night"]
    assert (night["suite"], night["thresholds"]["double/mine"]) == ("../s.toml", 9)
