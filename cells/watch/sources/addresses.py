"""Validating the URLs and host:port addresses of checks, and describing connection errors."""

import os
import socket
import ssl
from urllib.parse import urlsplit

from msgspec import Struct

from cells.watch.sources.probe import Name

TIMEOUT = 10.0


class Url(Struct, frozen=True, forbid_unknown_fields=True):
    url: Name

    def __post_init__(self) -> None:
        parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("a url begins with http:// or https:// and names a host")

    @property
    def shown(self) -> str:
        """The URL without its password and query, which may hold secrets."""
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def host_and_port(address: str, default_port: int | None = None) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, default_port if parts.port is None else parts.port
        if host and port and parts.netloc == address and not {"@", " "} & set(address):
            return host, port
    except ValueError:
        pass
    shown = address.rpartition("@")[2]
    raise ValueError(f"{shown!r} is not a host and port; write one like localhost:5432 or [::1]:5432")


def why_failed(error: BaseException) -> str:
    """Name the innermost cause. The outer ones say only that all attempts to connect failed."""
    while inner := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else _cause_of(error):
        error = inner
    match error:
        case ssl.SSLCertVerificationError():
            return f"its certificate is refused: {error.verify_message}"
        case ssl.SSLError():
            return f"TLS fails: {(error.reason or str(error)).replace('_', ' ').lower()}"
        case socket.gaierror():
            return f"its name does not resolve: {error.strerror}"
        case TimeoutError():
            return f"no answer within {TIMEOUT:g} seconds"
        case OSError(errno=int(number)):
            return os.strerror(number)
    return str(error) or type(error).__name__


def _cause_of(error: BaseException) -> BaseException | None:
    if isinstance(error, OSError) and (error.errno or isinstance(error, TimeoutError)):
        return None
    # httpcore passes the cause as an argument.
    return error.__cause__ or next((each for each in error.args if isinstance(each, Exception)), None)
