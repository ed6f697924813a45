"""Pack colony, its wheels and llama.cpp's sources into one file that Python runs."""

import argparse
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipapp
from email import message_from_binary_file
from pathlib import Path

from benchmarks.llm.kit.sources import trim

ROOT = Path(__file__).parents[3]
MAX_BYTES = 60 * 10**6

_LOCK = ROOT / "requirements.lock"
_NVML_HEADER = "nvidia-nvml-dev==13.0.87"
# These are large, and serve only alerts, signatures and downloads.
_UNUSED = "apprise", "cryptography", "hf_xet"
_NEWEST_GLIBC = 31
_MAIN = "import sys\nfrom benchmarks.llm.kit.run import main\nsys.exit(main())\n"


def pack(kit: Path, python: str, machine: str, cache: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sources = Path(shutil.copy(_sources(cache), folder / "sources.tar.xz"))
        platforms = [f"manylinux_2_{minor}" for minor in range(_NEWEST_GLIBC, 4, -1)] + ["manylinux2014"]
        _pip(
            *("download", "--dest", folder / "wheels", "--constraint", _LOCK, "--only-binary", ":all:"),
            *("--python-version", python, *(f"--platform={name}_{machine}" for name in platforms)),
            *_requirements(sources),
            _NVML_HEADER,
        )
        for wheel in (folder / "wheels").glob("*.whl"):
            if wheel.name.partition("-")[0] in _UNUSED:
                wheel.unlink()
        _pip("wheel", "--no-deps", "--wheel-dir", folder / "wheels", ROOT)
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "benchmarks" / "llm", folder / "benchmarks" / "llm", ignore=caches)
        shutil.copy(ROOT / "benchmarks" / "__init__.py", folder / "benchmarks")
        (folder / "target").write_text(f"Python {python} on {machine}")
        (folder / "__main__.py").write_text(_MAIN)
        kit.parent.mkdir(parents=True, exist_ok=True)
        zipapp.create_archive(folder, kit, "/usr/bin/env python3")


def _sources(cache: Path) -> Path:
    (version,) = re.findall(r"^llama-cpp-python==(\S+)", _LOCK.read_text(), re.MULTILINE)
    sdist, trimmed = cache / f"llama_cpp_python-{version}.tar.gz", cache / f"sources-{version}.tar.xz"
    if not sdist.exists():
        only_source = "--no-deps", "--no-binary", "llama-cpp-python"
        _pip("download", *only_source, "--dest", cache, f"llama-cpp-python=={version}")
    if not trimmed.exists():
        trim(sdist, trimmed)
    return trimmed


def _requirements(sources: Path) -> list[str]:
    """What colony and llama-cpp-python need at run time, with colony's extras `llama` and `gpu`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    with tarfile.open(sources) as archive:
        metadata = archive.extractfile("PKG-INFO")
        assert metadata is not None
        theirs = message_from_binary_file(metadata).get_all("Requires-Dist", [])
    extras = project["optional-dependencies"]
    needed = *project["dependencies"], *extras["llama"], *extras["gpu"], *theirs
    return [line for line in needed if "extra ==" not in line and not line.startswith("llama-cpp-python")]


def _pip(*arguments: str | Path) -> None:
    if subprocess.run(
        [sys.executable, "-m", "pip", "-q", "--disable-pip-version-check", *arguments]
    ).returncode:
        sys.exit(f"`pip {arguments[0]}` failed, for the reason above")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.llm.kit.pack", description=__doc__)
    parser.add_argument("--kit", type=Path, default=Path("dist/colony-gpu-kit.pyz"), help="the file to write")
    parser.add_argument("--python", default="3.12", help="the version on the machine that will run it")
    parser.add_argument("--machine", default=platform.machine(), help="its `uname -m`; this one's by default")
    given = parser.parse_args()
    if not re.fullmatch(r"3\.\d\d", given.python) or given.python < "3.11":
        parser.error(f"--python is {given.python!r}; give 3.11 or later, as in 3.12")
    pack(given.kit, given.python, given.machine, ROOT / "build" / "downloads")
    size = given.kit.stat().st_size
    print(f"{given.kit}: {size / 10**6:.1f} MB, for Python {given.python} on Linux, {given.machine}")
    if size >= MAX_BYTES:
        sys.exit(f"the kit must stay under {MAX_BYTES // 10**6} MB; see what has grown with `unzip -l`")


if __name__ == "__main__":
    main()
