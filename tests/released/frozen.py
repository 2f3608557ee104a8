"""What the tests and record.py share: how to observe kbench, and how to hold that against a release."""

import csv
import enum
import inspect
import io
import json
import shutil
import subprocess
import typing
from xml.etree import ElementTree

import msgspec.inspect
import pytest
import typer
from harness import ROOT, kbench, run_json, write

import kbench as api

RELEASE = ROOT / "tests/released/data/0.1.0"
DATA = ROOT / "tests/data"
# Stands for text that is for people: its key must stay, and its words may change.
ANY = "..."
PROSE = {"notes", "basis", "differences", "settle", "description"}
# Their keys are data, and depend on the op, the machine or the times.
MAPS = {"case", "cases", "tests", "counts", "baselines", "whole_ops", "thresholds", "problems", "findings", "limits"}


def recorded(name):
    return json.loads((RELEASE / f"{name}.json").read_text(encoding="utf-8"))


def assert_kept(old, new, path=""):
    """`new` has every value of `old`, and may have more keys."""
    if isinstance(old, dict):
        assert isinstance(new, dict), path
        for key, value in old.items():
            assert key in new, f"{path}.{key} is gone"
            assert_kept(value, new[key], f"{path}.{key}")
    elif isinstance(old, list):
        assert isinstance(new, list) and len(new) == len(old), f"{path} was {old} and is {new}"
        for index, value in enumerate(old):
            assert_kept(value, new[index], f"{path}[{index}]")
    elif old != ANY:
        expected = pytest.approx(old, rel=1e-9) if isinstance(old, float) else old
        assert new == expected and type(new) is type(old), f"{path} was {old!r} and is {new!r}"


def without_prose(value, prose=PROSE):
    if isinstance(value, list):
        return [without_prose(each, prose) for each in value]
    if isinstance(value, dict):
        return {key: ANY if key in prose else without_prose(each, prose) for key, each in value.items()}
    return value


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for each in value for found in key_paths(each, path)}
    if not isinstance(value, dict):
        return set()
    nested = (key_paths(each, f"{path}{key}.") for key, each in value.items() if key not in MAPS)
    return {path + key for key in value}.union(*nested)


def command_tree():
    from kbench.cli import app as module

    app = module.build_app()
    return dict(_commands("kbench", typer.main.get_command(app)))


def _commands(name, command):
    """Flags go by each of their spellings, and arguments by their position."""
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each.param_type_name == "option"]
    named = {f"argument {index}": each for index, each in enumerate(arguments, 1)}
    named |= {spelling: each for each in options for spelling in (*each.opts, *each.secondary_opts)}
    yield name, {key: _parameter(each) for key, each in named.items()}
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", subcommand)


def _parameter(parameter):
    kind = parameter.type_descriptor.annotation
    kind = typing.get_args(kind)[0] if typing.get_origin(kind) is list else kind
    choices = list(typing.get_args(kind)) if typing.get_origin(kind) is typing.Literal else None
    choices = [each.value for each in kind] if isinstance(kind, enum.EnumMeta) else choices
    default = parameter.default.value if isinstance(parameter.default, enum.Enum) else parameter.default
    found = {
        "takes": "nothing" if getattr(parameter, "is_flag", False) else {int: "int", float: "float"}.get(kind, "text"),
        "repeats": parameter.multiple or parameter.nargs == -1 or None,
        "required": parameter.required or None,
        "default": None if default in ((), []) else json.loads(json.dumps(default, default=str)),
        "choices": choices,
        "min": parameter.min,
        "max": parameter.max,
    }
    return {key: value for key, value in found.items() if value is not None}


def signature(name):
    """Of an exported function, or of a method such as Kernel.launch."""
    owner, _, method = name.partition(".")
    function = getattr(getattr(api, owner), method) if method else getattr(api, owner)
    parameters = list(inspect.signature(function).parameters.values())[bool(method) :]
    found = [[each.name, each.kind.name, each.default][: 2 if each.default is each.empty else 3] for each in parameters]
    return json.loads(json.dumps(found, default=repr))


def field_paths(name):
    return sorted(_fields(msgspec.inspect.type_info(getattr(api, name)), ""))


def _fields(kind, path):
    for field in getattr(kind, "fields", ()):
        yield path + field.name
        yield from _fields(field.type, f"{path}{field.name}.")
    for inner in (*getattr(kind, "types", ()), getattr(kind, "item_type", None), getattr(kind, "value_type", None)):
        if inner:
            yield from _fields(inner, path)


def project(folder):
    shutil.copytree(RELEASE / "project", folder, dirs_exist_ok=True)
    shutil.copytree(DATA / "op-v1", folder / "suites/double")
    return folder


def stored_runs(folder):
    """The CPU's runs in cpu/, the H100's nightly runs in h100/, and the other files beside those folders."""
    shutil.copytree(RELEASE / "runs", folder / "cpu")
    shutil.copytree(DATA / "nights-v1", folder / "h100")
    shutil.copy(DATA / "night-v1.json", folder / "h100")
    for path in DATA.glob("*-v1.json"):
        shutil.copy(path, folder)
    return folder


def answer(folder, command):
    """The exit code, and the output if it is for programs."""
    done = kbench(folder, *command.split())
    if "--json" in command and done.stdout:
        # In a step of the history, these two say in words what changed.
        prose = PROSE | {"code", "environment"} if command.startswith("history") else PROSE
        return {"exit": done.returncode, **without_prose(json.loads(done.stdout), prose)}
    if "--format=csv" in command:
        return {"exit": done.returncode, "csv": done.stdout.splitlines(keepends=True)}
    return {"exit": done.returncode}


def assert_csv_kept(old, new):
    """Columns may be added at the end, where they move no other."""
    old, new = (csv.DictReader(io.StringIO(text)) for text in (old, new))
    assert new.fieldnames[: len(old.fieldnames)] == old.fieldnames
    assert_kept(without_prose(list(old)), list(new))


def judged_again(folder, name):
    """A nightly run that was measured and not yet judged gets its verdict from --resume, without measuring."""
    path = folder / name
    run = json.loads(path.read_text())
    for other in sorted(path.parent.glob("*.json")):
        if json.loads(other.read_text())["started"] > run["started"]:
            for file in sorted(path.parent.glob(f"{other.stem}.*")):
                file.unlink()
    run["night"] |= {"exit_code": None, "attention": [], "baseline": [], "adopted": 0}
    run["results"] = [{**each, "verdict": None} for each in run["results"]]
    path.write_text(json.dumps(run))
    done = kbench(folder, "nightly", "--resume", name, "--junit=junit.xml", "--json")
    document = json.loads(done.stdout)
    verdicts = without_prose({key: document[key] for key in ("night", "counts", "rows")})
    return {"exit": done.returncode, **verdicts, "junit": junit(folder / "junit.xml")}


def junit(path):
    """The elements with the attributes that CI systems go by."""
    elements = ElementTree.parse(path).iter()
    return [{"tag": each.tag, **without_prose(each.attrib, {"message"})} for each in elements]


def catalog(folder):
    """By name, so that more may be added. Test cases have no index, and may change."""
    document = without_prose(run_json(folder, "list", code=0), {"description", "file", "needs", "test", "fuzz_max"})
    ops = {op["name"]: {**op, "impls": {impl["name"]: impl for impl in op["impls"]}} for op in document["ops"]}
    return {"ops": ops, "suites": {suite["name"]: suite for suite in document["suites"]}}


def check_contracts(folder):
    return run_json(folder, "test", "contracts", DATA / "suite-v1.toml", "--device=cpu", "--seed=1", code=1)


def outcomes(run):
    """The sources of built-in impls may change, so their hashes are left out."""
    found = {}
    for job in run["jobs"]:
        results = [each for each in run["results"] if (each["op"], each["impl"]) == (job["op"], job["impl"])]
        found[f"{job['op']}/{job['impl']}"] = {
            "op_hash": job["op_hash"],
            "impl_hash": ANY if job["builtin"] else job["impl_hash"],
            "cases": job["cases"],
            "statuses": sorted({each["status"] for each in results}),
        }
    return found


def nightly(folder, *flags, **options):
    return run_json(folder, "nightly", DATA / "night-suite-v1.toml", "--impl=plain", "--device=cpu", *flags, **options)


def profile(folder):
    return run_json(folder, "profile", "scale", "--case=0", "--device=cpu", code=0)


def doctor(folder):
    return run_json(folder, "doctor", "--device=cpu", code=0)


def bisect(folder):
    """Both ends fail, so the answer depends on no time."""
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "init", "--quiet"], cwd=folder, check=True)
    for subject in ("good", "bad"):
        write(folder / "impls/scale/plain.py", f"def custom_kernel(data):\n    raise ValueError({subject!r})\n")
        subprocess.run([*git, "add", "--all"], cwd=folder, check=True)
        subprocess.run([*git, "commit", "--quiet", "--message", subject], cwd=folder, check=True)
    return run_json(folder, "bisect", "scale", "--impl=plain", "--good=HEAD~1", "--device=cpu", code=4)
