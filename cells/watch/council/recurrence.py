"""Detect lines that recur. The sentinel flags only the first of a kind, so the council asks the archive."""

from collections.abc import Sequence

from cells.alerts.gate.labels import Label, name_of
from cells.alerts.messages import Finding, Flag, Quote, changed
from cells.text import span
from cells.watch.council.root_cause import by_code
from cells.watch.council.state import WatchCouncilState
from cells.watch.council.tools import Tools
from colony import Context, Message
from colony.words import counted

MAX_CLEARED = 1000
MAX_FOLLOWED = 50
FOLLOW_EVERY = 600.0
_DAY = 86400.0
_RECHECK_AFTER = (3600.0, _DAY, 7 * _DAY)
"""How long after a flag was cleared its line is counted."""
_MIN_PERIODS = 3
"""A line recurs if it appears in at least this many of the twelve periods of that time."""


class LookAgain(Message):
    flag: Flag
    look: int = 0


class Follow(Message):
    """Check whether the lines marked with `colony mattered` have recurred."""


def remember_cleared(flag: Flag, ctx: Context[WatchCouncilState]) -> None:
    """Schedule a recheck. A rate shift needs none: its line recurs anyway, and the next shift is flagged."""
    cleared = ctx.state.cleared
    if flag.kind != "rate_shift" and name_of(flag) not in cleared and len(cleared) < MAX_CLEARED:
        cleared.append(name_of(flag))
        ctx.schedule(LookAgain(changed(flag, lasting=False)), after=_RECHECK_AFTER[0])


async def look_again(message: LookAgain, archive: str | None, ctx: Context[WatchCouncilState]) -> None:
    """Reopen a cleared flag if its line keeps recurring."""
    flag, waited = message.flag, _RECHECK_AFTER[message.look]
    tools = Tools(ctx, flag, archive, None)
    # The archive counts by the minute.
    since = await tools.recurrences((flag.at // 60 + 1) * 60, flag.at + waited)
    if sum(count > 0 for _, count in since.periods) >= _MIN_PERIODS:
        reason = f"it was cleared, but has come {counted(since.total, 'time')} in the {span(waited)} since"
        found = by_code(flag, await tools.gather(), [])
        ctx.emit(Finding(flag, "inconclusive", reason, investigation=found, reopened=True))
    elif message.look + 1 < len(_RECHECK_AFTER):
        ctx.schedule(LookAgain(flag, message.look + 1), after=_RECHECK_AFTER[message.look + 1] - waited)
        return
    ctx.state.cleared = [name for name in ctx.state.cleared if name != name_of(flag)]


async def follow(labels: Sequence[Label], archive: str | None, ctx: Context[WatchCouncilState]) -> None:
    """Emit a candidate for each line that the owner said mattered, if it recurred since the last check."""
    followed = sorted((x for x in labels if x.flag and archive), key=lambda x: x.at)[-MAX_FOLLOWED:]
    last_seen = {x.name: ctx.state.last_seen.get(x.name, x.at) for x in followed}
    for label in followed:
        assert label.flag is not None
        since = last_seen[label.name]
        last = (await Tools(ctx, label.flag, archive, None).recurrences(since, ctx.now() + _DAY)).last
        if last and last.at > since:
            last_seen[label.name] = last.at
            summary, quotes = f"{last.host}: " * bool(last.host) + last.text, [Quote(last.line, last.text)]
            flag = changed(label.flag, at=last.at, line=last.line, summary=summary, quotes=quotes)
            found = by_code(flag, await Tools(ctx, flag, archive, None).gather(), [])
            reason = "you said that this mattered, and it has come again"
            ctx.emit(Finding(flag, "candidate", reason, investigation=found, by_label=True, reopened=True))
    ctx.state.last_seen = last_seen
    if followed:
        ctx.schedule(Follow(), every=FOLLOW_EVERY)
    else:
        ctx.unschedule("Follow")
