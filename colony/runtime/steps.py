"""The step log: recording a turn's steps, asks, waits and model calls, and replaying them on a retry.

A recorded result goes only to an equal request, and to each of several equal ones in order. A request that
failed is made again, as the same step: with the same key, or for an ask the same envelope.
"""

from collections import deque
from collections.abc import Callable
from contextvars import ContextVar

from msgspec.structs import replace

from colony.ledger.call_records import StepRun
from colony.ledger.committer import Committer
from colony.ledger.records import StepKind, StepRecord, StepStatus, StoredMessage
from colony.ledger.runtime_reader import RuntimeReader

MAX_STEPS_A_TURN = 10_000
_MAX_UNUSED_MODEL_CALLS = 1000

running_step: ContextVar[tuple[StoredMessage, StepRecord]] = ContextVar("colony step")
ALL_ASKS = "all "
"""The name prefix of an `ask_all` record, which is stored with the kind of a wait."""


def step_running_for(message: int) -> StepRecord | None:
    running = running_step.get(None)
    return running[1] if running is not None and running[0].id == message else None


def refuse_in_a_step(message: int, act: str) -> None:
    if step := step_running_for(message):
        raise TypeError(
            f"the step {step.name!r} cannot {act}, since a replay skips its function; do that in the handler"
        )


def is_wait(step: StepRecord) -> bool:
    return step.kind == StepKind.WAIT and not step.name.startswith(ALL_ASKS)


def key_seed(step: StepRecord) -> bytes | None:
    """What `step_key` is made from: the arguments of the step's first run."""
    return step.input if step.status == StepStatus.DONE else step.result or step.input


def forgotten(step: StepRecord) -> StepRecord:
    """Let a step run again with any arguments. It keeps its key, so a service will not act twice."""
    return replace(step, status=StepStatus.FAILED, input=None, result=key_seed(step))


class StepLog:
    def __init__(self, committer: Committer, reader: RuntimeReader, message: int, node: int) -> None:
        self._committer = committer
        self._reader = reader
        self._message = message
        self._node = node
        self.claimed = 0
        self.runs: list[StepRun] = []
        """Each `ctx.step` that this attempt has reached."""
        recorded = reader.steps(message)
        self._next_number = recorded[-1].number + 1 if recorded else 0
        self._earlier = {step.number for step in recorded}
        self.last_wait = max((step.number for step in recorded if is_wait(step)), default=-1)
        """The number of the latest wait of any attempt."""
        self._earlier_waits = {step.number for step in recorded if is_wait(step)}
        self._unclaimed: dict[tuple[str, str], deque[StepRecord]] = {}
        # A finished step comes before an equal one that failed, or the work would be done twice.
        for step in sorted(recorded, key=lambda step: step.status != StepStatus.DONE):
            self._unclaimed.setdefault((step.kind, step.name), deque()).append(step)

    def claim(self, kind: StepKind, name: str, is_equal: Callable[[StepRecord], bool]) -> StepRecord | None:
        """Return the record of an equal request that this attempt has not made yet, or that has failed."""
        self.claimed += 1
        if self.claimed > MAX_STEPS_A_TURN:
            limit = f"one turn may make {MAX_STEPS_A_TURN:,} steps, asks, waits and model calls"
            raise ValueError(f"{limit}; go on in another with ctx.after_commit")
        candidates = self._unclaimed.get((kind, name), deque())
        for index, step in enumerate(candidates):
            if is_equal(step):
                del candidates[index]
                self._earlier.discard(step.number)
                self._earlier_waits.discard(step.number)
                # An ask can end while its caller is busy with something else.
                return step if step.status == StepStatus.DONE else self.current(step) or step
        return None

    def skip(self, kind: str, name: str, is_equal: Callable[[StepRecord], bool]) -> None:
        """Note that this attempt reached a request and skipped it.

        A later, equal one may claim the record.
        """
        self._earlier -= {step.number for step in self._unclaimed.get((kind, name), ()) if is_equal(step)}

    def current(self, step: StepRecord) -> StepRecord | None:
        return next(iter(self._reader.steps(step.message, step.number)), None)

    def may_have_run(self, kind: StepKind, name: str) -> bool:
        """Whether an earlier attempt began a step of this name that this one has not reached.

        One that raised counts too: a payment that timed out may have gone through.
        """
        return bool(self.unclaimed(kind, name))

    def candidates(self, kind: StepKind, name: str) -> list[StepRecord]:
        """Return what `claim` would choose from."""
        return list(self._unclaimed.get((kind, name), ()))

    def unclaimed(self, kind: StepKind, name: str) -> list[StepRecord]:
        return [step for step in self.candidates(kind, name) if step.number in self._earlier]

    @property
    def is_before_a_wait(self) -> bool:
        """Whether this attempt has not yet reached a wait that an earlier one began."""
        return bool(self._earlier_waits)

    def left_out(self) -> list[StepRecord]:
        """Return the steps and asks that were done before a wait, and that this attempt has not reached."""
        earlier = (
            step for steps in self._unclaimed.values() for step in steps if step.number in self._earlier
        )
        acts = (step for step in earlier if step.kind in (StepKind.STEP, StepKind.ASK))
        return [step for step in acts if step.status == StepStatus.DONE and step.number < self.last_wait]

    @property
    def has_caught_up(self) -> bool:
        """Whether this attempt has reached every `ctx.step` of the earlier ones."""
        return not (
            self._earlier and any(self.may_have_run(StepKind.STEP, name) for _, name in self._unclaimed)
        )

    def new(self, kind: StepKind, name: str, request: bytes | None) -> StepRecord:
        step = StepRecord(self._message, self._next_number, self._node, kind, name, request)
        self._next_number += 1
        if is_wait(step):
            self.last_wait = step.number
        return step

    def save(self, step: StepRecord) -> None:
        self._committer.edit().set_step(step)

    def delete(self, step: StepRecord) -> None:
        self._committer.edit().delete_step(step)

    def release(self, step: StepRecord) -> None:
        """Let a later, equal request of this attempt take the place of one that did not finish."""
        self._unclaimed.setdefault((step.kind, step.name), deque()).append(step)

    def record_runs(self, at: float, *, handled: bool) -> None:
        """Call when the attempt ends. Only the last lists its replays: a long workflow has many attempts."""
        if runs := [x for x in self.runs if handled or x.outcome != "replayed"]:
            self._committer.edit().add_step_runs(at, self._message, runs)

    def prune(self) -> None:
        """Delete the oldest unused model calls. A prompt that contains the time adds one at each attempt."""
        unused = [x for (kind, _), steps in self._unclaimed.items() if kind == StepKind.MODEL for x in steps]
        for step in sorted(unused, key=lambda step: step.number)[:-_MAX_UNUSED_MODEL_CALLS]:
            self.delete(step)
