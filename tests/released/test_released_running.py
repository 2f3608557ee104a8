"""The ops, impls, suites and baseline of 0.1.0 at work. These are the only tests here that start workers."""

import json
import shutil
import signal

import frozen
import pytest
from harness import run_json, start, wait_for

# One process runs them all, so that `checked` is made once.
pytestmark = pytest.mark.xdist_group("released")

KEYS = frozen.recorded("keys")


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    return frozen.check_contracts(frozen.project(tmp_path_factory.mktemp("contracts")))


@pytest.fixture
def folder(tmp_path):
    return frozen.project(tmp_path)


def assert_keys_kept(command, document):
    assert set(KEYS[command].split()) - frozen.key_paths(document) == set()


def copy_runs(folder, environment):
    """Returns the runs by their tags. They are given these fields of this machine's environment."""
    runs = {}
    for path in shutil.copytree(frozen.RELEASE / "runs", folder / "results").glob("*.json"):
        run = json.loads(path.read_text())
        run["environment"] |= environment
        path.write_text(json.dumps(run))
        runs[run["tag"]] = run
    return runs


def test_ops_impls_and_suites_keep_their_hashes_cases_and_statuses(checked):
    frozen.assert_kept(frozen.recorded("contracts"), frozen.outcomes(checked))
    assert_keys_kept("test", checked)


def test_a_nightly_run_is_judged_against_the_stored_baseline(folder, checked):
    last = copy_runs(folder, {"device": checked["environment"]["device"]})["slow"]
    baseline = run_json(folder, "baseline", "show", code=0)
    run = frozen.nightly(folder)
    assert [row["verdict"] in ("same", "faster", "slower", "inconclusive") for row in run["rows"]] == [True, True]
    assert run_json(folder, "baseline", "show", code=0) == baseline
    for key in ("thresholds", "budget_s", "keep"):
        assert run["night"][key] == last["night"][key]
    for key in ("op_hash", "impl_hash", "imports_hash", "method"):
        frozen.assert_kept(last["results"][0][key], run["results"][0][key], key)
    assert_keys_kept("nightly", run)


def test_an_interrupted_run_is_finished(folder, checked):
    # A run is only resumed with the device and the versions that it began with.
    before = copy_runs(folder, checked["environment"])["interrupted"]
    after = run_json(folder, "run", "--resume=interrupted", code=0)
    assert after["complete"] and [each["status"] for each in after["results"]] == ["pass", "pass"]
    frozen.assert_kept(before["results"], after["results"][:1])
    assert_keys_kept("run", after)


def test_ctrl_c_exits_130(folder):
    process = start(folder, "run", "scale", "--device=cpu", env={"STALL_AT_SIZE": "1"})
    try:
        wait_for(lambda: (folder / "stalled").exists() or process.poll() is not None)
    finally:
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130


@pytest.mark.parametrize("command", [frozen.profile, frozen.doctor, frozen.bisect])
def test_the_json_keeps_its_keys(folder, command):
    assert_keys_kept(command.__name__, command(folder))
