import gc
import os
import subprocess

import harness
import in_process
import pytest
import torch
from fake_device import Script
from harness import ROOT


@pytest.fixture(autouse=True)
def script(request, monkeypatch):
    """A test runs in this process on the fake device, which follows this script, unless marked `real` or `gpu`."""
    if any(map(request.node.get_closest_marker, ("real", "gpu"))):
        yield None
        return
    monkeypatch.setattr(harness, "run_command", in_process.run_command)
    with in_process.on_fake_device(script := Script(), forked=bool(request.node.get_closest_marker("isolated"))):
        yield script


@pytest.fixture(scope="session")
def fake_nvml(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    subprocess.run(
        ["cc", "-shared", "-fPIC", ROOT / "tests/data/fake_nvml.c", "-o", folder / "libnvidia-ml.so.1"], check=True
    )
    return {"LD_LIBRARY_PATH": str(folder)}


def pytest_xdist_auto_num_workers():
    # Tests of time-outs and signals mostly wait, which leaves room for one more.
    return len(os.sched_getaffinity(0)) + 1


def pytest_collection_modifyitems(items):
    # Each core has a pytest process already, and none of what is imported by now is garbage.
    torch.set_num_threads(1)
    gc.freeze()
    # A CUDA build of torch refuses CUDA in any fork of a process that has asked whether there is a GPU.
    for item in (item for item in items if item.get_closest_marker("starts_cuda")):
        item.add_marker(pytest.mark.real if torch.version.cuda else pytest.mark.isolated)
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
