"""Deduplicating the messages that a turn sends before a wait.

What a turn has emitted or told is sent when it begins to wait, since the wait may be for the answer.

Later attempts run the same lines again. A message equal to one that was already sent is skipped. So is a
message from before the wait that differs only in content, for example by a random id.
"""

from collections import Counter
from contextlib import suppress
from itertools import compress

from msgspec.structs import replace

from colony.ledger.records import StepKind, StepStatus
from colony.message_types import known_classes, renamed_classes
from colony.messages import Message
from colony.renames import all_names
from colony.runtime.delivery import Addressed
from colony.runtime.outgoing import Outgoing
from colony.runtime.steps import StepLog
from colony.values import codec_of, fingerprint, hashed_name, under_every_name

_HASH_BYTES = 16


def unsent(
    log: StepLog,
    emitted: list[Outgoing],
    addressed: list[Addressed],
    replayed: tuple[int, int],
    *,
    record: bool,
) -> tuple[list[Outgoing], list[Addressed]]:
    """Leave out what an earlier attempt has sent. With `record`, note the rest as sent.

    `replayed` is how many of each the handler made before a wait that an earlier attempt began.
    """
    earlier = b"".join(step.result or b"" for step in log.candidates(StepKind.SENT, ""))
    if not earlier and not record:
        return emitted, addressed
    sent = [earlier[at : at + _HASH_BYTES] for at in range(0, len(earlier), _HASH_BYTES)]
    contents, kinds = Counter(sent[::2]), Counter(sent[1::2])
    kind_of = dict(zip(sent[::2], sent[1::2], strict=True))
    sends = [("", payload, index < replayed[0]) for index, payload in enumerate(emitted)]
    sends += [(to.path, payload, index < replayed[1]) for index, (to, payload, _) in enumerate(addressed)]
    is_new, new = [True] * len(sends), list[bytes]()
    early = [*range(len(emitted)), *(len(emitted) + n for n, x in enumerate(addressed) if not x[2])]
    hashes = {index: [x[:_HASH_BYTES] for x in _hashes(*sends[index][:2])] for index in early}
    for index in early:
        if content := next((x for x in hashes[index] if contents[x] > 0), None):
            contents[content] -= 1
            kinds[kind_of[content]] -= 1
            is_new[index] = False
    for index in filter(is_new.__getitem__, early):
        path, payload, is_replayed = sends[index]
        kind = fingerprint((path, payload[0]))[:_HASH_BYTES]
        if is_replayed and kinds[kind] > 0:
            kinds[kind] -= 1
            is_new[index] = False
        else:
            new += hashes[index][0], kind
    if record and new:
        log.save(replace(log.new(StepKind.SENT, "", None), status=StepStatus.DONE, result=b"".join(new)))
    return list(compress(emitted, is_new)), list(compress(addressed, is_new[len(emitted) :]))


def _hashes(path: str, payload: Outgoing) -> list[bytes]:
    """Return the message's hash, and then those that it may have had before a rename."""
    route, type_id, body, *_ = payload
    cls = known_classes.get(type_id)
    found = _by_value(path, cls, body) or [fingerprint((path, route, body))]
    if renamed := renamed_classes.get(route):
        found += [fingerprint((path, name, body)) for name in all_names(renamed)]
        found += [] if renamed is cls else _by_value(path, renamed, body)
    return found


def _by_value(path: str, cls: type[Message] | None, body: bytes) -> list[bytes]:
    """A set's order differs between processes, and a class may gain a field."""
    if cls:
        with suppress(Exception):  # Nothing may fail here, and a `__post_init__` may raise anything.
            message = codec_of(cls).decode(body)
            return under_every_name(lambda: fingerprint((path, hashed_name(cls), message)))
    return []
