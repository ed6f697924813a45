"""Migrations: bringing a stored state or row up to the version of its class. No I/O.

A value's version is the number of migrations that its class had when it was written. From version 1 on the
value is wrapped in a MessagePack extension that holds the number, so the two are always stored together, and
code that knows nothing of versions cannot read it.
"""

from collections.abc import Sequence
from dataclasses import is_dataclass
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from colony.codec import encode, from_extension
from colony.messages import Migration, State
from colony.model_unions import is_model
from colony.values.checked_codec import codec_of
from colony.values.packing import MAX_VERSION, is_map, join_array, join_map, split_version
from colony.values.untyped import decode_untyped


class NewerVersion(ValueError):
    """The value was written by a class with more migrations."""


def check_migrations(owner: str, migrations: object, cls: Any) -> None:
    if not (
        isinstance(migrations, tuple) and len(migrations) <= MAX_VERSION and all(map(callable, migrations))
    ):
        raise TypeError(
            f"the migrations of {owner} are a tuple of up to {MAX_VERSION:,} functions, "
            f"as in `(to_cents,)`; not {migrations!r:.80}"
        )
    if migrations and isinstance(cls, type) and issubclass(cls, Struct) and cls.__struct_config__.array_like:
        raise TypeError(f"{owner} has migrations, which take fields by name, so it cannot be array_like")


def migrations_of(cls: type[State]) -> tuple[Migration, ...]:
    """A state may have a field of that name, and then has none."""
    return () if "migrations" in cls.__struct_fields__ else cls.migrations


def migrated(stored: bytes, migrations: Sequence[Migration]) -> bytes:
    """Return the value as the last version has it, without its number. Raises `ValueError`."""
    version, data = split_version(stored)
    if version == len(migrations):
        return data
    if version > len(migrations):
        raise NewerVersion(
            f"it was written by newer code, after migration {version}, and this code has "
            f"{len(migrations) or 'no'} migration{'s' * (len(migrations) != 1)}"
        )
    if not is_map(data):
        raise ValueError("it is stored without the names of its fields, which a migration needs")
    untyped = _UntypedCodec()
    fields = untyped.decode(data)
    for number, migration in enumerate(migrations[version:], version + 1):
        name = f"migration {number}, {getattr(migration, '__name__', type(migration).__name__)},"
        try:
            fields = migration(fields)
        except Exception as error:  # It is the user's, and may raise anything.
            raise ValueError(f"{name} raised {type(error).__name__}: {error}") from error
        if not isinstance(fields, dict):
            raise ValueError(
                f"{name} must return a dict of the fields, and returned a {type(fields).__name__}"
            )
    try:
        return untyped.encode(fields)
    except Exception as error:  # A model's serializer may raise anything.
        raise ValueError(f"what its migrations return cannot be stored: {error}") from error


class _UntypedCodec:
    """Decodes and encodes a value without its class.

    A tuple or a date in an `Any` field is stored with a tag, and one in a typed field without. So only those
    that came with a tag get one again.
    """

    def __init__(self) -> None:
        self._tagged: dict[int, Any] = {}
        self._decoder = msgspec.msgpack.Decoder(ext_hook=self._from_extension)

    def _from_extension(self, code: int, data: memoryview) -> Any:
        value = from_extension(code, data)
        return self._tagged.setdefault(id(value), value)

    def decode(self, data: bytes) -> Any:
        return decode_untyped(data, self._decoder.decode)

    def encode(self, value: Any) -> bytes:
        cls = type(value)
        if id(value) in self._tagged:
            return codec_of(Any).store(value)
        if isinstance(value, dict):
            return join_map([(self.encode(key), self.encode(each)) for key, each in value.items()])
        if isinstance(value, list | tuple | set | frozenset):
            return join_array([self.encode(each) for each in value])
        if isinstance(value, Struct | datetime) or is_model(cls) or is_dataclass(cls):
            return codec_of(cls).store(value)
        return encode(value)
