"""Formats a wake. Each part gets a share of `max_bytes`, and states its age and what is left out. No I/O."""

from cells.agent.watchdog.commitments import Commitments
from cells.agent.watchdog.log_tail import Tail
from cells.agent.watchdog.signs_of_life import last_line_of, last_lines
from cells.agent.watchdog.wake_policy import MAX_UNANSWERED, WakeState
from cells.alerts.redaction import redact
from cells.text import ago, clip, moment, one_line, weigh
from colony.words import counted

_WIDTHS = 200, 120, 80, 50
_LOG_LINES = 8


def opening(waking: WakeState, now: float) -> str:
    still = f"Your last sign of life was {ago(waking.alive_at or now, now)}"
    missed = waking.next_wake and waking.next_wake > (waking.alive_at or 0)
    why = "you missed the wake that you had scheduled" if missed else "you have scheduled no wake"
    last = " Without an answer, this wake is the last." if waking.unanswered >= MAX_UNANSWERED else ""
    return f"Wake {waking.wakes}, {moment(now)}. {still}, and {why}. Go on, or schedule your next wake.{last}"


def of_log(tail: Tail, now: float, room: int) -> str:
    head = f"The end of your log, which was last written {ago(tail.changed, now)}:"
    # Earlier wakes are in the log too, and would nest.
    lines = [f"> {line}" for line in last_lines(tail.text, _LOG_LINES)]
    while lines and weigh("\n".join([head, *lines])) > room:
        del lines[0]
    return "\n".join([head, *(lines or ["(nothing but wakes)"])])


def of_build(output: bytes, printed: int, room: int) -> str:
    text = "\n".join(map(redact, output.decode("utf-8-sig", "replace").strip().splitlines()))
    if printed == len(output) and weigh(text) <= room:
        return text
    note = f"\n(Left out: the rest of its {printed:,} bytes.)"
    return clip(text, room - len(note)) + note


def of_commitments(found: Commitments, place: str, now: float, room: int) -> str:
    """Lines are shortened before any is dropped."""
    total = found.lines.count
    head = f"You have {counted(total, 'commitment')}, last changed {ago(found.changed, now)}."

    def foot(shown: int) -> str:
        missing = f"Left out: {counted(total - shown, 'commitment')}. " if shown < total else ""
        whole = f"All {found.size:,} bytes are in {one_line(place, 200)}"
        return f"({missing}These are only their first lines. {whole})"

    room -= weigh(head) + weigh(foot(0)) + 1
    firsts = [redact(line) for line in found.lines.kept]
    for width in _WIDTHS:
        lines, used = [], 0
        for first in firsts:
            line = f"- {one_line(first, width)}"
            if (used := used + weigh(line) + 1) > room:
                break
            lines.append(line)
        if len(lines) == total:
            break
    return "\n".join([head, *lines, foot(len(lines))]) if total else head


def whole(parts: list[str], number: int, cap: int) -> str:
    end = f"\n{last_line_of(number)}\n"
    return clip("\n\n".join(filter(None, parts)), cap - len(end)) + end
