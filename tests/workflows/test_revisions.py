"""A side that is a git revision runs that revision's code, or the comparison says that it does not."""

import shutil
import subprocess
import sysconfig
import textwrap

import pytest
from harness import commit, git, kbench, run_json, sum_impl, write

FLAGS = ["--case=size=8", "--device=cpu", "--threshold=50%"]
CALL = "return mylib.ops.total(x)"
# What an editable install adds, for a package whose folder is not on the path.
FINDER = """
    import importlib.util
    class Finder:
        def find_spec(name, path, target=None):
            return importlib.util.spec_from_file_location(name, "{}/src/mylib/__init__.py") if name == "mylib" else None
    sys.meta_path.append(Finder)
"""
EXTENSION = """
    #include <Python.h>
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
    PyMODINIT_FUNC PyInit__C(void) { return PyModule_Create(&module); }
"""


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("KBENCH_CACHE_DIR", str(tmp_path / "cache"))
    write(tmp_path / "repo/.gitignore", "results\n__pycache__\n*.so\n_version.py\n")
    write(tmp_path / "repo/src/mylib/__init__.py", "")
    library(tmp_path / "repo", 0.001)
    git(tmp_path / "repo", "init")
    return tmp_path / "repo"


def library(repository, seconds, top="", name="src/mylib/ops.py"):
    write(repository / name, f"import time\n{top}\ndef total(x):\n    time.sleep({seconds})\n    return x.sum()\n")


def impl(repository, top="import mylib.ops", body=CALL, name="mine"):
    sum_impl(repository / f"bench/impls/vectorsum/{name}.py", body, top)


def compare(repository, *flags, path="src", code):
    env = {"PYTHONPATH": str(repository / path) if path else ""}
    return run_json(repository / "bench", "compare", "git:HEAD", *flags, *FLAGS, env=env, code=code)["rows"]


def assert_slower(rows):
    assert [(row["verdict"], row["a_us"], row["b_us"]) for row in rows] == [("slower", 1010, 20010)]


@pytest.mark.parametrize(
    ("top", "path"),
    [
        ("", "src"),
        ("", "../alias/src"),
        ("sys.path.insert(0, '../src')", None),
        ("sys.path.insert(0, '{}/src')", None),
        ("sys.path.insert(0, os.path.dirname(__file__) + '/../../../src')", None),
        (FINDER, None),
    ],
    ids=["PYTHONPATH", "through a link", "from the current folder", "absolute", "from its own file", "editable"],
)
def test_a_package_comes_from_the_revision_however_it_gets_on_the_path(repository, top, path):
    (repository.parent / "alias").symlink_to(repository)
    impl(repository, f"{textwrap.dedent(top).format(repository)}\nimport mylib.ops")
    commit(repository, "quick")
    library(repository, 0.02)
    assert_slower(rows := compare(repository, path=path, code=3))
    assert rows[0]["notes"] == ["a module that it imports from this repository changed"]


def test_so_does_one_without_an_init_file_that_the_op_imports_too(repository):
    (repository / "src/mylib/__init__.py").unlink()
    op = "import torch, mylib.ops\ndef generate(size=8): return torch.randn(size), torch.empty(1)\n"
    write(repository / "bench/suites/vectorsum/op.py", f"{op}def reference(x): return x.sum()\n")
    impl(repository)
    commit(repository, "quick")
    library(repository, 0.02)
    assert_slower(compare(repository, code=3))


def test_a_package_may_have_been_renamed_and_a_new_module_is_not_seen(repository):
    optional = "try:\n    from mylib.newer import total\nexcept ImportError:\n    from mylib.ops import total\n"
    impl(repository, optional, "return total(x)")
    commit(repository, "quick")
    library(repository, 0.02, name="src/mylib/newer.py")
    git(repository, "add", ".")
    assert_slower(compare(repository, code=3))
    git(repository, "mv", "src/mylib", "src/renamed")
    impl(repository, optional.replace("mylib", "renamed"), "return total(x)")
    assert_slower(compare(repository, code=3))


@pytest.mark.parametrize(
    "target", ["{}/src/mylib/ops.py", "../../../src/mylib/ops.py", "../../../../repo/src/mylib/ops.py"]
)
def test_a_link_leads_to_the_revisions_own_file(repository, target):
    impl(repository, "import _helper", "return _helper.total(x)")
    (repository / "bench/impls/vectorsum/_helper.py").symlink_to(target.format(repository))
    commit(repository, "quick")
    library(repository, 0.02)
    assert_slower(compare(repository, path=None, code=3))


def test_a_submodule_is_at_the_revisions_commit(repository):
    git(repository / "src", "init")
    commit(repository / "src", "quick")
    impl(repository)
    commit(repository, "quick")
    library(repository, 0.02)
    commit(repository / "src", "slow")
    assert_slower(compare(repository, code=3))


def test_an_impl_with_the_same_source_is_measured_when_other_code_changed(repository):
    impl(repository)
    impl(repository, "", "return x.sum()", "other")
    write(repository / "README.md", "old")
    commit(repository, "quick")
    impl(repository, "import math", "return x.sum()", "other")
    write(repository / "README.md", "new")
    assert [row["impl"] for row in compare(repository, code=0)] == ["other"]
    library(repository, 0.02)
    assert [row["verdict"] for row in compare(repository, code=3)] == ["slower", "same"]


def test_a_damaged_copy_of_the_revision_is_made_again(repository):
    impl(repository)
    commit(repository, "quick")
    library(repository, 0.02)
    compare(repository, code=3)
    (copy,) = (repository.parent / "cache/revisions").iterdir()
    library(copy, 0.02)
    assert_slower(compare(repository, code=3))
    shutil.rmtree(copy / "src")
    assert_slower(compare(repository, code=3))


def test_a_file_that_is_read_from_the_working_tree_is_named(repository):
    impl(repository, "", "names = {}; exec(open('../src/mylib/ops.py').read(), names); return names['total'](x)")
    commit(repository, "quick")
    assert [row["verdict"] for row in compare(repository, code=0)] == ["same"]
    library(repository, 0.02)
    (row,) = compare(repository, code=4)
    assert f"loads {repository}/src/mylib/ops.py, which is not from that revision" in row["notes"][0]


def test_a_copy_that_pip_installed_is_named(repository):
    shutil.copytree(repository / "src", repository.parent / "site-packages")
    impl(repository)
    commit(repository, "quick")
    library(repository, 0.02)
    (row,) = compare(repository, path="../site-packages", code=4)
    assert "site-packages/mylib/ops.py, which is not from that revision" in row["notes"][0]


@pytest.mark.isolated
@pytest.mark.parametrize(
    ("built", "loading"),
    [
        ("src/mylib/_C.so", "from mylib import _C"),
        ("../build/_C.so", "import sys; sys.path.append('../../build'); import _C"),
        ("src/libk.so", "import ctypes; ctypes.CDLL('../src/libk.so')"),
    ],
)
def test_a_built_file_is_shared_and_gives_no_answer_once_its_sources_differ(repository, built, loading):
    source = write(repository / "csrc/k.c", EXTENSION)
    (repository / built).parent.mkdir(exist_ok=True)
    include = f"-I{sysconfig.get_path('include')}"
    subprocess.run(["cc", "-shared", "-fPIC", include, source, "-o", repository / built], check=True)
    library(repository, 0.001, loading)
    impl(repository, "sys.path.append('../src'); import mylib.ops")
    commit(repository, "quick")

    library(repository, 0.02, loading)
    name = built.rpartition("/")[2]
    assert (
        f"{name} from outside that revision"
        in kbench(repository / "bench", "compare", "git:HEAD", *FLAGS, code=3).stderr
    )
    library(repository, 0.001, loading)
    write(source, f"{source.read_text()}int slower;")
    (row,) = compare(repository, code=4)
    assert f"{name}, which is not from that revision, and {source} changed" in row["notes"][0]


@pytest.mark.parametrize(
    ("top", "body", "verdict", "code"),
    [
        ("open(os.path.dirname(__file__) + '/built.so')", "return x.sum()", "incomparable", 4),
        ("", "import never_installed", "incomparable", 4),
        ("def (", "return x.sum()", "fixed", 0),
        ("", "return x.sum() + 1", "fixed", 0),
    ],
)
def test_a_revision_that_lacks_a_file_is_not_called_broken(repository, top, body, verdict, code):
    impl(repository, top, body)
    commit(repository, "old")
    impl(repository)
    assert {row["verdict"] for row in compare(repository, code=code)} == {verdict}
