"""The host that runs a model file on llama.cpp's thread in this process."""

from __future__ import annotations

from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from colony.llm.errors import ModelError
from colony.llm.llama.build import import_llama
from colony.llm.llama.engine_interface import EngineCall, resolve_future
from colony.llm.llama.host_interface import HostCommand
from colony.llm.llama.thread import StopFlag, llama_thread
from colony.llm.request import OnText
from colony.llm.spec import Placement

if TYPE_CHECKING:
    from colony.llm.llama.loaded_model import LoadedModel


class LocalHost:
    def __init__(self, path: Path, placement: Placement) -> None:
        self._path = path
        self._placement = placement
        self._stop = StopFlag()
        self._resources = ExitStack()
        self._thread = self._resources.enter_context(llama_thread())
        # These two belong to the thread.
        self._file: LoadedModel | None = None
        self._stepping = False

    def send(self, command: HostCommand, future: Future[Any], on_text: OnText | None = None) -> None:
        self._thread.submit(self._run_command, command, future, on_text)

    def close(self) -> Future[None]:
        self._stop.set()
        # The thread runs this after the load or step that it is in, which `stop` cuts short.
        return self._thread.submit(self._resources.close)

    def _run_command(self, command: HostCommand, future: Future[Any], on_text: OnText | None) -> None:
        try:
            if command.what == "leave":
                if self._file:
                    self._file.leave(command.user)
                resolve_future(future, None)
            elif self._stop.is_set() or future.cancelled():
                raise ModelError(f"{command.spec.name} was closed before it answered")
            elif command.what == "open":
                resolve_future(future, self._load(command.spec.name).open(command.user, command.spec))
            else:
                call = EngineCall(command.user, command.spec, command.what, future, on_text, command.began)
                self._load(command.spec.name).submit(call)
        except Exception as error:
            resolve_future(future, error)
        self._keep_stepping()

    def _load(self, name: str) -> LoadedModel:
        if self._file is None:
            import_llama()  # On this thread, because it would block the event loop for half a second.
            from colony.llm.llama.loaded_model import LoadedModel

            try:
                self._file = LoadedModel(name, self._path, self._placement, self._stop)
            except OSError as error:
                raise ModelError(f"cannot load {self._path}: {error}") from error
            self._resources.callback(self._file.close)
        return self._file

    def _keep_stepping(self) -> None:
        # Each step goes to the back of the thread's queue, so new requests and other models get their turn.
        if self._file and self._file.busy and not self._stepping and not self._stop.is_set():
            self._stepping = True
            self._thread.submit(self._step, self._file)

    def _step(self, file: LoadedModel) -> None:
        self._stepping = False
        if not self._stop.is_set():
            file.step()
            self._keep_stepping()
