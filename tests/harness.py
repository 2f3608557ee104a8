"""Run the command line in a folder of the test's own."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "kbench"]


def environment(extra=None):
    extra = extra or {}
    path = os.pathsep.join(filter(None, [extra.get("PYTHONPATH"), str(ROOT), os.environ.get("PYTHONPATH")]))
    # A nightly run in a test must not write into the summary of the job that runs the tests.
    return {**os.environ, "COLUMNS": "80", "GITHUB_STEP_SUMMARY": "", **extra, "PYTHONPATH": path}


def run_command(folder, args, env):
    """In a process of its own. conftest.py replaces this for the tests that are marked neither `real` nor `gpu`."""
    return subprocess.run([*COMMAND, *args], cwd=folder, env=env, capture_output=True, text=True, timeout=900)


def kbench(folder, *args, env=None, code=None):
    done = run_command(folder, list(map(str, args)), environment(env))
    assert "Traceback" not in done.stderr, done.stderr
    assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def run_json(folder, *args, **options):
    done = kbench(folder, *args, "--json", **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def start(folder, *args, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, args)], cwd=folder, env=environment(env), **pipes)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def sum_impl(path, body="return x.sum()", top=""):
    """A vectorsum impl whose body sees `x` and `out`."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    head = f"import os, sys, time, torch\n{textwrap.dedent(top)}\ndef custom_kernel(data):\n    x, out = data\n"
    return write(path, f"{head}{body}\n")


def own_op(folder, name="double", tolerance="1e-6 * x.abs()", extra="", cases=""):
    """A small op of the user's, with one honest impl."""
    source = f"""
        import torch
        def generate(size, *, rng):
            x = torch.randn(size, generator=rng, device=rng.device)
            return x, torch.empty_like(x)
        def reference(x):
            return 2 * x
        def tolerance(x):
            return {tolerance}
    """
    write(folder / f"suites/{name}/op.py", textwrap.dedent(source) + textwrap.dedent(extra))
    listed = cases or "benchmark = [{ size = 1000 }]"
    write(folder / f"suites/{name}/cases.toml", f'inputs = ["x"]\n{listed}\n[params]\nsize = {{ default = 1000 }}\n')
    sum_impl(folder / f"impls/{name}/torch.py", "return x + x")


def saved_runs(folder):
    runs = (json.loads(path.read_text()) for path in (folder / "results").glob("*.json"))
    return sorted(runs, key=lambda run: run["started"])


def codes(result):
    return {finding["code"] for finding in result["findings"]}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def processes_in(folder):
    """Every process that kbench starts inherits its working folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if link.readlink() == folder.resolve():
                found.append(int(link.parent.name))
        except OSError:
            continue
    return found


def git(folder, *args):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", "-c", "commit.gpgsign=false", *args]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, subject):
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", subject)
    return git(folder, "rev-parse", "HEAD")
