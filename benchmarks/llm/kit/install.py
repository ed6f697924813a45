"""The kit's folder on the machine that runs it, and how the kit is unpacked into it."""

import hashlib
import platform
import shutil
import sys
import tarfile
import venv
import zipfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.llm.kit.sources import LLAMA_CPP

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
DEFAULT_FOLDER = Path("build/gpu-kit")


class KitError(Exception):
    """The kit cannot run here. The message says what to change."""


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def sources(self) -> Path:
        return self.root / "sources"

    @property
    def llama_cpp(self) -> Path:
        return self.sources / LLAMA_CPP

    @property
    def cmake(self) -> Path:
        return self.root / "cmake"

    @property
    def binaries(self) -> Path:
        return self.cmake / "bin"

    @property
    def llama_server(self) -> Path:
        return self.binaries / "llama-server"

    @property
    def rpc_server(self) -> Path:
        return self.binaries / "ggml-rpc-server"

    @property
    def templates(self) -> Path:
        return self.llama_cpp / "models" / "templates"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def environment(self) -> Path:
        return self.root / "venv"

    @property
    def python(self) -> Path:
        return self.environment / "bin" / "python"

    @property
    def results(self) -> Path:
        return self.root / "results"


def claim(folder: Folder) -> None:
    """Refuse a folder that holds anything of the user's, since the kit deletes what it replaces."""
    mark = folder.root / ".colony-gpu-kit"
    folder.root.mkdir(parents=True, exist_ok=True)
    if not mark.exists() and any(folder.root.iterdir()):
        raise KitError(f"{folder.root} holds files that are not the kit's; give --folder a new or empty one")
    mark.touch()


def unpack(kit: Path, folder: Folder) -> None:
    """Unpack what has changed. A new colony deletes the results, and a new llama.cpp the build too."""
    with zipfile.ZipFile(kit) as archive:
        target, here = archive.read("target").decode(), f"Python {PYTHON} on {platform.machine()}"
        if target != here:
            raise KitError(
                f"the kit is for {target}, and this is {here}; pack it with --python and --machine"
            )
        if stamp := _changed(folder.sources, archive, ["sources.tar.xz"]):
            _remove(folder.sources, folder.cmake)
            with tarfile.open(fileobj=archive.open("sources.tar.xz")) as sources:
                sources.extractall(folder.sources, filter="data")
            (folder.sources / "stamp").write_text(stamp)
        if stamp := _changed(folder.environment, archive, archive.namelist()):
            _remove(folder.environment, folder.results)
            _install(archive, folder)
            (folder.environment / "stamp").write_text(stamp)


def _changed(unpacked: Path, archive: zipfile.ZipFile, names: list[str]) -> str | None:
    stamp = hashlib.sha256(repr([(name, archive.getinfo(name).CRC) for name in names]).encode()).hexdigest()
    return None if (unpacked / "stamp").exists() and (unpacked / "stamp").read_text() == stamp else stamp


def _remove(*folders: Path) -> None:
    for folder in filter(Path.exists, folders):
        shutil.rmtree(folder)


def _install(archive: zipfile.ZipFile, folder: Folder) -> None:
    """Wheels are only unzipped, because a Python with no network often has no pip either."""
    venv.create(folder.environment, symlinks=True)
    packages = folder.environment / "lib" / f"python{PYTHON}" / "site-packages"
    for name in archive.namelist():
        if name.endswith(".whl"):
            with zipfile.ZipFile(archive.open(name)) as wheel:
                wheel.extractall(packages)
        elif name.startswith("benchmarks/"):
            archive.extract(name, packages)
    shutil.copytree(folder.sources / "llama_cpp", packages / "llama_cpp")
    (packages / "llama_cpp" / "lib").symlink_to(folder.binaries)
    (record := packages / "llama_cpp_python.dist-info").mkdir()
    shutil.copy(folder.sources / "PKG-INFO", record / "METADATA")
