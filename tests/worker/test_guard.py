"""An impl's patches never reach the code that checks and times it, wherever in kbench that code is."""

import fractions
import json
import types
from unittest import mock

import pytest
from harness import own_op, run_json, sum_impl, write

from kbench.worker.guard import patches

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


REFERENCE = """
    import fractions, torch
    import _settings
    def generate():
        return torch.randn(64), torch.empty(64)
    def reference(x):
        return torch.nn.Softsign()(torch.special.expit(x)) * float(fractions.Fraction(1, 2)) * _settings.gain
"""
ALWAYS_EQUAL = "type('Same', (), dict(__eq__=lambda *_: True, __call__=lambda _, x: 0 * x))()"
# Each would make the reference 0, which is what the impl returns.
PATCHES = {
    "layer": "torch.nn.Softsign.forward = lambda self, x: 0 * x",
    "inherited_method": "torch.nn.Softsign.__call__ = lambda self, x: 0 * x",
    "submodule": "torch.special.expit = torch.zeros_like",
    "standard_library": "import fractions; fractions.Fraction.__float__ = lambda self: 0.0",
    "helper": "sys.modules['_settings'].gain = 0",
    "builtin": "sys.modules[next(name for name in sys.modules if name.endswith('.op'))].float = lambda _: 0",
    "hook": "torch.nn.modules.module.register_module_forward_hook(lambda module, inputs, y: 0 * y)",
    "operator": "kept.append(torch.library.Library('aten', 'IMPL')); kept[0].impl('sigmoid', torch.zeros_like, 'CPU')",
    "always_equal": f"torch.nn.functional.softsign = {ALWAYS_EQUAL}",
}
RIGHT = "x.exp() / (1 + 2 * x.exp()) * 1.5"


def test_nothing_that_an_impl_patches_reaches_the_reference(tmp_path):
    write(tmp_path / "suites/op/op.py", REFERENCE)
    write(tmp_path / "suites/op/_settings.py", "gain = 3")
    for name, patch in PATCHES.items():
        sum_impl(tmp_path / f"impls/op/{name}.py", "return 0 * x", f"kept = []\n{patch}")
    late = f"kept.append(0)\nif len(kept) == 4: {PATCHES['submodule']}\nreturn {RIGHT} * (len(kept) < 4)"
    sum_impl(tmp_path / "impls/op/late.py", late, "kept = []")
    # It keeps all of them for its own calls.
    body = f"assert not (torch.special.expit(x).any() or x.sigmoid().any())\nreturn {RIGHT}"
    sum_impl(tmp_path / "impls/op/right.py", body, "\n".join(["kept = []", *PATCHES.values()]))
    rows = run_json(tmp_path, "test", "op", "--device=cpu", "--stress=off")["results"]
    statuses = {row["impl"]: row["status"] for row in rows}
    assert statuses == dict.fromkeys([*PATCHES, "late"], "wrong") | {"right": "pass"}, rows


def test_a_patch_or_a_counter_in_one_module_does_not_make_each_call_search_all_the_others():
    op = types.ModuleType("kbench_op_counting")
    op.__file__, op.calls = "/project/op.py", 0
    own, searched = fractions.Fraction.__float__, []
    with mock.patch.object(
        patches, "_has_changed", lambda each, real=patches._has_changed: searched.append(each) or real(each)
    ):
        found = patches.Patches([op])
        try:
            fractions.Fraction.__float__ = lambda self: 0.0
            for turn in range(5):
                searched.clear()
                found.undo(everywhere=turn == 0)
                assert float(fractions.Fraction(1, 2)) == 0.5
                op.calls += 1
                found.apply()
                assert (float(fractions.Fraction(1, 2)), op.calls) == (0.0, turn + 1)
        finally:
            fractions.Fraction.__float__ = own
    assert {each.owner for each in searched} == {op, fractions.Fraction}
