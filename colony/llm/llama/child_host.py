"""The host that runs a model file in a child process, and starts another when that one dies."""

import itertools
import logging
import math
import threading
import time
from collections import deque
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from colony.llm.errors import ModelBroken, ModelError
from colony.llm.llama.engine_interface import resolve_future
from colony.llm.llama.host_interface import HostCommand
from colony.llm.llama.worker_process import WorkerProcess
from colony.llm.request import OnText
from colony.llm.spec import Placement
from colony.retry import backoff

MAX_CRASHES = 5
CRASH_WINDOW_SECONDS = 600
FIRST_BACKOFF_SECONDS = 0.25

logger = logging.getLogger("colony.llm")


class ChildHost:
    """Commands are never retried, since a command may be what crashed the child."""

    def __init__(self, path: Path, placement: Placement) -> None:
        self._start_message = path, placement
        self._numbers = itertools.count()
        self._closing = threading.Event()
        self._closed: Future[None] = Future()
        self._lock = threading.Lock()  # Guards the fields below. No future is resolved while it is held.
        self._child: WorkerProcess | None = None
        self._pending: dict[int, tuple[HostCommand, Future[Any], OnText | None]] = {}
        self._crash_times: deque[float] = deque(maxlen=MAX_CRASHES)
        self._users: dict[int, str | None] = {}
        """For each user, the reason why it must reopen the model, or None."""

    def send(self, command: HostCommand, future: Future[Any], on_text: OnText | None = None) -> None:
        with self._lock:
            if command.what == "leave":
                self._users.pop(command.user, None)
                refusal, child = None, self._child
            else:
                refusal = self._users.setdefault(command.user, None)
                child = None if refusal else self._child or self._start_child(command.spec.name)
            if child:
                self._pending[number := next(self._numbers)] = command, future, on_text
                child.send((number, command, on_text is not None))
        if child:
            future.add_done_callback(lambda _: self._cancel(number))
        else:
            resolve_future(future, ModelBroken(refusal) if refusal else None)

    def close(self) -> Future[None]:
        with self._lock:
            self._closing.set()
            child = self._child
        if child:
            child.finish()
        else:
            resolve_future(self._closed, None)
        return self._closed

    def _cancel(self, number: int) -> None:
        with self._lock:
            if self._pending.pop(number, None) and self._child:
                self._child.send((number, None, False))

    def _start_child(self, name: str) -> WorkerProcess:
        crashes = self._recent_crashes()
        delay = (
            crashes
            and self._crash_times[-1] + backoff(crashes, FIRST_BACKOFF_SECONDS, math.inf) - time.monotonic()
        )
        self._child = child = WorkerProcess(self._on_answer)
        child.send(self._start_message)
        threading.Thread(
            target=self._run, args=[child, name, delay], name="colony model", daemon=True
        ).start()
        return child

    def _on_answer(self, number: int, item: object) -> None:
        with self._lock:
            if isinstance(item, ModelBroken) and self._child:
                return self._child.kill(f"had an internal error ({item})")
            if not (entry := self._pending.get(number)):
                return None
            if not isinstance(item, str):
                del self._pending[number]
        _, future, on_text = entry
        return on_text(item) if isinstance(item, str) and on_text else resolve_future(future, item)

    def _run(self, child: WorkerProcess, name: str, delay: float) -> None:
        cause = f"the process of {name} {'was not started' if self._closing.wait(delay) else child.run()}"
        with self._lock:
            self._child, pending, self._pending = None, self._pending, {}
            self._crash_times.append(time.monotonic())
            if self._recent_crashes() == MAX_CRASHES:
                reason = f"{cause}, and has died {MAX_CRASHES} times in {CRASH_WINDOW_SECONDS} seconds"
                self._users = dict.fromkeys(self._users, reason)
            closing = self._closing.is_set()
        if not closing:
            logger.warning("%s", cause)
        for command, future, _ in pending.values():
            if command.what == "leave":
                resolve_future(future, None)
            elif closing:
                resolve_future(future, ModelError(f"{name} was closed before it answered"))
            else:
                then = (
                    " while it loaded the model"
                    if command.what == "open"
                    else "; the next call starts another"
                )
                resolve_future(future, ModelError(cause + then))
        if closing:
            resolve_future(self._closed, None)

    def _recent_crashes(self) -> int:
        return sum(time.monotonic() - then < CRASH_WINDOW_SECONDS for then in self._crash_times)
