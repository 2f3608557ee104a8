"""`--sweep` and `--plot`."""

import re

import msgspec
import pytest
from harness import kbench, run_json, sum_impl

from kbench.errors import UserError
from kbench.records.schema import SCHEMA, Environment, Result, Run
from kbench.report.pictures.curves import curves_picture
from kbench.selection.select import Query, select
from kbench.selection.sweep import swept_specs


def texts(svg):
    return re.findall(r"<text[^>]*>([^<]*)</text>", svg)


def test_a_sweep_is_run_and_drawn(tmp_path):
    sum_impl(tmp_path / "impls/vectorsum/picky.py", top="def supports_case(case): return case['size'] != 2048")
    flags = ["vectorsum", "--impl=torch", "--impl=picky", "--device=cpu", "--seeds=1"]
    run = run_json(tmp_path, "run", *flags, "--sweep", "size=2^10..2^11", "--plot", "new/curves.svg", code=0)
    assert [each["case"]["size"] for each in run["results"]] == [1024, 2048] * 2
    drawn = texts((tmp_path / "new/curves.svg").read_text())
    assert {"torch", "picky", "size", "2^11", "speed against torch"} <= set(drawn)

    kbench(tmp_path, "show", "--plot", "again.PNG", code=0)
    assert (tmp_path / "again.PNG").read_bytes().startswith(b"\x89PNG")
    assert ".png or .svg" in kbench(tmp_path, "run", *flags, "--plot", "curves.pdf", code=2).stderr
    assert "runs backwards" in kbench(tmp_path, "test", *flags, "--sweep", "size=8..2", code=2).stderr


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ("2^4..2^6", "16 32 64"),
        ("3..20", "3 6 12 20"),
        ("5..5", "5"),
        ("1e3 .. 1e5 : x10", "1000 10000 100000"),
        ("1..6:x1.5", "1 2 3 5 6"),
        ("0..25:+10", "0 10 20 25"),
        ("0.1..0.3:+0.1", "0.1 0.2 0.3"),
        ("2^4-1..2^4+1:+1", "15 16 17"),
        ("1000, 2^20,1..2", "1000 2^20 1 2"),
        ("fp16,bf16", "fp16 bf16"),
    ],
)
def test_values(written, values):
    assert swept_specs([], [f"n={written}"]) == [f"n={value}" for value in values.split()]


def test_a_grid_takes_the_rest_from_each_case():
    (chosen,) = select(Query(["conv2d"], ["torch"], ["size=999,batch=3"], ["size=32..64", "kernelsize=2,4"]))
    found = [(case["size"], case["kernelsize"], case["batch"]) for case in chosen.picks]
    assert found == [(32, 2, 3), (32, 4, 3), (64, 2, 3), (64, 4, 3)]


@pytest.mark.parametrize(
    ("sweeps", "cases", "message"),
    [
        (["size"], [], "write it like"),
        (["size=1,,2"], [], "a value is missing"),
        (["size=1.."], [], "neither a value nor a range"),
        (["size=1...8"], [], "neither a value nor a range"),
        (["size=a..b"], [], "size=a is not a number"),
        (["size=0..8"], [], "must start above 0"),
        (["size=1..8:4"], [], "a factor such as x4"),
        (["size=1..8:x1"], [], "above 1"),
        (["size=1..8:+0"], [], "above 0"),
        (["size=1..2^60:+1"], [], "limit of 10,000"),
        (["size=1..2^60:x1.0000000001"], [], "limit of 10,000"),
        (["size=1..1000:+1", "contention=0..100:+1"], [], "101,000 cases"),
        (["size=1,contention=2"], [], "a --sweep of its own"),
        (["size=1", "size=2"], [], "twice"),
        (["sise=1..2"], [], "--sweep gives the case 'sise=1' for histogram: unknown parameter"),
        (["contention=64..128"], [], "contention=128 is out of range"),
        (["size=1..2"], ["last"], "name=value pairs"),
    ],
)
def test_bad_sweeps(sweeps, cases, message):
    with pytest.raises(UserError, match=re.escape(message)):
        select(Query(["histogram"], ["torch"], cases, sweeps))


def test_cases_of_any_shape_are_drawn():
    ops = {
        "grid": [{"dtype": dtype, "n": n} for dtype in ("fp16", "bf16") for n in (0, 5)],
        "words": [{"dtype": "fp16"}, {"dtype": "$x$"}],
        "scattered": [{"m": 1, "n": 2}, {"m": 3, "n": 4}],
        "one": [{}],
    }
    results = [
        Result(op=op, impl=impl, case=case, status="pass", time_us=time_us + index)
        for op, cases in ops.items()
        for index, case in enumerate(cases)
        for impl, time_us in (("a", 1.0), ("_b", 2.0))
    ]
    run = Run(schema=SCHEMA, id="x", complete=True, environment=Environment(), results=results)
    drawn = set(texts(curves_picture(run, "svg").decode()))
    assert {"grid dtype=fp16", "grid dtype=bf16", "$x$", "m, n", "3, 4", "speed against the fastest"} <= drawn
    assert b"Nothing was measured" in curves_picture(msgspec.structs.replace(run, results=[]), "svg")


@pytest.mark.parametrize(("written", "meant"), [("1,024", "1024"), ("1,048,576", "1048576"), ("512..4,096", "4096")])
def test_a_comma_between_thousands_is_refused(written, meant):
    with pytest.raises(UserError, match=f"a comma separates values, so write .* as {meant}"):
        swept_specs([], [f"size={written}"])


def test_every_impl_of_many_is_in_the_legend():
    results = [
        Result(op="o", impl=f"impl{index}", case={"n": n}, status="pass", time_us=n + index)
        for index in range(40)
        for n in (1, 2)
    ]
    svg = curves_picture(
        Run(schema=SCHEMA, id="x", complete=True, environment=Environment(), results=results), "svg"
    ).decode()
    height = float(re.search(r'height="([\d.]+)pt"', svg)[1])
    places = [float(y) for y in re.findall(r' y="([-\d.]+)"[^>]*>impl\d+<', svg)]
    assert (len(places), all(0 < y < height for y in places)) == (40, True)
