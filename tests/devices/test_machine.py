"""NVML, through a fake of the library alone, and `kbench doctor`."""

import json
import subprocess
import sys

import msgspec
import pytest
from harness import ROOT, environment, kbench, run_json, write

from kbench import UserError, __version__
from kbench.engine.launchers.sanitizer import Sanitizer, first_report
from kbench.records.results import merge_telemetry
from kbench.records.schema import Process, Telemetry
from kbench.timing.summary import device_findings, process_findings

READ = """
import sys, msgspec
from kbench.records.results import merge_telemetry
from kbench.devices.nvidia import nvml
uuid = sys.argv[1]
print(msgspec.json.encode([merge_telemetry([nvml.read_clock(uuid), nvml.read_state(uuid)]), nvml.allows_one_process(uuid)]).decode())
"""  # noqa: E501


def read(uuid, env):
    done = subprocess.run([sys.executable, "-c", READ, uuid], env=environment(env), capture_output=True, check=True)
    telemetry, exclusive = json.loads(done.stdout)
    return msgspec.convert(telemetry, Telemetry), exclusive


def test_the_gpu_is_found_by_uuid(fake_nvml):
    assert read("GPU-idle", fake_nvml) == (Telemetry(1980, 1980, 2619, 41, 123.5, (), 5 << 30, 3), False)
    capped, exclusive = read("GPU-capped", fake_nvml)
    assert (capped.sm_clock_min_mhz, capped.throttle_reasons, exclusive) == (
        1230,
        ("application-clocks", "power-cap"),
        True,
    )


def test_a_denied_query_is_null_and_the_rest_are_read(fake_nvml):
    denied = {**fake_nvml, "FAKE_NVML_DENY": "DeviceGetPowerUsage DeviceGetComputeRunningProcesses_v3"}
    assert read("GPU-idle", denied)[0] == Telemetry(1980, 1980, 2619, 41, None, (), 5 << 30, None)
    assert read("GPU-idle", {**fake_nvml, "FAKE_NVML_DENY": "InitWithFlags"})[0] == Telemetry()
    assert read("GPU-absent", fake_nvml)[0] == Telemetry()


def test_findings_about_the_gpu(fake_nvml):
    idle, capped = (read(uuid, fake_nvml)[0] for uuid in ("GPU-idle", "GPU-capped"))
    # The three processes that it lists are kbench's own, under ids that are not.
    assert device_findings(idle, 3) == device_findings(Telemetry(), 3) == []
    throttled, shared = device_findings(merge_telemetry([idle, capped]), 3)
    assert (throttled.code, shared.code) == ("throttled", "gpu-shared")
    assert "1230 to 1980 MHz (power-cap)" in throttled.message
    assert "2 other processes" in shared.message


def test_processes_that_disagree_are_called_noisy():
    assert process_findings([Process([10.0]), Process([10.2]), Process([9.9, 10.0, 50.0])]) == []
    assert [finding.code for finding in process_findings([Process([10.0]), Process([12.0])])] == ["noisy"]


@pytest.mark.real
def test_doctor_names_what_is_missing_and_the_remedy(tmp_path, fake_nvml):
    items = {
        item["name"]: item
        for item in run_json(tmp_path, "doctor", env={**fake_nvml, "CUDA_VISIBLE_DEVICES": ""}, code=0)["items"]
    }
    assert {"GPU", "driver", "torch", "Triton", "nvcc", "NVML", "ncu"} <= set(items)
    assert items["GPU"]["detail"] == "Fake H100 is there, but torch cannot use it"
    assert (items["driver"]["detail"], items["torch"]["present"]) == ("580.1", True)
    assert all(item["present"] or item["remedy"] for item in items.values())


@pytest.mark.real
def test_a_broken_torch_is_an_unusable_environment(tmp_path):
    write(tmp_path / "site/torch/__init__.py", "raise ImportError('libcudnn.so.9 is missing')")
    env = {"PYTHONPATH": f"{tmp_path / 'site'}:{environment()['PYTHONPATH']}"}
    assert "libcudnn.so.9 is missing" in kbench(tmp_path, "doctor", "--json", env=env, code=2).stdout
    assert "libcudnn.so.9 is missing" in kbench(tmp_path, "run", "conv2d", env=env, code=2).stderr


def test_version(tmp_path):
    assert kbench(tmp_path, "--version", code=0).stdout == f"kbench {__version__}\n"


def test_sanitize_says_what_it_lacks(tmp_path):
    from kbench.devices.nvidia.tools import find_tool

    said = "needs a GPU" if find_tool("compute-sanitizer") else "comes with the CUDA toolkit"
    for flags in (["--sanitize", "vectorsum"], ["vectorsum", "--sanitize", "racecheck"]):
        assert said in kbench(tmp_path, "test", *flags, "--device=cpu", code=2).stderr


def test_the_first_report_is_taken_from_a_real_sanitizer_log():
    report = first_report((ROOT / "tests/data/memcheck.log").read_text())
    assert report.startswith("Invalid __global__ read of size 4 bytes\n    at k+0x2e0 in oob.py:5")
    assert report.endswith("of size 4,096 bytes")
    assert first_report("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n") is None


def test_a_sanitizer_that_cannot_start_is_no_fault_of_the_impl(tmp_path):
    write(tmp_path / "report", "========= Error: Failed to initialize WDDM debugger interface.\n")
    with pytest.raises(UserError, match="cannot run here"):
        Sanitizer("compute-sanitizer", "memcheck", tmp_path).require_clean(None)
