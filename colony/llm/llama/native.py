"""Process-wide llama.cpp state: initialization, log capture, and C calls that keep the GIL."""

import ctypes
import functools
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar, cast

import llama_cpp

P = ParamSpec("P")
R = TypeVar("R")

_ERROR = 4  # GGML_LOG_LEVEL_ERROR
_LOG_ENTRIES = 100_000  # A load logs about 60 for each layer.


class LlamaLog:
    """What llama.cpp logged during one operation."""

    def __init__(self) -> None:
        self.entries: deque[tuple[int, str]] = deque(maxlen=_LOG_ENTRIES)

    def cause(self) -> str:
        """Return the first error, which is the specific one."""
        first = next((text for level, text in self.entries if level == _ERROR and text.strip()), None)
        return "llama.cpp gave no reason" if first is None else re.sub(r"^\w+: ", "", " ".join(first.split()))

    def find(self, pattern: str) -> list[Any]:
        return re.findall(pattern, "".join(text for _, text in self.entries))


_listeners: list[LlamaLog] = []


_error_outputs: list[int] = []


def copy_errors_to(descriptor: int) -> None:
    """Write each error out at once, since llama.cpp may abort right after it."""
    _error_outputs.append(descriptor)


def _on_log(level: int, text: bytes, _: object) -> None:
    for descriptor in _error_outputs if level == _ERROR else ():
        with suppress(OSError):
            os.write(descriptor, text)
    for log in _listeners:
        log.entries.append((level, text.decode(errors="replace")))


# C keeps this pointer for the life of the process.
_LOG_CALLBACK = llama_cpp.llama_log_callback(_on_log)


_start_backends = functools.cache(llama_cpp.llama_backend_init)


def initialize() -> None:
    # Set this every time: sizes are read from the log, and other code may have replaced the callback.
    llama_cpp.llama_log_set(_LOG_CALLBACK, ctypes.c_void_p())
    _start_backends()


@contextmanager
def capture_log() -> Iterator[LlamaLog]:
    """Collect llama.cpp's log, which is otherwise dropped."""
    log = LlamaLog()
    _listeners.append(log)
    try:
        yield log
    finally:
        _listeners.remove(log)


def holding_gil(function: Callable[P, R]) -> Callable[P, R]:
    """Rebind a C function that returns at once so that it keeps the GIL.

    Getting the GIL back from a busy event loop takes 5 ms, and filling a batch takes hundreds of calls.
    """
    bound: Any = function
    prototype = ctypes.PYFUNCTYPE(bound.restype, *bound.argtypes)
    return cast("Callable[P, R]", ctypes.cast(bound, prototype))
