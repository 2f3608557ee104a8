"""A command line that worked with 0.1.0 still parses, and means the same."""

import frozen
import pytest
from harness import kbench

from kbench.cli.options import MethodFlags

COMMANDS = frozen.recorded("commands")


@pytest.fixture(scope="module")
def tree():
    return frozen.command_tree()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags_and_arguments(tree, command):
    for name, old in COMMANDS[command].items():
        assert name in tree[command]
        new = tree[command][name]
        if name == "--method":  # It takes a list now, which the parser leaves to kbench.
            new = {**new, "choices": [each for each in old["choices"] if MethodFlags(each).parsed().methods == (each,)]}
        if "choices" in old:
            new = {**new, "choices": [choice for choice in old["choices"] if choice in new.get("choices", [])]}
        assert new == old, name
    added = tree[command].keys() - COMMANDS[command].keys()
    assert not [name for name in added if tree[command][name].get("required")]


@pytest.mark.parametrize("tool", [[], ["racecheck"]])
def test_sanitize_takes_a_tool_or_stands_alone(tmp_path, tool):
    kbench(tmp_path, "test", "--sanitize", *tool, "--help", code=0)
    # Only a command that took vectorsum as its target gets as far as looking for the impl.
    assert "nosuch" in kbench(tmp_path, "test", "--impl=nosuch", "--sanitize", *tool, "vectorsum", code=2).stderr


def test_schedule_passes_other_flags_on_to_nightly(tmp_path):
    line = kbench(tmp_path, "schedule", "cron", "vectorsum", "--keep", "7", "--at", "03:45", code=0).stdout
    assert "45 3 * * *" in line and "nightly vectorsum --keep 7" in line


def test_the_built_in_ops_impls_and_cases_keep_their_names_and_places(tmp_path):
    frozen.assert_kept(frozen.recorded("catalog"), frozen.catalog(tmp_path))
