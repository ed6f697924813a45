"""Incident keys: flags with the same key belong to one incident. A key never contains model output."""

import socket
from functools import lru_cache

DRILL = "colony-drill-"
"""The prefix of a drill's process name."""


def this_host() -> str:
    return socket.gethostname()


@lru_cache(maxsize=1024)
def service_name(name: str) -> str:
    """Return `x` for `x.service`, `/usr/sbin/x` and `x(pam_unix)`."""
    name = name.rpartition("/")[2] if name.startswith("/") else name
    return (name.partition("(")[0] or name.strip("()")).removesuffix(".service")[:100]


def service_key(host: str, service: str) -> str:
    short = host if host.replace(".", "").isdigit() else host.partition(".")[0]
    return f"{short.lower()[:100]}/{service}"


def source_key(source: str, what: str) -> str:
    return f"{source[-300:]}#{what[:300]}"


def blind_key(source: str) -> str:
    return source_key(source, "blind")
