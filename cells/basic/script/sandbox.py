"""The command that starts a script's Python inside bubblewrap."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

OPT_OUT = "COLONY_SANDBOX"
"""An environment variable, not a param, so that no document can turn the sandbox off."""

_SYSTEM = "/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache"
_NETWORK = "/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs", "/etc/pki"


def _is_off() -> bool:
    return os.environ.get(OPT_OUT) == "off"


def _python() -> list[str]:
    return [
        str(Path(getattr(sys, "_base_executable", sys.executable)).resolve()),
        "-I",
        "-S",
        "-X",
        "utf8",
        "-c",
    ]


def _bwrap_arguments(bwrap: str, *, network: bool, scratch_bytes: int) -> list[str]:
    # Not --die-with-parent: it follows the thread that started the child, and trio ends idle threads.
    arguments = [bwrap, "--unshare-all", "--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev"]
    arguments += ["--size", str(scratch_bytes), "--tmpfs", "/tmp", "--chdir", "/tmp"]
    for path in (*_SYSTEM, str(Path(sys.base_prefix).resolve()), *(_NETWORK if network else ())):
        arguments += ["--ro-bind-try", path, path]
    for path in "/", "/dev", "/proc":
        arguments += ["--remount-ro", path]
    return [*arguments, *(["--share-net"] if network else ()), "--"]


def command(*, network: bool, scratch_bytes: int) -> list[str]:
    runner = [*_python(), Path(__file__).with_name("runner.py").read_text()]
    if _is_off():
        return runner
    return [
        *_bwrap_arguments(shutil.which("bwrap") or "bwrap", network=network, scratch_bytes=scratch_bytes),
        *runner,
    ]


def why_unavailable() -> str | None:
    if _is_off():
        return None
    fix = f"or start the colony with {OPT_OUT}=off to run scripts with all the rights of its user"
    if (bwrap := shutil.which("bwrap")) is None:
        return f"scripts run inside bubblewrap, and there is no bwrap here; install it, {fix}"
    try:
        _check_bwrap(bwrap)
    except (OSError, subprocess.SubprocessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).strip()
        return f"bubblewrap does not work here ({cause}); allow it user namespaces, {fix}"
    return None


@cache  # Only success is cached.
def _check_bwrap(bwrap: str) -> None:
    trial = [*_bwrap_arguments(bwrap, network=False, scratch_bytes=1 << 20), *_python(), "pass"]
    subprocess.run(trial, env={}, check=True, capture_output=True, text=True, errors="replace", timeout=10)
