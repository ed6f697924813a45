"""The JSON Schema of a pydantic model, with the constraints that pydantic checks and leaves out of its own.

Keywords that start with `x-` are for the grammar alone.
"""

import re
from datetime import date, datetime, timedelta
from typing import Any, TypeGuard

from pydantic import BaseModel, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from colony.llm.errors import InvalidValue

_BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
_KEYS = {
    "int": "^(0|-?[1-9][0-9]{0,18})$",
    "float": r"^-?(0|[1-9][0-9]{0,18})(\.[0-9]{1,17})?$",
    "bool": "^(true|false)$",
}


def is_model(value: object) -> TypeGuard[type[BaseModel]]:
    return isinstance(value, type) and issubclass(value, BaseModel)


def json_schema(model: type[BaseModel]) -> dict[str, Any]:
    try:
        return model.model_json_schema(schema_generator=_Generator)
    except PydanticUserError as error:
        raise InvalidValue(f"{model.__name__} has no JSON Schema: {error.message}") from error


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        """A title made from the field's name only lengthens the prompt."""
        return False

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        # pydantic writes the bounds of a union, or those after a validator, under its own names.
        out = super().generate_inner(schema)
        for name in _BOUNDS.keys() & out.keys():
            if isinstance(out[name], int | float):
                out[_BOUNDS[name]] = out.pop(name)
        return out

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        """A number only. pydantic also offers a string, to which it gives none of the constraints."""
        given: dict[str, Any] = dict(schema)
        out: JsonSchemaValue = {"type": "number"}
        out |= {
            keyword: float(given[name]) for name, keyword in _BOUNDS.items() if given.get(name) is not None
        }
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        if digits is not None and places is not None:
            limit = 10 ** max(digits - places, 0)
            out["exclusiveMinimum"] = max(out.get("exclusiveMinimum", -limit), -limit)
            out["exclusiveMaximum"] = min(out.get("exclusiveMaximum", limit), limit)
        if places is not None:
            out.setdefault("multipleOf", float(f"1e-{places}"))
        return out

    def date_schema(self, schema: core_schema.DateSchema) -> JsonSchemaValue:
        return super().date_schema(schema) | _date_bounds(dict(schema))

    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        return _with_zone(super().datetime_schema(schema), schema.get("tz_constraint")) | _date_bounds(
            dict(schema)
        )

    def time_schema(self, schema: core_schema.TimeSchema) -> JsonSchemaValue:
        return _with_zone(super().time_schema(schema), schema.get("tz_constraint"))

    def url_schema(self, schema: core_schema.UrlSchema) -> JsonSchemaValue:
        return super().url_schema(schema) | _schemes(schema.get("allowed_schemes"))

    def multi_host_url_schema(self, schema: core_schema.MultiHostUrlSchema) -> JsonSchemaValue:
        return super().multi_host_url_schema(schema) | _schemes(schema.get("allowed_schemes"))

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        out = super().dict_schema(schema)
        keys = schema.get("keys_schema")
        if keys and keys["type"] in _KEYS:
            out["propertyNames"] = {"pattern": _KEYS[keys["type"]]}
        return out


def _with_zone(out: JsonSchemaValue, constraint: Any) -> JsonSchemaValue:
    """JSON Schema's times all have a zone. pydantic's may have none, and a model should not make one up."""
    if constraint == "naive":
        return out | {"format": f"{out['format']}-local"}  # OpenAPI's name.
    return out if constraint is not None else out | {"x-format": f"{out['format']}-any"}


def _date_bounds(schema: dict[str, Any]) -> JsonSchemaValue:
    """Return the date bounds. The time of day is left to validation."""
    out = {"x-when": schema["now_op"]} if schema.get("now_op") else {}
    for name, keyword, days in (
        ("ge", "formatMinimum", 0),
        ("gt", "formatMinimum", 1),
        ("le", "formatMaximum", 0),
        ("lt", "formatMaximum", -1),
    ):
        if isinstance(bound := schema.get(name), date):
            out[keyword] = (bound if isinstance(bound, datetime) else bound + timedelta(days)).isoformat()
    return out


def _schemes(schemes: list[str] | None) -> JsonSchemaValue:
    return {"pattern": f"^({'|'.join(map(re.escape, schemes))})://\\S*$"} if schemes else {}
