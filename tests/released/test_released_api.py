"""A Python program that worked with 0.1.0 still does."""

import frozen
import msgspec
import pytest

import kbench

API = frozen.recorded("api")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def test_every_name_is_still_exported():
    assert set(API["exports"]) <= set(kbench.__all__)
    assert [name for name in API["exports"] if not hasattr(kbench, name)] == []


@pytest.mark.parametrize("name", API["signatures"])
def test_a_function_takes_the_same_arguments(name):
    old, new = API["signatures"][name], frozen.signature(name)
    positional = [each for each in old if "POSITIONAL" in each[1]]
    assert new[: len(positional)] == positional
    assert [each for each in old if each not in new] == []
    assert [each for each in new if each not in old and len(each) < 3 and each[1] not in VARIADIC] == []


@pytest.mark.parametrize("name", API["fields"])
def test_a_record_keeps_its_fields(name):
    assert set(API["fields"][name].split()) - set(frozen.field_paths(name)) == set()


def test_load_and_compare_give_the_records_that_the_command_did(tmp_path):
    out = frozen.stored_runs(tmp_path) / "cpu"
    run = kbench.load("slow", out=out)
    comparison = kbench.compare("first", run, out=out)
    records = (run, run.results[0], comparison, comparison.rows[0])
    assert list(map(type, records)) == [kbench.Run, kbench.Result, kbench.Comparison, kbench.Row]
    old = frozen.recorded("answers")["compare first slow --out=cpu --json"]
    del old["exit"]
    frozen.assert_kept(old, msgspec.to_builtins(comparison))


def test_bad_input_raises_user_error(tmp_path):
    with pytest.raises(kbench.UserError):
        kbench.load("nosuch", out=tmp_path)
