"""Alerts through Apprise, from a durable outbox. Each URL has a queue of its own, in order."""

import hashlib
import logging
import subprocess
import sys
from typing import Annotated, Literal

import anyio
import msgspec
from msgspec import Meta, Struct, field

from cells.watch.messages import Alert
from cells.watch.sinks.courier import Job, Result
from cells.watch.sinks.sender import Sender, headline
from colony import Context, Message, Ref, Started, State, Table, background, handler

logger = logging.getLogger("colony")

MAX_PARCELS = 1000
_PATIENCE = 60.0
_FIRST_WAIT, _LONGEST_WAIT = 5.0, 1800.0
_KINDS = {"critical": "failure", "warning": "warning", "recovered": "success"}


class Parcel(Struct):
    serial: int
    target: str
    """The URL's scheme and a hash. The URL itself is a secret."""
    alert: Alert
    status: Literal["waiting", "sent", "refused"] = "waiting"
    attempts: int = 0
    detail: str = ""


class Queues(State):
    serials: int = 0
    waiting: dict[str, list[int]] = {}
    due: dict[str, float] = {}


class Attempt(Message):
    target: str


OUTBOX = Table("outbox", Parcel, key="serial")


class Push(Sender):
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

    def send(self, alert: Alert, ctx: Context[Queues]) -> None:
        state, outbox = ctx.state, ctx.table(OUTBOX)
        for target in self.targets():
            state.serials += 1
            outbox.put(Parcel(state.serials, target, alert))
            outbox.delete(state.serials - MAX_PARCELS)
            state.waiting.setdefault(target, []).append(state.serials)
            ctx.after_commit(Attempt(target))

    @background
    async def vet(self, me: Ref["Push"]) -> None:
        """A wrong URL is told of now, and not with the first alert."""
        for target, url in self.targets().items():
            if (result := await carry(Job(url))).outcome == "refused":
                logger.warning("%s cannot send to %s: %s", me.path, target, result.detail)

    @handler
    async def accept(self, alert: Alert, ctx: Context[Queues]) -> None:
        self.send_for_the_gate(alert, ctx)

    @handler
    async def _started(self, _: Started, ctx: Context[Queues]) -> None:
        """What waited for a URL that has been taken out or mended goes to the URLs that are new."""
        state, targets, outbox = ctx.state, self.targets(), ctx.table(OUTBOX)
        heirs = [target for target in targets if target not in state.waiting]
        for gone in [target for target in state.waiting if target not in targets]:
            state.due.pop(gone, None)
            for serial in state.waiting.pop(gone):
                if parcel := await outbox.get(serial):
                    if heirs:
                        parcel.target = heirs[0]
                        state.waiting.setdefault(heirs[0], []).append(serial)
                    else:
                        parcel.status, parcel.detail = "refused", "its URL was taken out"
                    outbox.put(parcel)
        for target in targets:
            if state.waiting.get(target):
                ctx.schedule(Attempt(target), at=state.due.get(target, 0), key=target)

    @handler
    async def _attempt(self, order: Attempt, ctx: Context[Queues]) -> None:
        target, state, outbox = order.target, ctx.state, ctx.table(OUTBOX)
        queue, url = state.waiting.get(target, []), self.targets().get(target)
        queue[:] = [serial for serial in queue if serial > state.serials - MAX_PARCELS]
        if (
            not queue
            or url is None
            or state.due.get(target, 0) > ctx.now()
            or not (parcel := await outbox.get(queue[0]))
        ):
            return
        result = await carry(self._job(url, parcel))
        parcel.attempts, parcel.detail = parcel.attempts + 1, result.detail
        if result.outcome == "refused" or (result.outcome == "retry" and parcel.attempts == 1):
            logger.warning("%s cannot send to %s: %s", ctx.path, target, result.detail)
        if result.outcome == "retry":
            wait = max(_FIRST_WAIT * 2 ** min(parcel.attempts - 1, 20), result.wait)
            state.due[target] = ctx.now() + min(wait, _LONGEST_WAIT)
            ctx.schedule(order, at=state.due[target], key=target)
        else:
            parcel.status = result.outcome
            del queue[0]
            ctx.after_commit(order)
        outbox.put(parcel)

    def _job(self, url: str, parcel: Parcel) -> Job:
        alert = parcel.alert
        whole = self.full_text or alert.severity in ("digest", "reply")
        body = alert.text if whole and alert.text else f"For the full text: colony show {alert.number}"
        key = f"colony-{alert.at:.0f}-{parcel.serial}"
        return Job(url, headline(alert), body, _KINDS.get(alert.severity, "info"), key)


async def carry(job: Job) -> Result:
    """If cancelled the child is killed, and the message may or may not have gone."""
    with anyio.move_on_after(_PATIENCE):
        command = [sys.executable, "-P", "-m", "cells.watch.sinks.courier"]
        try:
            done = await anyio.run_process(command, input=msgspec.json.encode(job), stderr=subprocess.DEVNULL)
            return msgspec.json.decode(done.stdout, type=Result)
        except (OSError, subprocess.CalledProcessError, msgspec.DecodeError) as error:
            return Result("retry", f"Apprise did not run ({type(error).__name__})")
    return Result("retry", f"no answer within {_PATIENCE:g} seconds")
