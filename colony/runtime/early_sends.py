"""What a turn has emitted or told goes out when it begins to wait, since the wait may be for its answer.

Later attempts come to the same lines again. A message that is equal to one that went out is not sent twice.
"""

from collections import Counter

from msgspec.structs import replace

from colony.ledger.records import StepKind, StepStatus
from colony.message_types import known_classes
from colony.runtime.delivery import Addressed
from colony.runtime.outgoing import Outgoing
from colony.runtime.steps import StepLog
from colony.values import codec_of, fingerprint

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
        sent[digest := _hash(path, what)] -= 1
        if sent[digest] < 0:
            new.append(digest)
        return sent[digest] < 0

    emitted = [what for what in emitted if is_new("", what)]
    addressed = [each for each in addressed if each[2] or is_new(each[0].path, each[1])]
    if record and new:
        log.save(replace(log.new(StepKind.SENT, "", None), status=StepStatus.DONE, result=b"".join(new)))
    return emitted, addressed


def _hash(path: str, what: Outgoing) -> bytes:
    route, type_id, body, *_ = what
    try:  # By value: a set's order differs between processes, and a class may gain a field.
        return fingerprint((path, route, codec_of(known_classes[type_id]).decode(body)))[:_HASH_BYTES]
    except Exception:  # Nothing may fail here, and a message's own `__post_init__` may raise anything.
        return fingerprint((path, route, body))[:_HASH_BYTES]
