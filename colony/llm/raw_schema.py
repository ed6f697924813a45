"""Check a JSON Schema that the caller wrote, and validate answers against it."""

import functools
import json
import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

import referencing
import referencing.exceptions
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match

from colony.llm.errors import InvalidValue
from colony.llm.schema_refs import MAX_PARTS, parts, resolve

MAX_BYTES = 2**20


class RawSchema:
    def __init__(self, text: str) -> None:
        self.text = text
        schema = json.loads(text)
        draft = validators.validator_for(schema, Draft202012Validator)
        _check_parts(schema)
        draft.check_schema(schema)
        # At a reference to a root that names its draft, jsonschema would go back to the plain validator.
        schema.pop("$schema", None)
        # An empty registry, because the default one fetches remote references.
        self._validator = _with_exact_multiples(draft)(
            schema, registry=referencing.Registry(), format_checker=draft.FORMAT_CHECKER
        )

    def read(self, text: str) -> Any:
        try:
            document = json.loads(text, parse_float=_finite, parse_constant=_finite)
            error = best_match(self._validator.iter_errors(document))
        except RecursionError:
            raise ValueError("it is nested too deeply, or its schema refers to itself without end") from None
        except referencing.exceptions.Unresolvable as failure:
            raise InvalidValue(f"the schema's reference {failure.ref!r:.80} points to no schema") from None
        if error:
            raise ValueError(f"at {error.json_path}, {error.message:.300}")
        return document


_cached = functools.lru_cache(64)(RawSchema)


def parse_raw_schema(schema: Mapping[str, Any]) -> RawSchema:
    try:
        text = json.dumps(schema, allow_nan=False, default=_as_dict)
        if len(text) > MAX_BYTES:
            raise ValueError(f"it has {len(text):,} bytes, and the limit is {MAX_BYTES:,}")
        return _cached(text)
    except SchemaError as error:
        cause = f"at {error.json_path}, {error.message:.300}"
    except RecursionError:
        cause = "it is nested too deeply"
    except (AttributeError, TypeError, ValueError) as error:
        cause = str(error)
    raise InvalidValue(f"the JSON Schema is not usable: {cause}")


def _as_dict(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{value!r:.80} is not JSON")
    return dict(value)


def _check_parts(schema: dict[str, Any]) -> None:
    """Run this before validating against the draft, which is too slow for a very large schema."""
    for count, part in enumerate(parts(schema), 1):
        if count > MAX_PARTS:
            raise ValueError(f"it has over {MAX_PARTS} parts")
        for key in part.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
            resolve(schema, part[key])


@functools.cache
def _with_exact_multiples(draft: Any) -> Any:
    return validators.extend(draft, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]


def _multiple_of(validator: Any, step: float, value: Any, _: object) -> Iterator[ValidationError]:
    """jsonschema divides floats, and finds that 0.3 is no multiple of 0.1."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value} is not a multiple of {step}")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text:.40} is no finite number")
    return number
