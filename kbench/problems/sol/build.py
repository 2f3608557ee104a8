"""Build a C++ or CUDA solution, as a torch extension or with TVM-FFI."""

import hashlib
import importlib
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from kbench.devices.nvidia.tools import find_tool
from kbench.problems.sol.libraries import cuda_roots, cutlass_includes, require_module
from kbench.problems.sol.solution import COMPILED, CompileOptions, Spec
from kbench.problems.sol.unpack import locked
from kbench.records.failure import Rejected
from kbench.system.paths import is_file, is_folder

# SOL-ExecBench's name for the extension, which a solution may spell out.
_NAME = "benchmark_kernel"
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)', re.MULTILINE)
_ARCHITECTURE = re.compile(r"(?:sm|compute)_(\d+)([af]?)")
# Each is linked if its header is included.
_LIBRARIES = ("cublas", "cublasLt", "cudnn")


def build(spec: Spec, texts: Mapping[PurePosixPath, bytes], folder: Path) -> Any:
    """An object with the functions that the sources in the folder export."""
    # SOL-ExecBench compiles only the top level, so a file further down may be there to be included.
    files = [name for name in texts if name.suffix in COMPILED and (len(name.parts) == 1 or not spec.languages)]
    if not files:
        raise Rejected("error", f"it has no source to compile ({', '.join(COMPILED)})")
    headers = {name.decode(errors="replace") for text in texts.values() for name in _INCLUDE.findall(text)}
    headers -= set(map(str, texts))
    with_cuda = any(name.suffix == ".cu" for name in files) or any(
        re.search("cu(da|blas|dnn)", each) for each in headers
    )
    _require_tools(spec, with_cuda=with_cuda)
    options = spec.compile_options or CompileOptions(cuda_cflags=[])
    includes = [folder, *_library_includes(headers)]
    flags = (
        _cuda_flags(spec, options, headers) if with_cuda else CompileOptions(options.cflags, [], _without_cuda(options))
    )
    key = repr([torch.__version__, sys.version, find_tool("nvcc"), spec.uses_tvm_ffi, files, includes, flags])
    out = folder.with_name(f"build-{hashlib.sha256(key.encode()).hexdigest()[:16]}")
    arguments = {
        "extra_cflags": flags.cflags,
        "extra_cuda_cflags": flags.cuda_cflags,
        "extra_ldflags": flags.ld_flags,
        "extra_include_paths": list(map(str, includes)),
        "build_directory": str(out),
    }
    # Not on `out` itself, which torch locks.
    with locked(folder.parent):
        out.mkdir(exist_ok=True)
        paths = [str(folder / name) for name in files]
        if spec.uses_tvm_ffi:
            return _with_tvm_ffi(paths, arguments)
        extension = importlib.import_module("torch.utils.cpp_extension")
        return extension.load(_NAME, paths, with_cuda=with_cuda, **arguments)


def _with_tvm_ffi(paths: Sequence[str], arguments: dict[str, Any]) -> Any:
    cuda = [path for path in paths if path.endswith(".cu")]
    if cuda:
        # Without this it asks nvidia-smi, and builds for the machine's first GPU.
        os.environ["TVM_FFI_CUDA_ARCH_LIST"] = _architecture(".")
    others = [path for path in paths if path not in cuda]
    library = importlib.import_module("tvm_ffi.cpp").build(_NAME, cpp_files=others, cuda_files=cuda, **arguments)
    return importlib.import_module("tvm_ffi").load_module(library)


def _require_tools(spec: Spec, *, with_cuda: bool) -> None:
    if with_cuda and not torch.cuda.is_available():
        raise Rejected("skipped", "needs a GPU")
    if with_cuda and not find_tool("nvcc"):
        raise Rejected("skipped", "needs nvcc: install the CUDA toolkit, and see `kbench doctor`")
    if not (os.environ.get("CXX") or shutil.which("c++")):
        raise Rejected("skipped", "needs a C++ compiler: install g++, or set CXX")
    if not shutil.which("ninja"):
        raise Rejected("skipped", "needs ninja, which is not installed: pip install ninja")
    if spec.uses_tvm_ffi:
        require_module("tvm_ffi")


def _library_includes(headers: set[str]) -> list[Path]:
    if not any(each.startswith(("cutlass/", "cute/")) for each in headers):
        return []
    if not (found := cutlass_includes()):
        raise Rejected("skipped", "needs CUTLASS: pip install nvidia-cutlass, or set CUTLASS_DIR to a checkout of it")
    return found


def _without_cuda(options: CompileOptions) -> list[str]:
    return [flag for flag in options.ld_flags if flag != "-lcuda"]


def _cuda_flags(spec: Spec, options: CompileOptions, headers: set[str]) -> CompileOptions:
    roots = cuda_roots()
    # After the toolkit's own, so that a wheel gives only the headers that the toolkit lacks.
    includes = [word for root in roots if is_folder(root / "include") for word in ("-isystem", str(root / "include"))]
    used = [name for name in _LIBRARIES if any(each.startswith(name) for each in headers)]
    names = [flag[2:] for flag in options.ld_flags if flag[:2] == "-l" and flag[2:] in ("cuda", *_LIBRARIES)]
    for name in used:
        if not any(is_file(root / "include" / f"{name}.h") for root in (*roots, Path("/usr"))):
            raise _missing(name)
    linked = [flag for name in dict.fromkeys([*names, *used]) for flag in _link(name, roots)]
    others = [flag for flag in options.ld_flags if flag.removeprefix("-l") not in names]
    # TVM-FFI names the architecture itself.
    target = [] if _names_architecture(options.cuda_cflags) or spec.uses_tvm_ffi else [_gencode()]
    return CompileOptions([*options.cflags, *includes], [*target, *options.cuda_cflags, *includes], [*others, *linked])


def _link(name: str, roots: Sequence[Path]) -> list[str]:
    """Wheels and the driver have no libNAME.so, but only files with a version."""
    # The copy that torch has loaded comes first, since two versions of a library do not mix in one process.
    folders = [root / folder for root in reversed(roots) for folder in ("lib64", "lib")]
    found = next((path for folder in folders for path in sorted(folder.glob(f"lib{name}.so*"))), None)
    if found and name != "cuda":
        return [f"-L{found.parent}", f"-l:{found.name}", f"-Wl,-rpath,{found.parent}"]
    if name != "cuda":
        return [f"-l{name}"]
    # The driver is loaded by now, and may lie where the linker does not look.
    loaded = re.search(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text(errors="replace"))
    return [loaded[0] if loaded else "-lcuda"]


def _missing(name: str) -> Rejected:
    package = f"nvidia-cudnn-cu{(torch.version.cuda or '13').partition('.')[0]}"
    remedy = f"pip install {package}" if name == "cudnn" else "install the whole CUDA toolkit"
    return Rejected("skipped", f"needs {name}.h, which is not installed: {remedy}")


def _names_architecture(flags: Sequence[str]) -> bool:
    """Skips a solution whose flags ask only for code that this GPU cannot run."""
    written = " ".join(flags)
    major, minor = torch.cuda.get_device_capability()
    named = [(int(number), suffix) for number, suffix in _ARCHITECTURE.findall(written)]
    present = 10 * major + minor
    # Code for sm_90a runs on nothing else, and code for sm_100f only within its family.
    runs = (
        number == present or (number < present and (not suffix or (suffix == "f" and number // 10 == major)))
        for number, suffix in named
    )
    if named and not any(runs):
        raise Rejected("skipped", f"needs sm_{named[0][0]}{named[0][1]}; this GPU is sm_{present}")
    return "-gencode" in written or "-arch" in written


def _gencode() -> str:
    return f"-gencode=arch=compute_{_architecture()},code=sm_{_architecture()}"


def _architecture(point: str = "") -> str:
    """With the instructions that only this architecture has, such as wgmma and tcgen05."""
    major, minor = torch.cuda.get_device_capability()
    return f"{major}{point}{minor}{'a' if major >= 9 else ''}"
