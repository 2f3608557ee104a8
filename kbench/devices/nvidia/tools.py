"""NVIDIA's command-line tools, which are often installed but not on the PATH."""

import os
import re
import shutil
import subprocess
from pathlib import Path

SANITIZER_SOURCE = (
    "It comes with the CUDA toolkit (https://developer.nvidia.com/cuda-downloads), or alone as the package "
    "cuda-sanitizer-api on conda-forge. Put it on the PATH, or set CUDA_HOME."
)
NCU_SOURCE = (
    "Install Nsight Compute (https://developer.nvidia.com/nsight-compute), which the CUDA toolkit includes. "
    "Put it on the PATH, or set CUDA_HOME."
)


def toolkit_folders() -> list[Path]:
    named = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    nvcc = shutil.which("nvcc")
    beside_nvcc = [Path(nvcc).resolve().parent.parent] if nvcc else []
    return [*(Path(folder) for folder in named if folder), *beside_nvcc, Path("/usr/local/cuda")]


def find_tool(name: str) -> str | None:
    folders = [folder / "bin" for folder in toolkit_folders()]
    folders += sorted(Path("/opt/nvidia/nsight-compute").glob("*"), reverse=True)
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))


def tool_version(path: str) -> str | None:
    try:
        printed = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    match = re.search(r"(?:release|Version) (\d+(?:\.\d+)+)", printed)
    return match[1] if match else None
