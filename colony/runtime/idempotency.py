"""Idempotency keys: a message that is sent again with the same one is the first message."""

from collections.abc import Callable

from colony.errors import Undeliverable
from colony.ledger.committer import Committer
from colony.ledger.reader import Reader
from colony.ledger.records import Idempotent, StoredMessage
from colony.message_types import known_classes
from colony.messages import Message
from colony.runtime.outgoing import Outgoing
from colony.values import codec_of, fingerprint, plain

KEPT_SECONDS = 7 * 86400
"""From when the message is handled. Until then the key is kept for however long."""
MAX_CHARACTERS = 255
_HASH_BYTES = 16


def checked_name(name: object) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_CHARACTERS):
        raise ValueError(
            f"an idempotency key is 1 to {MAX_CHARACTERS} printable characters, not {name!r:.80}"
        )
    return str.__str__(name)


def digest_of(what: Outgoing, handled: type[Message] | None) -> bytes:
    """Two hashes, of which either may match: one needs no class, and one outlasts a field's being added."""
    route, type_id, body, *_ = what
    by_value = as_sent = fingerprint((route, body))
    try:
        as_sent = by_value = fingerprint((route, plain(body)))
        if cls := handled or known_classes.get(type_id):
            by_value = fingerprint((route, codec_of(cls).decode(body)))
    except Exception:  # The message's turn will say what is wrong with it.
        pass
    return as_sent[:_HASH_BYTES] + by_value[:_HASH_BYTES]


class Idempotency:
    def __init__(self, committer: Committer, reader: Reader, clock: Callable[[], float]) -> None:
        self._committer = committer
        self._reader = reader
        self._clock = clock

    def first(self, path: str, key: str, name: str, digest: bytes) -> Idempotent | None:
        """Return the record of the message that had this key. Raises `Undeliverable` if that was another."""
        reader = self._reader
        if (found := reader.idempotent(path, key, name)) is None:
            return None
        if found.expires < self._clock() and not (
            reader.is_waiting(found.message) or reader.dead_letter(found.message)
        ):
            return None
        if not (found.digest.startswith(digest[:_HASH_BYTES]) or found.digest.endswith(digest[_HASH_BYTES:])):
            why = (
                f"the idempotency key {name!r} was used for another message to {path}, number {found.message}"
            )
            raise Undeliverable("idempotency_mismatch", why)
        return found

    def record(self, message: StoredMessage, name: str, digest: bytes, *, told: bool) -> None:
        message.keeps_reply = True
        where, expires = (message.target, message.key, name), self._clock() + KEPT_SECONDS
        self._committer.edit().add_idempotent(Idempotent(message.id, *where, digest, told, expires))

    def keep_reply(self, message: int, reply: bytes) -> None:
        self._committer.edit().set_reply(message, self._clock() + KEPT_SECONDS, reply)
