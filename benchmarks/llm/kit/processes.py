"""Running one command within the time that is left."""

import math
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

_SECONDS_TO_TIDY_UP = 5


class OutOfTime(Exception):
    """The run's deadline has come. The step has not failed, and is left for the next run."""


def execute(
    command: list[str], log: Path, seconds: float, deadline: float, environment: dict[str, str] | None = None
) -> tuple[int, str]:
    """Return the exit status and the output. The command's process group does not outlive this."""
    left, note = deadline - time.monotonic(), ""
    with log.open("wb") as out:
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=environment, process_group=0
        )
        try:
            child.wait(None if math.isinf(limit := min(seconds, left)) else limit)
        except subprocess.TimeoutExpired:
            if left < seconds:
                raise OutOfTime from None
            note = f"\nIt was stopped after {seconds:.0f} seconds.\n"
        finally:
            # SIGTERM first: ninja's compilers have their own process groups, and ninja has to end them.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(child.pid, signal.SIGTERM)
                child.wait(_SECONDS_TO_TIDY_UP)
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    return child.wait(), log.read_text(errors="replace") + note
