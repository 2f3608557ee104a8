import subprocess

import pytest
import torch
from harness import ROOT


@pytest.fixture(scope="session")
def fake_nvml(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    subprocess.run(
        ["cc", "-shared", "-fPIC", ROOT / "tests/data/fake_nvml.c", "-o", folder / "libnvidia-ml.so.1"], check=True
    )
    return {"LD_LIBRARY_PATH": str(folder)}


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
