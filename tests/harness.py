"""Run the real CLI in a folder of the test's own."""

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
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "COLUMNS": "80", **(extra or {})}


def kbench(folder, *args, env=None, code=None):
    command = [*COMMAND, *map(str, args)]
    done = subprocess.run(command, cwd=folder, env=environment(env), capture_output=True, text=True, timeout=900)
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
