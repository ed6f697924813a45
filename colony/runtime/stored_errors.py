"""Serializing an exception, so that a later attempt can raise it again. No I/O, and no import."""

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from colony.codec import decoder, encode
from colony.message_types import full_name
from colony.values import codec_of

_MAX_VALUE_BYTES = 16 << 10
_OF_AN_OS_ERROR = "errno", "strerror", "filename"
_NOTE = (
    "An earlier attempt caught this error and went on, so it is replayed, with only its plain attributes. "
    "To keep more of it, catch it in the step's function and return what you need."
)

Values = dict[str, bytes]
_decode = decoder(tuple[list[str], bytes | None, str, Values, dict[str, Values]])


def stored_error(error: BaseException) -> bytes:
    """Keep its classes, its plain attributes, and those of objects that it holds, such as a response."""
    attributes = dict(vars(error))
    if isinstance(error, OSError):
        attributes |= {name: value for name in _OF_AN_OS_ERROR if (value := getattr(error, name)) is not None}
    plain = _plain(attributes)
    others = {name: x for name, x in attributes.items() if name not in plain and hasattr(x, "__dict__")}
    objects = {name: _plain(dict(vars(x))) for name, x in others.items()}
    classes = [full_name(cls) for cls in type(error).__mro__]
    text = ""
    with suppress(Exception):
        text = str(error)[:_MAX_VALUE_BYTES].encode(errors="replace").decode()
    return encode((classes, _plain({"args": error.args}).get("args"), text, plain, objects))


def rebuilt_error(data: bytes) -> BaseException:
    """Rebuild an exception, as the nearest of its classes that is loaded and needs no arguments."""
    classes, args, text, plain, objects = _decode(data)
    known, error = _exception_classes(), Exception()
    for cls in filter(None, map(known.get, classes)):
        with suppress(TypeError):
            error = cls.__new__(cls)
            break
    error.args = codec_of(Any).decode(args) if args else (text,)
    held = {name: SimpleNamespace(**_read(values)) for name, values in objects.items()}
    for name, value in (held | _read(plain)).items():
        with suppress(AttributeError):
            setattr(error, name, value)
    error.add_note(_NOTE)
    return error


def _plain(attributes: dict[str, Any]) -> Values:
    kept = {}
    for name, value in attributes.items():
        with suppress(TypeError, ValueError):
            if len(data := codec_of(Any).store(value)) <= _MAX_VALUE_BYTES:
                kept[name] = data
    return kept


def _read(values: Values) -> dict[str, Any]:
    return {name: codec_of(Any).decode(data) for name, data in values.items()}


def _exception_classes() -> dict[str, type[Exception]]:
    known, todo = {}, [Exception]
    while todo:
        cls = todo.pop()
        known[full_name(cls)] = cls
        todo += cls.__subclasses__()
    return known
