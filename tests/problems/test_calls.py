"""The keys of cases.toml that a capture writes, in an op of the user's own."""

import pytest
from harness import kbench, own_op, run_json, sum_impl, write


def test_calls_weigh_the_cases_and_a_repeated_case_adds_up(tmp_path):
    listed = '[{ size = 2000, calls = 3 }, { size = 3000 }, { size = 2000, calls = "1e3" }]'
    own_op(tmp_path, cases=f'benchmark = {listed}\nbaseline = ["absent", "torch"]')
    sum_impl(tmp_path / "impls/double/picky.py", "return 2 * x", "supports_case = lambda case: case['size'] > 2000")
    run = run_json(tmp_path, "run", "double", code=0)
    assert run["calls"] == {"double": [{"case": {"size": 2000}, "calls": 1003}]}
    time_us = next(each["time_us"] for each in run["results"] if each["impl"] == "torch")
    totals = {each["impl"]: (each["time_us"], each["saved_us"]) for each in run["totals"]}
    assert totals == {"torch": (pytest.approx(1003 * time_us), 0), "picky": (None, None)}
    assert "1,003 calls" in kbench(tmp_path, "list", "double").stdout


@pytest.mark.parametrize("arguments", ["calls=1", "**given"])
def test_a_parameter_named_calls_is_still_a_parameter(tmp_path, arguments):
    source = f"import torch\ndef generate({arguments}):\n return torch.randn(2000)\ndef reference(x):\n return -x"
    write(tmp_path / "suites/old/op.py", source)
    write(tmp_path / "suites/old/cases.toml", "benchmark = [{ calls = 7 }]")
    run = run_json(tmp_path, "run", "old", "--impl=eager", code=0)
    assert (run["results"][0]["case"], run["totals"]) == ({"calls": 7}, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("benchmark = [{ calls = -1 }]", "calls cannot be negative"),
        ("benchmark = [{ calls = 1.5 }]", "calls=1.5 is not a whole number"),
        ("benchmark = [{ calls = true }]", "calls=True is not a number"),
        ('autocast = "fp32"', "'autocast' must be"),
        ("baseline = []", "'baseline' needs at least one impl"),
    ],
)
def test_a_bad_value_is_named_with_its_line(tmp_path, line, message):
    own_op(tmp_path, cases=line)
    assert f"cases.toml, line 2: {message}" in kbench(tmp_path, "list", "double", code=2).stderr
