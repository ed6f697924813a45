"""The main module of `in_child`'s process: make one call, send back its result or error, and exit."""

import signal
import sys

from colony.llm.child_process import detach_stdout, frame, read_frame
from colony.llm.errors import ModelError


def main() -> None:
    # Exiting by an exception removes temporary files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with detach_stdout() as out:
        function, args, kwargs = read_frame(sys.stdin.buffer)
        try:
            out.write(frame(function(*args, **kwargs)))
        except ModelError as error:
            out.write(frame(error))


if __name__ == "__main__":
    main()
