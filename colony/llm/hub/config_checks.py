"""Reading a repository's JSON settings, and refusing those that would not convert exactly."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from colony.llm.errors import ModelError

T = TypeVar("T")

Allowed = Mapping[str, list[Any]]
"""For each setting's dotted path, the values that convert. None stands for absent."""
Metadata = dict[str, Any]
"""A GGUF's keys and their values."""


def require(document: Any, allowed: Allowed, what: str) -> None:
    for path, values in allowed.items():
        if (found := at(document, path)) not in values:
            wanted = " or ".join(
                json.dumps(value) for value in [v for v in values if v is not None] or [None]
            )
            raise conversion_error(f"its {what} has {path} = {json.dumps(found):.200}, not {wanted}")


def at(document: Any, path: str) -> Any:
    for key in path.split("."):
        if isinstance(document, list):
            document = {str(index): item for index, item in enumerate(document)}
        document = document.get(key) if isinstance(document, dict) else None
    return document


def read_as(kind: type[T], document: dict[str, Any], what: str) -> T:
    try:
        return msgspec.convert({key: value for key, value in document.items() if value is not None}, kind)
    except msgspec.ValidationError as error:
        raise conversion_error(f"its {what} is not as expected ({error})") from error


def conversion_error(reason: str) -> ModelError:
    return ModelError(f"it cannot be converted, because {reason}; name a GGUF build of it instead")
