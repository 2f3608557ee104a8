"""`--jobs`, `--jsonl` and `--quick`. Overlapping jobs run in threads, so their workers come from a real fork server."""

import json
import signal
import threading

import pytest
from harness import codes, kbench, own_op, processes_in, run_json, saved_runs, start, sum_impl, wait_for, write

from kbench.engine.readers_writer import ReadersWriterLock
from kbench.records.schema import Environment, Job, Method, Result, Run
from kbench.workflows.shard.shares import shard_of, undone

CPU = ("--device", "cpu", "--stress", "off")

# Each impl notes its calls, and so does a thread that it leaves running. Its import waits for the others' imports.
NOTING = """
import glob, threading
notes = open("{name}.notes", "a", 1)
open("{name}.importing", "w").close()
while len(glob.glob("*.importing")) < 3:
    time.sleep(0.01)
def note(kind):
    notes.write(f"{{kind}} {{time.monotonic()}}\\n")
def busy():
    while True:
        note("thread")
        time.sleep(0.002)
threading.Thread(target=busy, daemon=True).start()
def is_timed(frame):
    return bool(frame) and (frame.f_code.co_filename.endswith("sampler.py") or is_timed(frame.f_back))
"""
TUNING = """
if not os.path.exists("tuned"):
    open("tuned", "w").close()
    try:
        torch.cuda.Event(enable_timing=True)
    except RuntimeError:  # A CPU build has none to give.
        pass
    for _ in range(30):
        note("tuning")
        time.sleep(0.01)
"""


def statuses(results):
    return {each["impl"]: each["status"] for each in results}


@pytest.mark.real
def test_imports_overlap_and_nothing_else_runs_while_an_impl_is_timed_or_tunes(tmp_path):
    own_op(tmp_path)
    for name in "abc":
        body = f'note("timed" if is_timed(sys._getframe()) else "call")\n{TUNING * (name == "c")}\nreturn x + x'
        sum_impl(tmp_path / f"many/{name}.py", body, NOTING.format(name=name))
    run = run_json(tmp_path, "run", "double", "--impl", "many", "--jobs", 3, "--timeout", 30, *CPU, code=0)
    assert [each["impl"] for each in run["results"]] == list("abc")
    assert [len(each["processes"]) for each in run["results"]] == [3, 3, 3]
    notes = {
        name: [(line.split()[0], float(line.split()[1])) for line in (tmp_path / f"{name}.notes").open()]
        for name in "abc"
    }
    for name, kind in (("a", "timed"), ("b", "timed"), ("c", "timed"), ("c", "tuning")):
        times = [at for what, at in notes[name] if what == kind]
        others = [note for other in notes if other != name for note in notes[other]]
        assert [note for note in others if min(times) < note[1] < max(times)] == []


@pytest.mark.real
def test_each_bad_candidate_costs_one_row_and_results_stream(tmp_path):
    own_op(tmp_path)
    bodies = {
        "a_good": "return x + x",
        "crash": "os.kill(os.getpid(), 11)",
        "flood": "print('spam' * 20_000)\nreturn x + x",
        "hang": "time.sleep(1000)",
        "hog": "return torch.ones(1 << 50)",
        "wrong": "return 3 * x",
        "z_good": "return x * 2",
    }
    for name, body in bodies.items():
        sum_impl(tmp_path / f"many/{name}.py", body)
    write(tmp_path / "many/typo.py", "def custom_kernel(data:\n")
    args = ("run", "double", "--impl", "many", "--jobs", 2, "--quick", "--jsonl", "--timeout", 2, *CPU)
    lines = [json.loads(line) for line in kbench(tmp_path, *args, code=1).stdout.splitlines()]
    failures = {"crash": "crash", "hang": "timeout", "hog": "oom", "wrong": "wrong", "typo": "error"}
    assert statuses(lines) == dict.fromkeys(bodies, "pass") | failures
    (run,) = saved_runs(tmp_path)
    assert run["results"] == sorted(lines, key=lambda each: each["impl"])
    assert not processes_in(tmp_path)


@pytest.mark.real
def test_an_impl_that_finds_no_memory_beside_another_is_run_again_alone(tmp_path):
    own_op(tmp_path)
    holding = "import fcntl\nheld = open('memory', 'w')\nfcntl.flock(held, fcntl.LOCK_SH)\nopen('held', 'w')"
    sum_impl(
        tmp_path / "many/hog.py", "while not os.path.exists('failed'):\n    time.sleep(0.01)\nreturn x + x", holding
    )
    needy = """
        while not os.path.exists("held"):
            time.sleep(0.01)
        try:
            fcntl.flock(open("memory"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            open("failed", "w")
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x + x
    """
    sum_impl(tmp_path / "many/needy.py", needy, "import fcntl")
    run = run_json(tmp_path, "test", "double", "--impl", "many", "--jobs", 2, "--timeout", 30, *CPU, code=0)
    assert statuses(run["results"]) == {"hog": "pass", "needy": "pass"}


@pytest.mark.real
def test_an_interrupted_run_leaves_no_process_and_resumes_with_the_rest(tmp_path):
    own_op(tmp_path)
    sum_impl(tmp_path / "many/a.py", "return 3 * x")
    for name in "bc":
        sum_impl(tmp_path / f"many/{name}.py", "while not os.path.exists('go'):\n    time.sleep(0.01)\nreturn x + x")
    with start(tmp_path, "run", "double", "--impl", "many", "--jobs", 2, "--quick", "--jsonl", *CPU) as process:
        assert json.loads(process.stdout.readline())["impl"] == "a"
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=30)
    assert (process.returncode, out) == (130, "")
    assert "Finish it with: kbench run --resume" in err
    wait_for(lambda: not processes_in(tmp_path))
    (tmp_path / "go").touch()
    done = kbench(tmp_path, "run", "--resume", "latest", "--jsonl", "--jobs", 3, code=1)
    assert statuses(map(json.loads, done.stdout.splitlines())) == {"b": "pass", "c": "pass"}
    (run,) = saved_runs(tmp_path)
    assert run["complete"] and [len(each["processes"]) for each in run["results"]] == [0, 1, 1]


def test_new_readers_do_not_keep_a_writer_waiting_for_good():
    lock, order = ReadersWriterLock(), []

    class Waited(Exception):
        pass

    def give_up():
        raise Waited

    for holder in ("slow", "ready"):
        lock.start_reading(holder, give_up)
    waiting = threading.Event()
    writer = threading.Thread(target=lambda: (lock.write("ready", waiting.set), order.append("wrote")))
    writer.start()
    waiting.wait()
    with pytest.raises(Waited):
        lock.start_reading("new", give_up)
    assert order == []
    lock.release("slow")
    writer.join()
    with pytest.raises(Waited):
        lock.read("other", give_up)
    lock.read("ready", give_up)
    lock.start_reading("new", give_up)


def test_a_quick_run_keeps_its_checks_and_gets_no_verdict(tmp_path):
    own_op(tmp_path)
    sum_impl(tmp_path / "impls/double/clipped.py", "return 2 * x.clamp(-6, 6)")
    kbench(tmp_path, "run", "double", "--tag", "full", code=0)
    run = run_json(tmp_path, "run", "double", "--quick", "--tag", "screened", code=0)
    results = {each["impl"]: each for each in run["results"]}
    assert run["kind"] == "quick" and "fails-stress" in codes(results["clipped"])
    assert [len(each["samples_us"]) for each in results["torch"]["processes"]] == [10]
    assert "without --quick" in kbench(tmp_path, "compare", "full", "screened", code=2).stderr
    assert "run --quick" in kbench(tmp_path, "baseline", "set", "screened", code=2).stderr
    assert "--quick" in kbench(tmp_path, "show", "screened").stdout


@pytest.mark.parametrize(
    "flags",
    [
        "run --quick --processes 4",
        "run --jsonl --json",
        "run --watch --jobs 2",
        "run --watch --quick",
        "test --sanitize memcheck --jobs 2",
    ],
)
def test_flags_that_do_not_go_together_are_refused(tmp_path, flags):
    command, *rest = flags.split()
    assert "cannot go with" in kbench(tmp_path, command, "vectorsum", *rest, code=2).stderr


def test_many_impls_of_one_case_are_divided_among_shards():
    def run_of(count):
        jobs = [Job("op", f"impl{number}", "", False, "", "", Method(), cases=[{}]) for number in range(count)]
        return Run(schema=1, id="", complete=False, environment=Environment(), jobs=jobs, results=[])

    assert len(undone(run_of(5), [])) == 1
    many = run_of(40)
    many.results = [Result(op="op", impl="impl0", case={}, status="pass", method=Method())]
    halves = [{job.impl for job in shard_of(many, set(undone(many, [])[turn::2])).jobs} for turn in (0, 1)]
    assert list(map(len, halves)) == [20, 19] and not halves[0] & halves[1] and "impl0" not in halves[0] | halves[1]


@pytest.mark.gpu
def test_another_process_that_fills_the_gpu_or_faults_costs_only_its_own_row(tmp_path):
    own_op(tmp_path, cases="benchmark = [{ size = 30000000 }]")
    filling = "kept = torch.empty(torch.cuda.mem_get_info()[0] - (64 << 20), dtype=torch.uint8, device='cuda')"
    sum_impl(tmp_path / "many/a_hog.py", top=f"{filling}\nopen('full', 'w')\ntime.sleep(2)")
    sum_impl(tmp_path / "many/fault.py", "return x[torch.full_like(x, 1e9).long()]")
    waiting = "for _ in range(100):\n    time.sleep(0 if os.path.exists('full') else 0.05)"
    for name in ("good1", "good2"):
        sum_impl(tmp_path / f"many/{name}.py", "return x + x", waiting)
    run = run_json(tmp_path, "run", "double", "--impl", "many", "--jobs", 4, "--quick", code=1)
    assert statuses(run["results"]) == {"a_hog": "oom", "fault": "crash", "good1": "pass", "good2": "pass"}
    assert not {"low-memory", "not-stressed", "gpu-shared"} & set().union(*map(codes, run["results"]))
