"""Systems and versions other than those that the tests run on. `.ci/versions` runs real ones."""

import pytest
import tomli
import torch
from harness import ROOT, kbench
from packaging.requirements import Requirement

from kbench.devices.nvidia.gpu import describe_gpu
from kbench.errors import UserError
from kbench.system.support import require_supported_torch


def test_no_dependency_can_replace_torch_or_triton():
    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    assert (str(needed["torch"]), [name for name in needed if "triton" in name]) == ("", [])


def test_a_vendors_pre_release_of_torch_is_accepted_and_an_old_one_is_named():
    for version in ("2.9.0a0+145a3a7bda.nv25.10", "2.10.0+cu128", "3.0.0.dev20270101"):
        require_supported_torch(version)
    with pytest.raises(UserError, match=r"needs torch 2\.9 or newer, and this is 2\.8\.0"):
        require_supported_torch("2.8.0")


def test_windows_is_pointed_to_wsl(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    assert "WSL" in kbench(tmp_path, "list", code=2).stderr


def test_an_amd_gpu_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UserError, match=r"built for ROCm 6\.4"):
        describe_gpu("auto")
