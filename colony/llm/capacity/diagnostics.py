"""The model checks of `colony doctor`: the llama.cpp build, GPU, memory and cache folders."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import anyio

from colony.llm.capacity.combined_usage import PlacedModel, describe
from colony.llm.capacity.device import detect_device, detect_host
from colony.llm.capacity.kv_report import Build, describe_build
from colony.llm.capacity.memory_limits import detect_available_memory
from colony.llm.child_process import in_child
from colony.llm.errors import ModelError
from colony.llm.llama.lane_store import MIN_FREE_DISK_BYTES, lane_folder, lane_quota
from colony.llm.model_files import INSTALL_LLAMA, cache_folder, has_llama
from colony.llm.sizes import GIB
from colony.words import show_size

Status = Literal["ok", "warn", "fail"]

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_NVIDIA_SMI_TIMEOUT_SECONDS = 10
_UNUSED = "THE GPU IS NOT USED"
_REBUILD = "`make install CUDA=1`"


class DoctorFinding(NamedTuple):
    check: str
    status: Status
    detail: str


async def run_model_checks() -> list[DoctorFinding]:
    if not has_llama():
        said = f"not installed, so models work only through endpoints. For local ones: {INSTALL_LLAMA}"
        return [DoctorFinding("llama.cpp", "warn", said)]
    try:
        build, memory = await in_child(_examine_build)
    except ModelError as error:
        findings = [DoctorFinding("llama.cpp", "fail", str(error))]
    else:
        features = ", ".join(re.findall(r"(\w+) = 1\b", build.features)) or "no extensions"
        findings = [
            DoctorFinding("llama.cpp", "ok", f"llama-cpp-python {build.version}, with {features}"),
            DoctorFinding("gpu", *_gpu(build, await _nvidia_smi_cards())),
            memory,
        ]
    return [*findings, _finding("models", _models), _finding("lanes", _lanes)]


def placements(placed: list[PlacedModel]) -> list[DoctorFinding]:
    """Report each placement. Layers in RAM are slow, so warn unless the spec asked for them."""
    found = []
    for model, line in zip(placed, describe(placed), strict=True):
        slow = model.placement.gpu_layers >= 0 and model.spec.gpu_layers is None
        advice = "; fewer or shorter lanes, or a smaller model, would run faster" * slow
        found.append(DoctorFinding("placement", "warn" if slow else "ok", line + advice))
    return found


def _examine_build() -> tuple[Build, DoctorFinding]:
    return describe_build(), _finding("memory", _memory)


def _finding(check: str, run_check: Callable[[], tuple[Status, str]]) -> DoctorFinding:
    try:
        return DoctorFinding(check, *run_check())
    except (ModelError, OSError) as error:
        return DoctorFinding(check, "fail", str(error))


def _gpu(build: Build, cards: list[str]) -> tuple[Status, str]:
    if build.device.is_gpu:
        return "ok", f"models run on {build.device.name}, and what it cannot hold goes in RAM"
    if cards:
        advice = (
            "It has CUDA, so check CUDA_VISIBLE_DEVICES, and that the driver is no older than the toolkit"
            if build.has_cuda
            else f"Rebuild it with {_REBUILD}"
        )
        return (
            "fail",
            f"{_UNUSED}: llama.cpp cannot use {', '.join(cards)}, so models run on the CPU. {advice}",
        )
    if _has_nvidia_pci_device():
        return "warn", f"{_UNUSED}: an NVIDIA card has no working driver. Install it, then run {_REBUILD}"
    return "ok", "no NVIDIA card found; models run on the CPU"


async def _nvidia_smi_cards() -> list[str]:
    with suppress(OSError), anyio.move_on_after(_NVIDIA_SMI_TIMEOUT_SECONDS):
        done = await anyio.run_process(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], check=False
        )
        if done.returncode == 0:
            return done.stdout.decode(errors="replace").strip().splitlines()
    return []


def _has_nvidia_pci_device() -> bool:
    with suppress(OSError):
        return any(
            (slot / "vendor").read_text().strip() == _NVIDIA
            and (slot / "class").read_text().startswith(_DISPLAY_CLASS)
            for slot in _PCI_DEVICES.iterdir()
        )
    return False


def _memory() -> tuple[Status, str]:
    room = detect_available_memory()
    limits = [(room.device, detect_device()), *([(room.ram, detect_host())] if room.ram else [])]
    for limit, device in limits:
        if not limit.measured and limit.size > device.free_bytes:
            return (
                "warn",
                f"{limit.description}, but {device.name} has only {show_size(device.free_bytes)} free",
            )
    return "ok" if room.device.size >= GIB else "warn", "; ".join(limit.description for limit, _ in limits)


def _models() -> tuple[Status, str]:
    folder = cache_folder() / "models"
    free = _writable_bytes(folder)
    count = sum(entry.is_file() for entry in folder.glob("*.gguf"))
    return "ok", f"{count} in {folder}, with {show_size(free)} free"


def _lanes() -> tuple[Status, str]:
    folder, quota = lane_folder(), lane_quota()
    if not quota:
        return "ok", "COLONY_LANE_QUOTA is 0, so an evicted lane's prompt is computed again"
    if (free := _writable_bytes(folder)) < MIN_FREE_DISK_BYTES:
        return "warn", f"the disk of {folder} has only {show_size(free)} free, so no lane is saved"
    used = sum(file.stat().st_size for file in folder.glob("*.lane"))
    return "ok", f"{show_size(used)} of {show_size(quota)} in {folder}"


def _writable_bytes(folder: Path) -> int:
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ModelError(f"cannot write to {folder}, because {nearest} is not a writable folder")
    return shutil.disk_usage(nearest).free
