"""Sends alerts through Apprise, from a durable outbox. Each URL has its own queue and sending task.

The tasks send outside the cell's turns, so a service that hangs holds up neither the cell nor another URL.
"""

import hashlib
import logging
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from typing import Annotated

import anyio
import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from cells.alerts.messages import Alert
from cells.alerts.outbox import Attempt, AttemptResult, Outbox, OutboxItem, OutboxState
from cells.alerts.sinks.apprise_job import ATTEMPT_SECONDS, AppriseJob
from cells.alerts.sinks.base import AlertSink, headline, incidents_of, is_whole, late_note
from colony import ColonyClosed, Context, Message, Ref, Started, Table, background, handler
from colony.proxy import Proxy
from colony.words import counted

logger = logging.getLogger("colony")

_KILL_AFTER = ATTEMPT_SECONDS + 30


class PushItem(OutboxItem):
    target: str
    """The URL's scheme and a hash. The URL itself is a secret."""
    alert: Alert

    def queue(self) -> str:
        return self.target

    def is_urgent(self) -> bool:
        return self.alert.severity == "critical"

    def incidents(self) -> Collection[str] | None:
        return incidents_of(self.alert)


OUTBOX = Table("outbox", PushItem, key="serial")


class PushState(OutboxState):
    idle: dict[str, int] = {}
    """For each target whose task has nothing to send, the id of its open `_Next`."""


class _Next(Message):
    target: str


class _PushAssignment(Struct, frozen=True):
    serial: int
    job: AppriseJob
    """Without its URL, since a reply may be stored."""


class _Ended(Message):
    serial: int
    result: AttemptResult


class Push(AlertSink):
    """Sends the gate's alerts through Apprise."""

    urls: Annotated[list[Annotated[str, Meta(max_length=2000)]], Meta(max_length=10)] = field(
        default_factory=list
    )
    full_text: bool = False
    """Send the log's lines with every teaser, and not only on request."""

    touches_host = True

    def __post_init__(self) -> None:
        if not all(url.partition("://")[0].isalnum() and "://" in url for url in self.urls):
            raise ValueError("each of urls is an Apprise URL, such as ntfy://my-topic")

    def targets(self) -> dict[str, str]:
        return {f"{x.partition(':')[0]} {hashlib.sha256(x.encode()).hexdigest()[:6]}": x for x in self.urls}

    async def send(self, alert: Alert, ctx: Context[PushState]) -> None:
        await self._apply_url_changes(ctx)  # An alert that waited through a restart comes before `Started`.
        for target in self.targets():
            await Outbox(OUTBOX, ctx).add(PushItem(target, alert))

    @background
    async def validate_urls(self, me: Ref["Push"]) -> None:
        """Log an invalid URL at the start, instead of when the first alert is sent."""
        for target, url in self.targets().items():
            if (result := await run_apprise(AppriseJob(url))).outcome == "refused":
                logger.warning("%s cannot send to %s: %s", me.path, target, result.detail)

    @background
    async def deliver(self, me: Ref["Push"]) -> None:
        async def serve(target: str, url: str) -> None:
            with suppress(ColonyClosed):
                while True:
                    if due := await me.ask(Push._next, _Next(target)):
                        result = await run_apprise(replace(due.job, url=url))
                        await me.ask(Push._ended, _Ended(due.serial, result))

        async with anyio.create_task_group() as tasks:
            for target, url in self.targets().items():
                tasks.start_soon(serve, target, url)

    @handler
    async def accept(self, alert: Alert, ctx: Context[PushState]) -> None:
        await self.send_if_from_gate(alert, ctx)

    @handler
    async def _started(self, _: Started, ctx: Context[PushState]) -> None:
        for target in ctx.state.idle.keys() - self.targets():
            self._close_idle_ask(target, ctx)
        await self._apply_url_changes(ctx)
        await Outbox(OUTBOX, ctx).resume()

    @handler
    async def _attempt(self, attempt: Attempt, ctx: Context[PushState]) -> None:
        if attempt.target in ctx.state.idle and (due := await self._due(attempt.target, ctx)):
            Proxy(ctx).reply(ctx.state.idle.pop(attempt.target), due)

    @handler
    async def _next(self, request: _Next, ctx: Context[PushState]) -> _PushAssignment | None:
        """Reply as soon as an item is due for the target."""
        self._close_idle_ask(request.target, ctx)
        if (due := await self._due(request.target, ctx)) is None:
            Proxy(ctx).defer()
            ctx.state.idle[request.target] = ctx.envelope.id
        return due

    @handler
    async def _ended(self, ended: _Ended, ctx: Context[PushState]) -> None:
        await Outbox(OUTBOX, ctx).record(ended.serial, ended.result)

    def _close_idle_ask(self, target: str, ctx: Context[PushState]) -> None:
        """Reply to the open ask of a task that has since been cancelled."""
        if (ask := ctx.state.idle.pop(target, None)) is not None:
            Proxy(ctx).reply(ask, None)

    async def _due(self, target: str, ctx: Context[PushState]) -> _PushAssignment | None:
        if target not in self.targets() or (taken := await Outbox(OUTBOX, ctx).take(target)) is None:
            return None
        item, leave_out = taken
        alert = item.alert
        rest = f"colony show {alert.number}" if alert.number else ""
        body, notes = alert.brief, [f"For the full text: {rest}"]
        if is_whole(alert, self.full_text):
            body, notes = alert.text, []
        notes += late_note(alert.at, ctx.now())
        if dropped := ctx.state.dropped.get(target):
            notes.append(f"The full outbox dropped {counted(dropped, 'older alert')}: colony status --all")
        key = f"colony-{alert.at:.0f}-{item.serial}"
        job = AppriseJob("", headline(alert), body, alert.severity, key, rest, notes, item.attempts + 1)
        return _PushAssignment(item.serial, replace(job, delivered=item.delivered, leave_out=leave_out))

    async def _apply_url_changes(self, ctx: Context[PushState]) -> None:
        """Move the waiting items of a removed or edited URL to a new URL, if there is one."""
        known, targets, outbox = ctx.state.waiting, self.targets(), Outbox(OUTBOX, ctx)
        new = [target for target in targets if target not in known]
        for place, gone in enumerate([target for target in known if target not in targets]):
            if new:
                await outbox.move(gone, new[place % len(new)], lambda item, to: replace(item, target=to))
            else:
                await outbox.remove(gone, "its URL was taken out")


async def run_apprise(job: AppriseJob) -> AttemptResult:
    """If cancelled the child is killed, and the message may or may not have gone."""
    with anyio.move_on_after(_KILL_AFTER):
        command = [sys.executable, "-P", "-m", "cells.alerts.sinks.apprise_process"]
        try:
            done = await anyio.run_process(command, input=msgspec.json.encode(job), stderr=subprocess.DEVNULL)
            return msgspec.json.decode(done.stdout, type=AttemptResult)
        except (OSError, subprocess.CalledProcessError, msgspec.DecodeError) as error:
            return AttemptResult("retry", f"Apprise did not run ({type(error).__name__})")
    return AttemptResult("retry", f"no answer within {_KILL_AFTER} seconds")
