"""The main module of an isolated model's child process.

It exits when its input ends, so it does not outlive its parent.
"""

import logging.handlers
import os
import queue
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from colony.llm.child_process import detach_stdout, frame, read_frame
from colony.llm.errors import InvalidValue, ModelBroken, ModelError
from colony.llm.llama.build import import_llama
from colony.llm.llama.host_interface import HostCommand
from colony.llm.llama.local_host import LocalHost
from colony.llm.llama.thread import llama_thread
from colony.llm.llama.worker_process import ALIVE, SECONDS_TO_SAVE_LANES
from colony.llm.model_files import file_parts
from colony.retry import Supervision, is_transient

_HEARTBEAT_SECONDS = 1

# A separate thread writes these, so that a slow parent does not block a step. None stops that thread.
_outgoing: queue.SimpleQueue[Any] = queue.SimpleQueue()
_futures: dict[int, Future[Any]] = {}
# Each memory-mapped file: its path, a descriptor that stays with it through a rename, and its first version.
_mapped: list[tuple[Path, int, tuple[int, int]]] = []


def _watch_mapped(path: Path) -> None:
    with suppress(OSError):  # Loading reports the same error.
        for part in file_parts(path):
            descriptor = os.open(part, os.O_RDONLY)
            _mapped.append((part, descriptor, _version(descriptor)))


def _version(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


def _send(number: int, item: object) -> None:
    """Send nothing that changed weights may have computed. `ModelBroken` makes the parent start anew."""
    for path, descriptor, version in _mapped:
        if _version(descriptor) != version:
            item = ModelBroken(
                f"{path} was written to while in use; to replace it, rename a new file over it"
            )
    _outgoing.put((number, item))


def _write(out: IO[bytes]) -> None:
    with suppress(BrokenPipeError):
        while message := _outgoing.get():
            out.write(frame(message))
            out.flush()


def _send_heartbeats() -> None:
    with llama_thread() as thread:
        while True:
            time.sleep(_HEARTBEAT_SECONDS)
            # Send it from llama.cpp's thread, so that a hung step stops the heartbeats.
            thread.submit(_outgoing.put, ALIVE).result()


def _start_command(host: LocalHost, number: int, command: HostCommand, wants_text: bool) -> None:
    def answer(future: Future[Any]) -> None:
        del _futures[number]
        if not future.cancelled():
            error = future.exception()
            _send(number, _sendable(error) if error else future.result())

    future = _futures[number] = Future()
    future.add_done_callback(answer)
    host.send(command, future, (lambda piece: _send(number, piece)) if wants_text else None)


def _sendable(error: BaseException) -> ModelError:
    if isinstance(error, ModelError):
        return error
    return (ModelError if is_transient(error, Supervision()) else InvalidValue)(repr(error))


def _serve(host: LocalHost) -> None:
    with suppress(ModelError):  # The first command reports the same error.
        import_llama()
        from colony.llm.llama.native import copy_errors_to

        copy_errors_to(sys.stderr.fileno())
    logging.getLogger().addHandler(logging.handlers.QueueHandler(_outgoing))
    threading.Thread(target=_send_heartbeats, daemon=True).start()
    while message := read_frame(sys.stdin.buffer):
        number, command, wants_text = message
        if command:
            _start_command(host, number, command, wants_text)
        elif future := _futures.get(number):
            future.cancel()
    # Use a timeout: if the parent is dead, nothing else would end a hung process.
    host.close().result(SECONDS_TO_SAVE_LANES)


def main() -> None:
    # systemd signals all processes of a service. Wait for the parent to end this one, so lanes are saved.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    writer = threading.Thread(target=_write, args=[detach_stdout()], daemon=True)
    writer.start()
    # Python's own exit would wait for llama.cpp's thread.
    try:
        if start := read_frame(sys.stdin.buffer):
            path, placement = start
            if placement.mapped:
                _watch_mapped(path)
            _serve(LocalHost(path, placement))
        _outgoing.put(None)
        writer.join(SECONDS_TO_SAVE_LANES)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
