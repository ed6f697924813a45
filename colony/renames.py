"""`renamed_from`: the names that a cell's or a message's class had before."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from msgspec import Struct

MAX_OLD_NAMES = 16

_cache: WeakKeyDictionary[type, tuple[str, ...]] = WeakKeyDictionary()


def old_names(cls: type) -> tuple[str, ...]:
    """Return a class's own `renamed_from`, or raise `TypeError`. A subclass is another type, and has none."""
    if (names := _cache.get(cls)) is None:
        names = _cache[cls] = _declared(cls) if issubclass(cls, Struct) else ()
    return names


def all_names(cls: type) -> tuple[str, ...]:
    return cls.__name__, *old_names(cls)


def _declared(cls: type[Struct]) -> tuple[str, ...]:
    defaults = dict(zip(cls.__struct_fields__[::-1], cls.__struct_defaults__[::-1], strict=False))
    if isinstance(default := defaults.get("renamed_from"), tuple) and default:
        raise TypeError(f"{cls.__name__}.renamed_from has become a field; annotate it only as a ClassVar")
    names = () if "renamed_from" in cls.__struct_fields__ else vars(cls).get("renamed_from", ())
    if not (
        isinstance(names, tuple)
        and len(names) <= MAX_OLD_NAMES
        and all(isinstance(name, str) and name.replace("-", "_").isidentifier() for name in names)
    ):
        raise TypeError(
            f"{cls.__name__}.renamed_from is a tuple of up to {MAX_OLD_NAMES} names, "
            f"as in `renamed_from = ('Old',)`; not {names!r:.80}"
        )
    return tuple(dict.fromkeys(names))


def by_old_name(classes: Iterable[tuple[str, type]]) -> dict[str, type]:
    """Take classes with their present names. Raises `TypeError` if a name could stand for two of them."""
    named = list(classes)
    in_use, claims = dict(named), dict[str, tuple[str, type]]()
    for name, cls in named:
        for old in old_names(cls):
            if old in in_use:
                user = in_use[old]
                raise TypeError(
                    f"{name} is renamed_from {old!r}, but {user.__module__}.{user.__qualname__} still has "
                    "that name; delete or rename that class, or drop the name from renamed_from"
                )
            if (other := claims.setdefault(old, (name, cls))[0]) != name:
                raise TypeError(
                    f"{other} and {name} are both renamed_from {old!r}; only one can take its data"
                )
    return {old: cls for old, (_, cls) in claims.items()}
