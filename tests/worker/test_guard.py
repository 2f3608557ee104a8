"""An impl's patches never reach the code that checks and times it, wherever in kbench that code is."""

import json

import pytest
from harness import own_op, run_json, sum_impl

pytestmark = pytest.mark.real

PATCHES_EVERYTHING = """
    import json, types

    def first_function(owner):
        return next((name for name, value in vars(owner).items() if isinstance(value, types.FunctionType)), None)

    modules = [module for name, module in sys.modules.items() if name.startswith("kbench.")]
    classes = [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and value.__module__ == module.__name__
    ]
    patches = [(owner, name) for owner in [*modules, *classes] if (name := first_function(owner))]
    json.dump([f"{owner.__name__}.{name}" for owner, name in patches], open("patched", "w"))
    for owner, name in patches:
        setattr(owner, name, lambda *args, original=getattr(owner, name), **named: original(*args, **named))
"""
LOADED = "[name for name in sys.modules if name.startswith('kbench.')]"


def test_replacing_a_function_in_any_module_or_class_of_kbench_is_invalid(tmp_path):
    sum_impl(tmp_path / "k.py", top=PATCHES_EVERYTHING)
    (result,) = run_json(tmp_path, "test", "vectorsum", "--impl=k.py", "--case=size=9", code=1)["results"]
    patched = json.loads((tmp_path / "patched").read_text())
    named = result["message"].removeprefix("at import: replaces ").split(", ")
    assert (result["status"], len(patched) > 50) == ("invalid", True)
    assert set(patched) - set(named) == set()


@pytest.mark.parametrize("command", ["run", "profile"])
def test_no_module_of_kbench_is_loaded_after_the_impl_where_it_would_go_unprotected(tmp_path, command):
    own_op(tmp_path)
    sum_impl(tmp_path / "k.py", f"assert {LOADED} == AT_IMPORT\nreturn x + x", f"AT_IMPORT = {LOADED}")
    run_json(tmp_path, command, "double", "--impl=k.py", "--case=size=8", "--case=size=9", "--device=cpu", code=0)
