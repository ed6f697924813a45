"""The message that a log source sends to the sentinel."""

from colony import Message


class Lines(Message):
    """Consecutive lines of one log, already redacted."""

    source: str
    first: int
    """The number of the first line."""
    texts: list[str]
    at: float
    """When they were written, as near as the source knows. It supplies the year that syslog leaves out."""
    file: str = ""
    """The file, where the source is a pattern."""
    live: bool = True
    """Whether `at` may be used as the time of lines with no timestamp."""
    backlog: bool = False
    """They were written before the watch started: learn from them, and flag only the last hour's."""
