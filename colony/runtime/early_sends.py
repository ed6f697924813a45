"""What a turn has emitted or told goes out when it begins to wait, since the wait may be for its answer.

Later attempts come to the same lines again. A message that is equal to one that went out is not sent twice.
"""

from collections import Counter
from contextlib import suppress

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
    log: StepLog, emitted: list[Outgoing], addressed: list[Addressed], *, record: bool
) -> tuple[list[Outgoing], list[Addressed]]:
    """Leave out what an earlier attempt has sent. With `record`, note the rest as sent."""
    earlier = b"".join(step.result or b"" for step in log.candidates(StepKind.SENT, ""))
    if not earlier and not record:
        return emitted, addressed
    sent = Counter(earlier[at : at + _HASH_BYTES] for at in range(0, len(earlier), _HASH_BYTES))
    new: list[bytes] = []

    def is_new(path: str, what: Outgoing) -> bool:
        digests = [digest[:_HASH_BYTES] for digest in _hashes(path, what)]
        if digest := next((x for x in digests if sent[x] > 0), None):
            sent[digest] -= 1
        else:
            new.append(digests[0])
        return digest is None

    emitted = [what for what in emitted if is_new("", what)]
    addressed = [each for each in addressed if each[2] or is_new(each[0].path, each[1])]
    if record and new:
        log.save(replace(log.new(StepKind.SENT, "", None), status=StepStatus.DONE, result=b"".join(new)))
    return emitted, addressed


def _hashes(path: str, what: Outgoing) -> list[bytes]:
    """Return the message's hash, and then those that it may have had before a rename."""
    route, type_id, body, *_ = what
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
