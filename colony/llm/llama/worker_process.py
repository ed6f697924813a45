"""The parent's end of one child process that runs a model file.

The parent sends the file's path and placement, and then `(number, command, wants_text)`, or `(number, None,
False)` to cancel. The child sends `(number, piece or outcome)`, log records, and the heartbeat `ALIVE`
between steps. At the end of its input the child saves its lanes and exits.
"""

import logging
import queue
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from colony.llm.child_process import command, describe_exit, environment, frame, read_frame

ALIVE = "alive"

MAX_SILENT_SECONDS = 600
"""A single step that takes longer counts as a hang."""
MAX_LOAD_SECONDS = 3600
SECONDS_TO_SAVE_LANES = 30

_SECONDS_BETWEEN_CHECKS = 0.5
_LAST_LINES = 4
_LONGEST_LINE = 300
# A line of stderr is not reported as the cause of a crash if the process then ran normally for this long.
_RECENT_STDERR_SECONDS = 2

logger = logging.getLogger("colony.llm")


class WorkerProcess:
    """`send`, `finish` and `kill` may be called from any thread, also before `run`."""

    def __init__(self, on_answer: Callable[[int, object], None]) -> None:
        self._on_answer = on_answer
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._errors: deque[tuple[float, str]] = deque(maxlen=_LAST_LINES)
        self._last_heard = time.monotonic()
        self._has_loaded = False
        self._finish_by = float("inf")
        self._killed_because: str | None = None

    def send(self, value: object) -> None:
        self._outgoing.put(frame(value))

    def finish(self) -> None:
        self._finish_by = time.monotonic() + SECONDS_TO_SAVE_LANES
        self._outgoing.put(None)

    def kill(self, how: str) -> None:
        self._killed_because = self._killed_because or how

    def run(self) -> str:
        """Start the process, block until it has ended, and say how it ended."""
        try:
            # In its own session, the child does not get the terminal's Ctrl-C.
            process = subprocess.Popen(
                command("colony.llm.llama.worker_main"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment(),
                start_new_session=True,
            )
        except OSError as error:
            return f"could not be started: {error}"
        self._last_heard = time.monotonic()
        writer, *readers = (
            threading.Thread(target=pump, args=[process], name="colony model pipe", daemon=True)
            for pump in (self._write, self._read_answers, self._read_errors)
        )
        with process:
            for thread in writer, *readers:
                thread.start()
            while readers[0].is_alive() and not self._killed_because:
                readers[0].join(_SECONDS_BETWEEN_CHECKS)
                self._check_timeouts()
            with suppress(subprocess.TimeoutExpired):
                process.wait(0 if self._killed_because else SECONDS_TO_SAVE_LANES)
            process.kill()
            self._outgoing.put(None)
            for thread in writer, *readers:
                thread.join()
        recent = [line for at, line in self._errors if at > self._last_heard - _RECENT_STDERR_SECONDS]
        how = self._killed_because or describe_exit(process.returncode)
        return f"{how} ({' / '.join(recent)})" if recent else how

    def _check_timeouts(self) -> None:
        timeout = MAX_SILENT_SECONDS if self._has_loaded else MAX_LOAD_SECONDS
        if time.monotonic() > self._last_heard + timeout:
            self.kill(f"hung for {timeout} seconds")
        elif time.monotonic() > self._finish_by:
            self.kill("took too long to save its lanes")

    def _write(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        with suppress(OSError), process.stdin:  # A child that has died is noticed by the end of its output.
            while data := self._outgoing.get():
                process.stdin.write(data)
                process.stdin.flush()

    def _read_answers(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdout
        while message := read_frame(process.stdout):
            self._last_heard = time.monotonic()
            if isinstance(message, logging.LogRecord):
                logging.getLogger(message.name).handle(message)
            elif message != ALIVE:
                self._has_loaded = True
                self._on_answer(*message)

    def _read_errors(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stderr
        for data in process.stderr:
            if line := " ".join(data.decode(errors="replace").split())[:_LONGEST_LINE]:
                logger.debug("llama.cpp: %s", line)
                self._errors.append((time.monotonic(), line))
