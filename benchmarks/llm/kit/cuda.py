"""Finds this machine's GPU, and the CMake options that build llama.cpp for it.

llama.cpp needs more than nvcc: cuBLAS, NVML's header and the driver's library. A toolkit made of wheels
may lack them, so they are then taken from PyTorch's cuBLAS wheel, from the kit and from the driver.
"""

import ctypes
import importlib.metadata
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from benchmarks.llm.kit.install import Folder, KitError


class Card(NamedTuple):
    name: str
    architecture: str
    mebibytes: int
    driver: str
    uuid: str


def find_card() -> Card:
    """Return the first card that CUDA_VISIBLE_DEVICES allows."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0] or "0"
    query = f"--id={first}", "--query-gpu=name,compute_cap,memory.total,driver_version,uuid"
    try:
        line = subprocess.check_output(["nvidia-smi", *query, "--format=csv,noheader,nounits"], text=True)
        name, capability, memory, driver, uuid = line.strip().split(", ")
        return Card(name, capability.replace(".", ""), int(memory), driver, uuid)
    except (OSError, subprocess.CalledProcessError, ValueError) as error:
        raise KitError(f"nvidia-smi shows no card ({error}); to rehearse without one, pass --cpu") from error


def cmake_options(card: Card, folder: Folder) -> list[str]:
    nvcc = os.environ.get("CUDACXX") or shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not nvcc:
        raise KitError("nvcc is not on the PATH; install the CUDA toolkit, or set CUDACXX to its nvcc")
    settings: dict[str, str | Path] = {
        "GGML_CUDA": "ON",
        "GGML_CUDA_NCCL": "OFF",
        "CMAKE_CUDA_COMPILER": nvcc,
        "CMAKE_CUDA_ARCHITECTURES": f"{card.architecture}-real",
        "CUDA_cuda_driver_LIBRARY": _driver_library(),
    }
    headers: list[Path] = []
    if not _has_header(nvcc, "nvml.h"):
        headers += folder.environment.glob("lib/*/site-packages/nvidia/*/include/nvml.h")
    if not _has_header(nvcc, "cublas_v2.h"):
        files = _cublas_wheel()
        headers += [file for file in files if file.suffix == ".h"]
        libraries = {file.name.partition(".so")[0]: file for file in files if ".so" in file.suffixes}
        settings |= {f"CUDA_{name}_LIBRARY": libraries[f"lib{name}"] for name in ("cublas", "cublasLt")}
    if headers:
        # Copies, since a wheel shares its folder with headers that may be of another CUDA version.
        (include := folder.cmake / "cuda-include").mkdir(parents=True, exist_ok=True)
        for header in headers:
            if not (include / header.name).exists():
                shutil.copy(header, include)
        settings["CMAKE_CUDA_FLAGS"] = f'-I"{include}"'
    return [f"-D{name}={value}" for name, value in settings.items()]


def _has_header(nvcc: str, header: str) -> bool:
    command = [nvcc, "-E", "-x", "c++", "-include", header, os.devnull]
    return subprocess.run(command, capture_output=True).returncode == 0


def _cublas_wheel() -> list[Path]:
    for wheel in importlib.metadata.distributions():
        if wheel.name.replace("_", "-").startswith("nvidia-cublas"):
            return [Path(file.locate()) for file in wheel.files or ()]
    raise KitError("the CUDA toolkit has no cuBLAS, and this Python no nvidia-cublas; install either")


def _driver_library() -> Path:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise KitError(
            f"NVIDIA's driver cannot be loaded ({error}); add its folder to LD_LIBRARY_PATH"
        ) from error
    mapped = (line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return next(Path(file) for file in mapped if Path(file).name.startswith("libcuda.so"))
