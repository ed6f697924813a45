"""Encoding with a round-trip check: a value that would not decode to itself is refused."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from colony.codec import decoder, encode, encode_sorted
from colony.messages import Message, State
from colony.union_annotations import with_model_unions
from colony.values import type_analysis
from colony.values.compare import check_same
from colony.values.parts import MAX_DEPTH, Unstorable, is_secret, parts_of, secret, too_deep
from colony.values.rewrite import Rewrite, Rewriter

Encode = Callable[[Any], bytes]


class Codec:
    """Encodes and decodes the values of one type. Raises `TypeError` for a type that can never be stored.

    `store` raises `TypeError` or `ValueError`, with the path of the field, unless `decode` would give the
    value back. `store_sorted` does the same with dicts and sets in order, so that equal values have equal
    bytes.

    `encode` is `store`, unless the type is `plain`: then it is msgspec's bare encoder. That checks neither
    the value's class nor its fields' types, and its errors name no field. Call `store` to get one that does.
    """

    def __init__(self, wanted: Any) -> None:
        self._name = wanted.__name__ if isinstance(wanted, type) and wanted is not Any else "value"
        try:
            self.decode: Callable[[bytes], Any] = decoder(wanted)
            root = with_model_unions(wanted, inspect.type_info)
            type_analysis.check_storable(root)
        except Unstorable as fault:
            raise fault.named(self._name) from None
        except (TypeError, NameError) as error:
            raise TypeError(f"{self._name} cannot be stored: {error}") from None
        self._trust_equality = type_analysis.equality_suffices(root)
        rewriter = Rewriter(
            tuples_as_lists=_is_subclass(wanted, Message), subclasses_as_plain=not _is_subclass(wanted, State)
        )
        self.plain = type_analysis.loses_nothing(root)
        self.store = self._storer(root, rewriter, encode)
        self.store_sorted = self._storer(root, replace(rewriter, sort=True), encode_sorted)
        self.encode: Encode = encode if self.plain else self.store

    def _storer(self, root: inspect.Type, rewriter: Rewriter, write: Encode) -> Encode:
        first = self._attempt(rewriter.compile(root), write)
        if not any(map(type_analysis.holds_model, (root, *type_analysis.below(root)))):
            return first
        by_name = self._attempt(replace(rewriter, models_by_name=True).compile(root), write)

        def store(value: Any) -> bytes:
            # A model's own JSON comes first: it is what conditions and scripts expect to see.
            with suppress(TypeError, ValueError):
                return first(value)
            return by_name(value)

        return store

    def _attempt(self, rewrite: Rewrite | None, write: Encode) -> Encode:
        decode, trust_equality, name = self.decode, self._trust_equality, self._name

        def store(value: Any) -> bytes:
            try:
                data = write(rewrite(value, 0) if rewrite else value)
            except Unstorable as fault:
                raise fault.named(name) from None
            except Exception as error:  # A model's serializer may raise anything.
                raise _find_unwritable(value, write, error).named(name) from None
            try:
                back = decode(data)
                if not (trust_equality and back == value):
                    check_same(value, back, trust_equality)
            except Unstorable as fault:
                raise fault.named(name) from None
            except RecursionError:
                raise too_deep().named(name) from None
            except Exception as error:  # So may a `__post_init__`.
                raise _unreadable(error).named(name) from None
            return data

        return store


codec_of: Callable[[Any], Codec] = cache(Codec)


def _is_subclass(wanted: Any, base: type) -> bool:
    cls = getattr(wanted, "__origin__", wanted)
    return isinstance(cls, type) and issubclass(cls, base)


def _unreadable(error: Exception) -> Unstorable:
    if not isinstance(error, msgspec.ValidationError):
        return Unstorable(f"reading it back raises {error!r}", ValueError)
    reason, _, path = str(error).partition(" - at `")
    fault = Unstorable(f"it could not be read back: {reason}", ValueError)
    return fault.within(path.partition("$")[2].rstrip("`"))


def _find_unwritable(value: Any, write: Encode, error: Exception) -> Unstorable:
    """Find the innermost part of the value that cannot be encoded."""
    steps: list[str] = []
    seen = {id(value)}
    while len(steps) < MAX_DEPTH and (found := _first_unwritable_part(value, write)):
        step, value, error = found
        steps.append(step)
        if id(value) in seen:
            error = RecursionError()
            break
        seen.add(id(value))
    if is_secret(type(value)):
        fault = secret()
    elif isinstance(error, RecursionError):
        fault = too_deep()
    elif isinstance(error, UnicodeError):
        fault = Unstorable("it is not valid UTF-8; a lone surrogate, for one, is not", ValueError)
    elif isinstance(error, OverflowError) and isinstance(value, int):
        fault = Unstorable("it does not fit in 64 bits; store it as a str or a Decimal", ValueError)
    else:
        fault = Unstorable(str(error), TypeError if isinstance(error, TypeError) else ValueError)
    for step in reversed(steps):
        fault.within(step)
    return fault


def _first_unwritable_part(value: Any, write: Encode) -> tuple[str, Any, Exception] | None:
    for step, part in parts_of(value):
        try:
            write(part)
        except Exception as error:
            return step, part, error
    return None
