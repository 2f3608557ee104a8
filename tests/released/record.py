"""Record what the checked-out release does: PYTHONPATH=.:tests python tests/released/record.py

It writes into frozen.RELEASE, which needs its project/. Never record a release again to make a test pass.
"""

import inspect
import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import frozen
from harness import kbench, run_json, start, wait_for

import kbench as api

FIRST, SLOW = "h100/20261225-142046-bce3c9.json", "h100/20261225-143021-01d530.json"
COMMANDS = f"""
    --version
    -h
    nosuch
    run
    run nosuch
    run vectorsum --nosuch
    run vectorsum --processes=2
    run --resume=run-v1.json
    run --resume=failures-v1.json
    test nosuch
    profile nosuch
    list nosuch
    new fresh
    new vectorsum/fresh --lang=triton
    show nosuch --out=cpu
    show latest --out=cpu
    show baseline --out=h100 --format=csv
    show night-v1.json --format=csv
    show profile-v1.json --format=csv
    show failures-v1.json --format=csv
    compare live-v1.json --json
    compare live-v1.json --format=csv
    compare {FIRST} {SLOW} --out=h100 --json
    compare {SLOW} {FIRST} --out=h100 --op=vectorsum --json
    compare {FIRST} {SLOW} --out=h100 --threshold=20%
    compare baseline latest --out=h100 --json
    compare first slow --out=cpu --json
    compare first sharded --out=cpu --json
    compare first interrupted --out=cpu --json
    compare run-v1.json run-v1.json
    compare run-v1.json failures-v1.json
    compare run-v1.json board-v1.json
    compare first checked --out=cpu
    compare --out=empty
    nightly nosuch
    nightly --resume={SLOW}
    baseline --out=cpu --json
    baseline show --out=h100 --json
    baseline show --out=empty
    baseline set first --out=cpu
    baseline set interrupted --out=cpu
    baseline accept --out=cpu
    baseline accept --note=why --out=cpu
    baseline accept scale --note=why --run=first --out=cpu
    history --out=cpu --json
    history vectorsum --impl=mine --out=h100 --json
    history --out=empty
    bisect --bad=HEAD
    bisect --out=empty
    report --out=cpu
    report --out=empty
    schedule nosuch
"""


def save(name, document, depth):
    """Whatever lies deeper than `depth` stays on one line."""

    def text(value, level):
        line = json.dumps(value, ensure_ascii=False)
        if level == depth or not isinstance(value, dict | list) or (level and len(line) < 80):
            return line
        keyed = isinstance(value, dict)
        items = ((f"{json.dumps(key)}: ", value[key]) for key in value) if keyed else (("", each) for each in value)
        body = ",\n".join(" " * (level + 1) + label + text(each, level + 1) for label, each in items)
        return f"{line[0]}\n{body}\n{' ' * level}{line[-1]}"

    (frozen.RELEASE / f"{name}.json").write_text(text(document, 0) + "\n", encoding="utf-8")


def store_runs(folder):
    """The baseline ends up with one row from `set` and one from `accept`."""
    shutil.copy(frozen.DATA / "night-suite-v1.toml", folder)
    nightly = ["nightly", "night-suite-v1.toml", "--impl=plain", "--device=cpu"]
    usual = {"DELAY_AT_64": "0.005", "DELAY_AT_128": "0.005"}
    kbench(folder, *nightly, "--tag=first", env=usual, code=0)
    kbench(folder, "baseline", "set", "--note=a start", code=0)
    kbench(folder, "test", "scale", "--device=cpu", "--tag=checked", code=0)
    kbench(folder, "run", "scale", "--device=cpu,cpu", "--tag=sharded", env=usual, code=0)
    process = start(folder, "run", "scale", "--device=cpu", "--tag=interrupted", env={**usual, "STALL_AT_SIZE": "128"})
    wait_for((folder / "stalled").exists)
    process.send_signal(signal.SIGINT)
    process.communicate()
    kbench(folder, *nightly, "--tag=slow", env={**usual, "DELAY_AT_128": "0.05"}, code=3)
    kbench(folder, "baseline", "accept", "--note=planted", code=0)
    shutil.copytree(folder / "results", frozen.RELEASE / "runs", ignore=shutil.ignore_patterns(".*", "logs", "shards"))


def record(scratch):
    def fresh():
        return Path(tempfile.mkdtemp(dir=scratch))

    def project():
        return frozen.project(fresh())

    def runs():
        return frozen.stored_runs(fresh())

    if not (frozen.RELEASE / "runs").exists():
        store_runs(project())
    save("commands", frozen.command_tree(), 2)
    functions = [name for name in api.__all__ if inspect.isfunction(getattr(api, name))]
    functions += [f"Kernel.{name}" for name in vars(api.Kernel) if not name.startswith("_")]
    records = [name for name in api.__all__ if hasattr(getattr(api, name), "__struct_fields__")]
    signatures = {name: frozen.signature(name) for name in functions}
    fields = {name: " ".join(frozen.field_paths(name)) for name in records}
    save("api", {"exports": api.__all__, "signatures": signatures, "fields": fields}, 3)
    save("catalog", frozen.catalog(fresh()), 3)
    commands = map(str.strip, COMMANDS.strip().splitlines())
    save("answers", {command: frozen.answer(runs(), command) for command in commands}, 3)
    names = [FIRST, SLOW, "h100/night-v1.json"]
    names += [f"cpu/{path.stem}.json" for path in sorted((frozen.RELEASE / "runs").glob("*.xml"))]
    save("verdicts", {name: frozen.judged_again(runs(), name) for name in names}, 3)
    documents = {
        "test": frozen.check_contracts(project()),
        "run": run_json(project(), "run", "scale", "--device=cpu", code=0),
        **{each.__name__: each(project()) for each in (frozen.nightly, frozen.profile, frozen.doctor, frozen.bisect)},
    }
    save("contracts", frozen.outcomes(documents["test"]), 1)
    save("keys", {name: " ".join(sorted(frozen.key_paths(each))) for name, each in documents.items()}, 1)


if __name__ == "__main__":
    if api.__version__ != frozen.RELEASE.name:
        sys.exit(f"This is kbench {api.__version__}, and frozen.RELEASE is for {frozen.RELEASE.name}.")
    with tempfile.TemporaryDirectory() as scratch:
        record(scratch)
