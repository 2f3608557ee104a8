"""Workers that run out of memory side by side take turns alone, in every workflow that times."""

import pytest
from harness import run_json, sum_impl

# Each worker that has made a call holds memory until its process ends.
ROOM_FOR = """
    import fcntl
    held = []

    def take_memory(workers):
        for slot in range(workers) if not held else ():
            file = open(f"slot{slot}", "a")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                continue
            return held.append(file)
        if not held:
            raise MemoryError
"""
FLAGS = ["--case=size=8", "--device=cpu"]

pytestmark = pytest.mark.isolated


def impl(path, workers, sleep_s=0.0):
    sum_impl(path, f"take_memory({workers}); time.sleep({sleep_s}); return x.sum()", ROOM_FOR)


@pytest.mark.parametrize(("workers", "status", "processes"), [(1, "pass", 3), (0, "oom", 0)])
def test_a_run(tmp_path, workers, status, processes):
    impl(tmp_path / "k.py", workers)
    (result,) = run_json(tmp_path, "run", "vectorsum", "--impl=k.py", *FLAGS)["results"]
    assert (result["status"], len(result["processes"])) == (status, processes)


def test_a_live_comparison(tmp_path):
    impl(tmp_path / "a.py", 1)
    impl(tmp_path / "b.py", 1, 0.005)
    run_json(tmp_path, "compare", "a.py", "b.py", "--op=vectorsum", *FLAGS, "--budget=100", code=3)


def test_a_nightly_run_that_measures_a_row_again(tmp_path):
    for sleep_s, code in ((0, 0), (0.005, 3)):
        impl(tmp_path / "k.py", 3, sleep_s)
        run = run_json(tmp_path, "nightly", "vectorsum", "--impl=k.py", *FLAGS, code=code)
    assert run["results"][0]["remeasured"] == 6
