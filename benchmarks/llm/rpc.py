"""llama.cpp's RPC server on the loopback address, which stands in for a GPU where there is none.

It serves one process at a time, so the process that starts it must not connect.
"""

import os
import re
import socket
import subprocess
import time
from pathlib import Path

_SECONDS_TO_START = 30
_BUFFER = re.compile(r"\[(?:alloc|free)_buffer\].* remote_ptr: (\w+)(?:, remote_size: ([\d.]+) (\w+))?")
_UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class RpcServer:
    def __init__(self, binary: Path, threads: int, log: Path) -> None:
        self.log, self._port = log, free_port()
        self.address = f"127.0.0.1:{self._port}"
        self._command = [
            str(binary),
            "-H",
            "127.0.0.1",
            "-p",
            str(self._port),
            "-t",
            str(threads),
            "-d",
            "CPU",
        ]
        self.start()

    def start(self) -> None:
        with self.log.open("wb") as log:
            environment = os.environ | {"GGML_RPC_DEBUG": "2"}
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, env=environment)
        deadline = time.monotonic() + _SECONDS_TO_START
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self._port)) == 0:
                    return
            time.sleep(0.05)
        self.close()
        raise RuntimeError(f"{self._command[0]} did not start: {self.log.read_text()[-500:]}")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def allocated(log: Path) -> int:
    """Return the bytes in the buffers of the server's latest client. The server's own caches do not count."""
    latest = log.read_text(errors="replace").rpartition("Accepted client connection")[2]
    buffers = {at: float(size) * _UNITS[unit] if size else 0 for at, size, unit in _BUFFER.findall(latest)}
    return round(sum(buffers.values()))
