"""Idempotency keys: a message that is sent again with the same key is not delivered twice."""

from collections.abc import Callable

from colony.errors import Undeliverable
from colony.ledger.committer import Committer
from colony.ledger.records import IdempotencyRecord, StoredMessage
from colony.ledger.runtime_reader import RuntimeReader
from colony.message_types import known_classes, renamed_classes
from colony.messages import Message
from colony.renames import all_names
from colony.runtime.outgoing import Outgoing
from colony.values import codec_of, fingerprint, hashed_name, plain, under_every_name

KEPT_SECONDS = 7 * 86400
"""How long a key is kept after its message is handled. Before that, it never expires."""
MAX_CHARACTERS = 255
_HASH_BYTES = 16


def checked_name(name: object) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_CHARACTERS):
        raise ValueError(
            f"an idempotency key is 1 to {MAX_CHARACTERS} printable characters, not {name!r:.80}"
        )
    return str.__str__(name)


def digest_of(payload: Outgoing, handled: type[Message] | None) -> bytes:
    """Return two hashes, either of which may match: one needs no class, one survives an added field.

    They are followed by the hashes that the message has under its type's other names, which are not stored.
    """
    route, type_id, body, *_ = payload
    cls, content = handled or known_classes.get(type_id) or renamed_classes.get(route), body
    by_value: list[bytes] = []
    try:
        content = plain(body)
        if cls:
            message = codec_of(cls).decode(body)
            by_value = under_every_name(lambda: fingerprint((hashed_name(cls), message)))
    except Exception:  # The message's turn will say what is wrong with it.
        pass
    names = dict.fromkeys((route, *(all_names(cls) if cls else ())))
    try:
        first, *others = (fingerprint((name, content)) for name in names)
    except TypeError:
        first, *others = (fingerprint((name, body)) for name in names)
    return b"".join(x[:_HASH_BYTES] for x in (first, *(by_value or [first]), *others))


def _hashes(digest: bytes) -> set[bytes]:
    return {digest[at : at + _HASH_BYTES] for at in range(0, len(digest), _HASH_BYTES)}


class Idempotency:
    def __init__(self, committer: Committer, reader: RuntimeReader, clock: Callable[[], float]) -> None:
        self._committer = committer
        self._reader = reader
        self._clock = clock

    def first(self, node: int, path: str, key: str, name: str, digest: bytes) -> IdempotencyRecord | None:
        """Return the record of the first message with this key. Raises `Undeliverable` if it differs."""
        reader = self._reader
        if (found := reader.idempotent(node, path, key, name)) is None:
            return None
        if found.expires < self._clock() and not (
            reader.is_waiting(found.message) or reader.dead_letter(found.message)
        ):
            return None
        if _hashes(found.digest).isdisjoint(_hashes(digest)):
            why = (
                f"the idempotency key {name!r} was used for another message to {path}, number {found.message}"
            )
            raise Undeliverable("idempotency_mismatch", why)
        return found

    def record(self, message: StoredMessage, node: int, name: str, digest: bytes, *, told: bool) -> None:
        message.keeps_reply = True
        where, expires = (node, message.target, message.key, name), self._clock() + KEPT_SECONDS
        record = IdempotencyRecord(message.id, *where, digest[: 2 * _HASH_BYTES], told, expires)
        self._committer.edit().add_idempotent(record)

    def keep_reply(self, message: int, reply: bytes) -> None:
        self._committer.edit().set_reply(message, self._clock() + KEPT_SECONDS, reply)
