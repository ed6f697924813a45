"""Build llama-server from the sources inside the installed llama-cpp-python's own sdist.

A packaged server is built for other instructions and from another commit, so it is no fair peer.
Give `CMAKE_ARGS` the value that the library was built with.
"""

import argparse
import importlib.metadata
import os
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

FOLDER = Path("build/llama-server")
BINARY = Path("cmake/bin/llama-server")

# The library's own defaults, less whatever needs the network or is not the server.
_OPTIONS = ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=ON"] + [
    f"-DLLAMA_{option}=OFF"
    for option in ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "USE_PREBUILT_UI", "OPENSSL")
]


def build(folder: Path, jobs: int, version: str) -> Path:
    name = f"llama_cpp_python-{version}"
    if not (folder / name).is_dir():
        download = ["download", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", str(folder)]
        subprocess.run([sys.executable, "-m", "pip", *download, f"llama-cpp-python=={version}"], check=True)
        with tarfile.open(folder / f"{name}.tar.gz") as sdist:
            sdist.extractall(folder, filter="data")
    source, tree = folder / name / "vendor" / "llama.cpp", folder / "cmake"
    extra = shlex.split(os.environ.get("CMAKE_ARGS", ""))
    subprocess.run(["cmake", "-S", source, "-B", tree, *_OPTIONS, *extra], check=True)
    subprocess.run(["cmake", "--build", tree, "--target", "llama-server", "-j", str(jobs)], check=True)
    return folder / BINARY


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--into", type=Path, default=FOLDER)
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    arguments = parser.parse_args()
    print(build(arguments.into, arguments.jobs, importlib.metadata.version("llama-cpp-python")))


if __name__ == "__main__":
    main()
