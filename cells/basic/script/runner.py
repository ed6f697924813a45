"""The program inside the sandbox. It has the standard library and nothing else."""

import json
import linecache
import os
import resource
import signal
import sys
import traceback
from types import SimpleNamespace
from typing import Any

_FILE = "<script>"
_ORPHAN_SECONDS = 5


def _turn(namespace: dict[str, Any], code: str, request: dict[str, Any]) -> str:
    if "handle" not in namespace:
        linecache.cache[_FILE] = len(code), None, code.splitlines(keepends=True), _FILE
        exec(compile(code, _FILE, "exec"), namespace)
    emitted: list[object] = []

    def emit(kind: str, fields: dict[str, Any] | None = None) -> None:
        if not isinstance(kind, str):
            raise TypeError("emit takes the name of a type first, as in ctx.emit('Tick', {})")
        emitted.append(json.loads(json.dumps([kind, {} if fields is None else fields], allow_nan=False)))

    message, ctx = request.pop("message"), SimpleNamespace(**request, emit=emit)
    reply = namespace["handle"](message, ctx)
    return json.dumps({"reply": reply, "state": ctx.state, "emitted": emitted}, allow_nan=False)


def main() -> None:
    # The script's own `print` and `input` must not get into the conversation.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    setup = json.loads(requests.readline())
    os.environ.clear()
    os.environ.update(setup["env"])
    resource.setrlimit(resource.RLIMIT_AS, (setup["memory"], setup["memory"]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))  # Each new process would have a memory cap of its own.
    replies.write("{}\n")
    namespace: dict[str, Any] = {"__name__": "script"}
    for line in requests:
        # The colony enforces the timeout. This ends a stuck script whose colony was killed.
        signal.setitimer(signal.ITIMER_REAL, setup["seconds"] + _ORPHAN_SECONDS)
        try:
            reply = _turn(namespace, setup["code"], json.loads(line))
        except MemoryError:
            namespace.clear()
            reply = json.dumps({"error": f"the script ran past its memory_mib of {setup['memory'] >> 20}"})
        except Exception as error:
            frames = [x for x in traceback.extract_tb(error.__traceback__) if x.filename == _FILE]
            report = "".join((*traceback.format_list(frames), *traceback.format_exception_only(error)))
            reply = json.dumps({"error": "\n" + report[-8000:].rstrip().encode(errors="replace").decode()})
        signal.setitimer(signal.ITIMER_REAL, 0)
        replies.write(reply + "\n")


if __name__ == "__main__":
    main()
