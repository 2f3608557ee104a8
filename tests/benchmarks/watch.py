"""The seconds from a save to its answer under `kbench run --watch`, for one vectorsum case.

python tests/benchmarks/watch.py [triton|torch]
"""

import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).resolve().parents[1])]
from harness import COMMAND, ROOT, environment

SAVES = 5
# No one edits faster than this, and meanwhile the watch prepares its workers.
EDITING_S = 1.7
TARGET_S = 0.5
IMPLS = {"triton": "two_pass.py", "torch": "torch.py"}


def answer(process):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if re.search(r"Saved \S+ after|Waiting for the next save", line):
            break
    text = "".join(lines)
    assert "mine: pass" in text, text
    return text


def main(folder, kind):
    mine = folder / "impls/vectorsum/mine.py"
    mine.parent.mkdir(parents=True)
    shutil.copy(ROOT / "impls/vectorsum" / IMPLS[kind], mine)
    shutil.copy(ROOT / "impls/vectorsum/_partial.py", mine.parent)
    command = [*COMMAND, "run", mine, "--case=0", "--watch"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    began, seconds = time.perf_counter(), []
    with subprocess.Popen(command, cwd=folder, env=environment(), **pipes) as process:
        try:
            print(f"{answer(process)}first answer: {time.perf_counter() - began:.2f} s", flush=True)
            for number in range(SAVES):
                time.sleep(EDITING_S)
                saved = time.perf_counter()
                # At the end of the file, where it moves no kernel's line and so causes no compilation.
                mine.write_text(f"{mine.read_text()}# save {number}\n")
                text = answer(process)
                seconds.append(time.perf_counter() - saved)
                print(text, end="", flush=True)
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    figure = f"{', '.join(f'{each:.2f}' for each in seconds)} s, median {statistics.median(seconds):.2f} s"
    print(f"{'ok  ' if max(seconds) <= TARGET_S else 'MISS'} save to answer, {kind}: {figure} (target: {TARGET_S:g} s)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), sys.argv[1] if sys.argv[1:] else "triton")
