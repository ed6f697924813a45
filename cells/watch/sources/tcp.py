"""TCP checks."""

import anyio
from msgspec import Struct

from cells.alerts.messages import Check, SourceReading
from cells.alerts.redaction import redact
from cells.text import one_line
from cells.watch.sources.addresses import TIMEOUT, host_and_port, why_failed
from cells.watch.sources.probe import CheckSeverity, Kept, Name

MAX_ANSWER_BYTES = 64 << 10


class Port(Struct, frozen=True, forbid_unknown_fields=True):
    address: Name
    send: str = ""
    contains: str = ""
    """Text that it must answer with. A proxy, such as Docker's, accepts connections for a dead server."""
    severity: CheckSeverity = "warning"

    def __post_init__(self) -> None:
        host_and_port(self.address)


async def look(port: Port, source: str, kept: Kept, now: float) -> SourceReading:
    fault = await _probe_port(port)
    summary = f"{port.address} {fault or 'answers'}"
    return SourceReading(
        source, None, [Check("tcp", port.address, bool(fault), summary, port.severity, patience=2)]
    )


async def _probe_port(port: Port) -> str | None:
    wanted, answer = port.contains.encode(), b""
    try:
        with anyio.fail_after(TIMEOUT):
            async with await anyio.connect_tcp(*host_and_port(port.address)) as stream:
                if port.send:
                    await stream.send(port.send.encode())
                while wanted not in answer and len(answer) < MAX_ANSWER_BYTES:
                    answer += await stream.receive()
    except anyio.EndOfStream:
        if not answer:
            return "is down: it closes the connection with no answer"
    except (OSError, anyio.BrokenResourceError) as error:
        if not answer:
            return f"is down: {why_failed(error)}"
    if wanted in answer:
        return None
    first_line = one_line(redact(answer.decode(errors="replace").strip().partition("\n")[0]), 100)
    return f"lacks the text {port.contains!r}: it says {first_line!r}"
