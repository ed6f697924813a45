"""systemd's notify socket (sd_notify) and watchdog settings."""

import os
import socket


def watchdog_pid_warning() -> str | None:
    """Return a warning if the unit's watchdog is for another process, from which this one inherited it."""
    if (pid := os.environ.get("WATCHDOG_PID", "")) in ("", str(os.getpid())):
        return None
    return (
        f"systemd's watchdog is for process {pid:.20} and is not fed by this one; "
        "if the unit starts colony through a script, start it there with `exec`"
    )


def watchdog_seconds() -> float | None:
    """Return how long systemd waits for a heartbeat from this process, or None if it expects none."""
    limit = os.environ.get("WATCHDOG_USEC", "")
    return int(limit) / 1e6 or None if limit.isdecimal() and not watchdog_pid_warning() else None


def is_listening() -> bool:
    return bool(os.environ.get("NOTIFY_SOCKET"))


def notify(state: str) -> str | None:
    """Send `state` to systemd. Return an error message if that fails."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
                connection.setblocking(False)
                connection.sendto(state.encode(), f"\0{address[1:]}" if address[0] == "@" else address)
        except OSError as error:
            return f"cannot reach systemd at {address}: {error.strerror or error}"
    return None
