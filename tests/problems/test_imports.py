"""An impl gets the files that its author meant, or is told why not."""

import pytest
from harness import kbench, own_op, run_json, sum_impl, write

DOUBLE = "def double(x): return x + x\n"


def outcome(folder, top, body, **options):
    sum_impl(folder / "impls/double/torch.py", body, top)
    (result,) = run_json(folder, "test", "double", "--device=cpu", **options)["results"]
    return result["status"], result["message"] or ""


@pytest.mark.parametrize("name", ["_random", "select", "yaml"])
@pytest.mark.parametrize("top", ["import {0}; double = lambda x: {0}.double(x)", "from {0} import double"])
def test_a_helper_that_another_module_hides_is_named(tmp_path, name, top):
    own_op(tmp_path)
    write(tmp_path / f"mine/{name}.py", DOUBLE)
    sum_impl(tmp_path / "mine/k.py", "return double(x)", top.format(name))
    assert f"not mine/{name}.py. Rename" in " ".join(
        kbench(tmp_path, "test", "double", "--impl=mine/k.py", "--device=cpu", code=1).stdout.split()
    )


def test_an_impl_never_runs_with_the_ops_helper_of_the_same_name(tmp_path):
    own_op(tmp_path, extra="import _common")
    write(tmp_path / "suites/double/_common.py", DOUBLE)
    write(tmp_path / "impls/double/_common.py", DOUBLE)
    assert outcome(tmp_path, "import _common", "return _common.double(x)")[0] == "pass"
    write(tmp_path / "impls/double/_common.py", "def double(x): return x")
    assert "finds suites/double/_common.py" in outcome(tmp_path, "import _common", "return _common.double(x)")[1]
    assert outcome(tmp_path, "from . import _common", "return _common.double(x)")[0] == "wrong"


@pytest.mark.parametrize("name", ["utils", "task", "reference"])
@pytest.mark.parametrize("file", ["impls/double/{}/__init__.py", "lib/{}.py", "lib/{}/__init__.py"])
def test_gpu_modes_modules_hide_none_of_the_users(tmp_path, name, file):
    own_op(tmp_path)
    write(tmp_path / file.format(name), DOUBLE)
    env = {"PYTHONPATH": str(tmp_path / "lib")}
    assert outcome(tmp_path, f"from {name} import double", "return double(x)", env=env) == ("pass", "")
    submission = "from utils import DeterministicContext; from task import input_t; from reference import ref_kernel"
    assert outcome(tmp_path, submission, "return x + x", env=env) == ("pass", "")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_python_files_may_be_saved_as_powershell_saves_them(tmp_path, encoding):
    own_op(tmp_path)
    write(tmp_path / "impls/double/_helper.py", f"# größe\n{DOUBLE}")
    body = "assert inspect.getsource(double).startswith('def double'); return double(x)"
    sum_impl(tmp_path / "impls/double/torch.py", body, "import inspect; from _helper import double")
    for path in tmp_path.rglob("*.py"):
        path.write_text(path.read_text(encoding="utf-8"), encoding=encoding, newline="\r\n")
    kbench(tmp_path, "test", "double", "--device=cpu", code=0)


@pytest.mark.parametrize(
    "target", ["impls/double/torch.py", "impls/double", "suites/double", "common/kernels/torch.py"]
)
def test_an_ops_folders_and_files_may_be_links(tmp_path, target):
    own_op(tmp_path)
    (tmp_path / "common").mkdir()
    moves = {"impls/double/torch.py": "k.py", "suites/double": "op_v2", "impls/double": "kernels"}
    for old, new in moves.items():
        (tmp_path / old).symlink_to((tmp_path / old).rename(tmp_path / "common" / new))
    assert [each["op"] for each in run_json(tmp_path, "test", target, "--device=cpu", code=0)["results"]] == ["double"]
