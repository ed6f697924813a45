"""What `Model.answer` takes as a schema, and how an answer is checked against it.

pydantic and jsonschema are imported at first use, since a colony may well call no model.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from colony.llm.errors import InvalidValue

if TYPE_CHECKING:
    from pydantic import BaseModel


class AnswerSchema:
    name: str
    json_schema: dict[str, Any]
    read: Callable[[str], Any]
    """Raises ValueError unless the text is JSON that follows the schema."""

    def __init__(self, schema: type[BaseModel] | Mapping[str, Any]) -> None:
        if isinstance(schema, Mapping):
            from colony.llm.raw_schema import parse_raw_schema

            raw = parse_raw_schema(schema)
            self.name, self.json_schema, self.read = "document", json.loads(raw.text), raw.read
            return
        from colony.llm.pydantic_schema import is_model, json_schema

        if not is_model(schema):
            raise InvalidValue(
                f"{schema!r:.80} is not a schema; pass a pydantic model's class, or a JSON Schema as a dict"
            )
        self.name, self.json_schema, self.read = (
            schema.__name__,
            json_schema(schema),
            schema.model_validate_json,
        )
