"""What a service and systemd tell each other."""

import os
import socket


def watchdog_seconds() -> float | None:
    """Return how long systemd waits for a beat, if it does."""
    limit = os.environ.get("WATCHDOG_USEC", "")
    return int(limit) / 1e6 or None if limit.isdecimal() else None


def is_listening() -> bool:
    return bool(os.environ.get("NOTIFY_SOCKET"))


def notify(state: str) -> str | None:
    """Return what went wrong, if anything did."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
                line.setblocking(False)
                line.sendto(state.encode(), f"\0{address[1:]}" if address[0] == "@" else address)
        except OSError as error:
            return f"cannot reach systemd at {address}: {error.strerror or error}"
    return None
