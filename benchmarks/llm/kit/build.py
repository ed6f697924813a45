"""The CMake commands that build libllama, llama-server and the RPC server from the same sources.

A packaged llama-server is built for other instructions and from another commit, so it is no fair baseline.
"""

import shutil

from benchmarks.llm.kit.install import Folder, KitError

# pip's options for the library, without whatever needs the network or is not used.
_OPTIONS = ["-DCMAKE_BUILD_TYPE=Release", "-DBUILD_SHARED_LIBS=ON", "-DGGML_RPC=ON"] + [
    f"-DLLAMA_{option}=OFF"
    for option in ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "USE_PREBUILT_UI", "OPENSSL")
]


def configure(folder: Folder, options: list[str]) -> list[str]:
    if not shutil.which("cmake"):
        raise KitError("cmake is not on the PATH; install CMake 3.21 or later, and a C++ compiler")
    generator = ["-G", "Ninja"] if shutil.which("ninja") else []
    return ["cmake", "-S", str(folder.llama_cpp), "-B", str(folder.cmake), *generator, *_OPTIONS, *options]


def compile_all(folder: Folder, jobs: int) -> list[str]:
    """The command resumes from the last finished object file if it was stopped."""
    targets = "llama", "ggml-rpc-server", "llama-server"
    return ["cmake", "--build", str(folder.cmake), "--parallel", str(jobs), "--target", *targets]
