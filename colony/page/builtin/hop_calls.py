"""A hop's steps and model calls, as tables."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from colony.door.secrets import scrub_secrets
from colony.ledger.call_records import ModelCall, StepRun
from colony.ledger.hop_work import KeptStep, RecordedCall
from colony.page.builtin.formatting import as_json, duration
from colony.page.builtin.masking import Mask
from colony.page.values import Badge, Bar, Block, Time, Tone, Value, Verbatim
from colony.words import counted

_MAX_CHARACTERS_IN_LIST = 1500
_MAX_MESSAGES_IN_LIST = 4
_TONES: dict[str, Tone] = {"done": "good", "replayed": "plain", "failed": "bad", "invalid": "bad"}
_NO_TEXT = {
    "kept": "Its prompt and reply are gone: the quota deleted them, or its key or cell was deleted.",
    "off": "Its prompt and reply were not kept: the colony ran with keep_prompts off, or only for a command.",
    "rehearsal": "It was part of a rehearsal, whose prompts and replies are not kept.",
    "older": "An older version of colony made it, and kept only these counts.",
}


def text_value(text: str, *, whole: bool) -> Verbatim:
    """In a list, cut the middle of a long text: the end of a traceback or prompt matters most."""
    if not whole and (excess := len(text) - _MAX_CHARACTERS_IN_LIST) > 0:
        head = _MAX_CHARACTERS_IN_LIST // 2
        text = (
            f"{text[:head]}\n[{excess:,} more characters are on the hop's own page]\n{text[head + excess :]}"
        )
    return Verbatim(text, whole=True)


def _outcome(outcome: str) -> Badge:
    return Badge(outcome, _TONES.get(outcome, "warn"))


def steps_block(title: str, runs: Sequence[StepRun], note: Sequence[Value]) -> Block:
    has_errors = any(x.error for x in runs)
    rows: list[Sequence[Value]] = [
        (
            x.name,
            _outcome(x.outcome),
            Time(x.at),
            "" if x.seconds is None else duration(x.seconds),
            *([x.error and Verbatim(x.error)] if has_errors else ()),
        )
        for x in runs
    ]
    return Block(title, ("Step", "Outcome", "Began", "Took", *["Error"] * has_errors), rows, note)


def kept_steps_block(title: str, steps: Sequence[KeptStep], max_bytes: int, note: Sequence[Value]) -> Block:
    rows: list[Sequence[Value]] = [(x.name, _outcome(x.status), _result(x, max_bytes)) for x in steps]
    return Block(title, ("Step", "Status", "Result"), rows, note)


def _result(step: KeptStep, max_bytes: int) -> Value:
    (mask := Mask()).params(step.params)

    def scrubbed(value: Any) -> Any:
        if isinstance(value, bytes | bytearray):  # A secret would not be recognized in base64.
            value = value.decode(errors="backslashreplace")
        if isinstance(value, dict):
            return {scrubbed(key): scrubbed(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [scrubbed(each) for each in value]
        if isinstance(value, str | int):
            clean = mask.scrub(scrub_secrets(str(value), step.params, os.environ))
            return value if clean == str(value) else clean
        return value

    if step.result_bytes is None:
        return ""
    if step.result_bytes > max_bytes:
        return f"{step.result_bytes:,} bytes, too large to show here"
    return as_json(Mask().value(scrubbed(step.result)), whole=True)


def call_title(recorded: RecordedCall) -> str:
    call = recorded.call
    return f"Model call {recorded.number}: {f'{call.kind} on ' if call.kind else ''}{call.model}"


def call_block(title: str, recorded: RecordedCall, *, whole: bool) -> Block:
    call, text = recorded.call, recorded.text
    rows: list[Sequence[Value]] = list(_usage_rows(call))
    if text is None:
        caption = (
            "Its prompt and reply are on the hop's own page." if recorded.has_text else _NO_TEXT[call.text]
        )
        return Block(title, (), rows, [caption])
    notes, prompt = [], text.prompt
    if not whole and len(prompt) > _MAX_MESSAGES_IN_LIST:
        notes.append(f"These are the last {_MAX_MESSAGES_IN_LIST} parts of its prompt, of {len(prompt):,}.")
        prompt = prompt[-_MAX_MESSAGES_IN_LIST:]
    asked = text.asked if whole else text.asked[-_MAX_MESSAGES_IN_LIST:]
    if len(asked) < len(text.asked):
        notes.append("More tools were offered, as the hop's own page shows.")
    if text.left_out:
        notes.append(f"It was too long to keep whole: {text.left_out:,} characters are not on record.")
    rows += ((label.capitalize(), text_value(x, whole=whole)) for label, x in (*prompt, *asked, *text.reply))
    return Block(title, (), rows, [" ".join(notes)] if notes else ())


def _usage_rows(call: ModelCall) -> Iterator[Sequence[Value]]:
    if call.outcome != "done":
        yield "Outcome", _outcome(call.outcome)
    if call.error:
        yield "Error", Verbatim(call.error)
    first = f", {duration(call.first_token_seconds)} to the first token" if call.first_token_seconds else ""
    yield "Began", Time(call.at - call.seconds)
    yield "Took", duration(call.seconds) + first
    if call.lane is not None:
        yield "Lane", call.lane
    if call.outcome in ("failed", "cancelled"):
        return
    reasoning = f", of which {call.reasoning_tokens:,} reasoning" * bool(call.reasoning_tokens)
    cut = "; cut off at max_tokens" * call.truncated
    yield "Tokens", f"{call.prompt_tokens:,} in, {call.output_tokens:,} out{reasoning}{cut}"
    if call.prompt_tokens:
        restored = f", {call.restored_tokens:,} of them from disk" * bool(call.restored_tokens)
        caption = f"{call.reused_tokens:,} of {call.prompt_tokens:,} reused{restored}"
        yield "Reuse", Bar(call.reused_tokens, call.prompt_tokens, caption)
    if call.trimmed_messages:
        what = "text" if call.kind == "embed" else "message"
        yield "Trimmed", f"{counted(call.trimmed_messages, what)} did not fit in the lane"
    if call.evictions:
        yield "Evicted", counted(call.evictions, "warm lane")
    if call.preemptions:
        yield "Preempted", f"{counted(call.preemptions, 'time')}, by more urgent calls"
