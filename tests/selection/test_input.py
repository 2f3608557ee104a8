"""Files and arguments as people write them, and as they get them wrong."""

import codecs
import csv
import io
import random
import subprocess
import sys

import pytest
from harness import ROOT, environment, kbench, own_op, run_json, saved_runs, sum_impl, write
from hypothesis import given, settings
from hypothesis import strategies as st

from kbench.errors import UserError
from kbench.problems.cases import make_case, parse_assignments
from kbench.problems.formats import load_op
from kbench.problems.impls import Impl, unmet_need
from kbench.selection.select import Query, select
from kbench.workflows.test.fuzz import draw_cases


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("run conv2", "Did you mean conv2d?"),
        ("list histgram", "Did you mean histogram?"),
        ("run conv2d --impl fft_tilde", "Did you mean fft_tiled"),
        ("run conv2d histogram --impl cub_coop", "Did you mean cub_cooperative?"),
        ("test conv2d --case kernel_size=3", "Did you mean kernelsize?"),
        ("run conv2d --constant weights", "Choose from: w, x"),
        ("run conv2d --impl gone.py", "gone.py: no such file"),
        (
            "run conv2d --case size=4",
            "kernelsize=8 (its default) is out of range: kernelsize must be from 1 to size (4)",
        ),
        ("run histogram --case contention=101", "contention=101 is out of range"),
        ("run vectorsum --case size=0", "size=0 is out of range"),
        ("run vectorsum --case size=1.5", "size=1.5 is not a whole number"),
        ("run vectorsum --case size=1,000", "size=1,000 is not a number"),
        ("run vectorsum --case size=9^999", "out of range"),
        ("run vectorsum --case size=1,size=2", "size is given twice"),
        ("run vectorsum --case first", "name=value pairs"),
        ("run vectorsum --case 7", "case 7 is out of range"),
        ("run vectorsum --device gpu", "choose auto, cpu, cuda:N, all, or a list such as cuda:0,cuda:2"),
        pytest.param("run vectorsum --device cuda:99", "--device cuda:99: torch sees", marks=pytest.mark.real),
        ("run vectorsum --timeout 0", "above 0"),
        ("run vectorsum --tag latest", "meaning of its own"),
        ("run vectorsum --method leaderboard --cache warm", "cannot go with"),
        ("run", "name an op"),
        ("show", "no runs in results"),
    ],
)
def test_bad_usage_gets_one_message_and_exit_2(tmp_path, args, said):
    done = kbench(tmp_path, *args.split(), code=2)
    assert said in done.stderr.splitlines()[-1]
    assert done.stdout == ""
    assert saved_runs(tmp_path) == []


@pytest.mark.parametrize(
    ("spec", "size", "kernelsize"),
    [
        ("size=1e6", 10**6, 8),
        ("size=1_000_000", 10**6, 8),
        ("size=2^20", 2**20, 8),
        ("size=2**20 + 1", 2**20 + 1, 8),
        ("size=1.5E3", 1500, 8),
        ("  size = 64 , kernelsize = 3 ", 64, 3),
        ("kernelsize=3 size=64", 64, 3),
        ("size: 128; kernelsize: 16; seed: 5;", 128, 16),
    ],
)
def test_cases_as_people_write_them(spec, size, kernelsize):
    (selection,) = select(Query(["conv2d"], [], [spec]))
    assert selection.picks == [{"size": size, "kernelsize": kernelsize, "channels": 64, "batch": 4}]


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"0123456789e^*_.,;:= -+\n٣", "size", "size=", "contention=", "inf"])).map("".join))
def test_any_case_text_gives_a_valid_case_or_a_message(spec):
    try:
        case = make_case(load_op("histogram").params, parse_assignments(spec))
    except UserError:
        return
    assert 1 <= case["size"] < 2**63
    assert 0 <= case["contention"] <= 100


def test_a_case_goes_to_the_ops_that_have_its_parameters():
    selections = select(Query(["nightly"], ["torch"], ["contention=5"]))
    assert [(each.op.name, each.picks) for each in selections] == [("histogram", [{"size": 1310720, "contention": 5}])]


@pytest.mark.parametrize("name", ["conv2d", "histogram", "vectorsum"])
def test_fuzzed_cases_are_valid_and_favour_the_neighbours_of_powers_of_two(name):
    op = load_op(name)
    cases = draw_cases(op, 60, random.Random(name).randrange(1000))
    assert [make_case(op.params, case) for case in cases] == cases
    near = [case for case in cases if any(abs(case["size"] - 2**power) <= 3 for power in range(40))]
    assert len(cases) == 60
    assert len(near) > 25


@pytest.mark.parametrize(
    ("needs", "arch", "runs"),
    [("sm_90", "sm_90", True), ("sm_90", "sm_100", False), ("sm_80+", "sm_100", True), ("sm_90+", "sm_89", False)],
)
def test_architecture_needs(needs, arch, runs):
    assert (unmet_need(Impl("k", ROOT, "", needs), arch, interpreting=False) is None) == runs


def test_files_from_windows_in_folders_with_spaces_and_accents(tmp_path):
    folder = tmp_path / "mes noyaux é"
    own_op(folder, "größe op")
    sum_impl(folder / "impls/größe op/naïve one.py", "return 2 * x  # ×")
    write(
        folder / "my suite é.toml",
        '[ops."größe op"]\nimpls = ["naïve one", "impls/größe op/torch.py"]\ncases = ["last"]',
    )
    for path in [*folder.rglob("*.py"), *folder.rglob("*.toml")]:
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    run = run_json(folder, "run", "my suite é.toml", "--device=cpu", env={"PYTHONIOENCODING": "ascii"}, code=0)
    assert [(each["op"], each["impl"]) for each in run["results"]] == [("größe op", "naïve one"), ("größe op", "torch")]


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        ("suites/double/cases.toml", "size = 2 }", "size = 2", "cases.toml, line 4, column 16: not valid TOML"),
        ("suites/double/cases.toml", "size = 2 }", "size = -2 }", "cases.toml, line 4: size=-2 is out of range"),
        (
            "suites/double/cases.toml",
            "size = 2 }",
            "sise = 2 }",
            "line 4: unknown parameter 'sise'. Did you mean size?",
        ),
        ("suites/double/cases.toml", "benchmark", "benchmarks", "line 2: unknown key 'benchmarks'"),
        ("suites/double/cases.toml", "default = 1000", "default = 'big'", "line 7: size has text as its default"),
        ("suites/double/cases.toml", '["x"]', '["\udce9"]', "line 1: not UTF-8"),
        ("suites/double/op.py", "return 2 * x", "return 2 *", "op.py, line 6: SyntaxError"),
        ("suites/double/op.py", "return 2 * x", "return y", "op.py, line 6: NameError"),
        ("suites/double/op.py", "def generate", "def make", "op.py: an op must define generate()"),
        ("impls/double/torch.py", "import os", "NEEDS = 'hopper'\nimport os", "torch.py, line 1: NEEDS must be"),
        (
            "suites/mine.toml",
            '"torch"',
            '"troch"',
            "mine.toml, line 3: unknown double impl 'troch'. Did you mean torch?",
        ),
        ("suites/mine.toml", "ops.double", "ops.doubel", "mine.toml, line 2: unknown op 'doubel'"),
        ("suites/mine.toml", "schema = 1", "schema =\xa01", "no-break spaces"),
        ("suites/mine.toml", 'schema = 1\n[ops.double]\nimpls = ["torch"]', "", "line 1: the file is empty"),
        ("suites/mine.toml", "schema = 1", "schema = 2", "mine.toml, line 1: schema 2 is newer"),
    ],
)
def test_a_malformed_file_gets_its_name_line_and_cause(tmp_path, file, old, new, said):
    own_op(tmp_path, cases="benchmark = [\n    { size = 1 },\n    { size = 2 },\n]")
    write(tmp_path / "suites/mine.toml", 'schema = 1\n[ops.double]\nimpls = ["torch"]\n')
    text = (tmp_path / file).read_text()
    (tmp_path / file).write_text(text.replace(old, new), errors="surrogateescape")
    assert said in kbench(tmp_path, "test", "mine", code=2).stderr


def test_limits_on_file_size_and_case_count(tmp_path):
    own_op(tmp_path, cases="benchmark = [" + "{size = 1}," * 10_001 + "]")
    assert "the limit is 10,000" in kbench(tmp_path, "run", "double", code=2).stderr
    (tmp_path / "huge.py").write_bytes(b"#" * (17 << 20))
    assert (
        "huge.py: larger than the limit of 16 MiB" in kbench(tmp_path, "run", "conv2d", "--impl=huge.py", code=2).stderr
    )


def test_two_files_of_one_name_get_rows_of_their_own(tmp_path):
    for path in ("old/k.py", "new/k.py", "torch.py"):
        sum_impl(tmp_path / "kernels" / path)
    impls = [str(tmp_path / "kernels" / path) for path in ("old/k.py", "new/k.py", "torch.py")]
    (selection,) = select(Query(["vectorsum"], [*impls, "torch"], []))
    assert [impl.name for impl in selection.impls] == ["old/k", "new/k", "kernels/torch", "torch"]


def test_names_and_messages_stay_text(tmp_path):
    name = '=cmd|"a,b"\n<b>\x1b[31m'
    message = '@SUM(1)\x1b]0;title\x07, "quoted"\r```\n| cell |'
    sum_impl(tmp_path / f"{name}.py", f"raise ValueError({message!r} + '\\udcff')")
    done = kbench(
        tmp_path, "run", "vectorsum", f"--impl={name}.py", "--case=0", "--tag=\x1b[2J", "--device=cpu", code=1
    )
    table, markdown, sheet = (
        kbench(tmp_path, "show", "--format", form).stdout for form in ("table", "markdown", "csv")
    )
    assert not {"\x1b", "\x07", "\r"} & set(done.stdout + done.stderr + table + markdown + sheet)
    (row,) = csv.DictReader(io.StringIO(sheet))
    assert row["impl"] == '\'=cmd|"a,b"\n<b>\\x1b[31m'
    assert '"quoted"' in row["message"]
    cells = next(line for line in markdown.splitlines() if line.endswith("| error |"))
    assert cells.replace("\\|", "").count("|") == 4
    assert "<b>" not in cells
    assert "\n````\n" in markdown
    assert saved_runs(tmp_path)[0]["results"][0]["impl"] == name


@pytest.mark.parametrize("args", [["list"], ["list", "conv2d"], ["show", ROOT / "tests/data/run-v1.json"], ["--help"]])
def test_light_commands_import_nothing_heavy(tmp_path, args):
    command = [sys.executable, "-X", "importtime", "-m", "kbench", *args]
    done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "triton", "numpy", "scipy"}
