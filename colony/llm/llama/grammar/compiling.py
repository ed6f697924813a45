"""Compile a JSON Schema to an llguidance grammar, or explain why that fails. This needs no model."""

import functools
import json
import re

from llguidance import LLMatcher

from colony.llm.errors import InvalidValue
from colony.llm.llama.grammar.narrowing import Schema, narrow

# Models usually write a space after a comma or colon. Allow only one, to prevent endless whitespace.
_JSON_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ?",
    "key_separator": ": ?",
    "json_allow_general_unicode_escapes": True,
}
EMBEDDED = "\0"  # Around each schema in a grammar's text. JSON and Lark write this character escaped.
_CAUSE = re.compile(r"(?:at \S+: )?(?:failed to compile JSON schema: )?(.*?)(?:\n +\d+ \| |\Z)", re.DOTALL)


def json_rule(schema: Schema) -> str:
    """Return a Lark expression for the JSON documents of a schema, for `Grammar` to parse."""
    return f"{EMBEDDED}{json.dumps({**narrow(schema), 'x-guidance': _JSON_OPTIONS})}{EMBEDDED}"


def check_schema(schema: Schema) -> None:
    """Raise `InvalidValue` if no grammar can enforce the schema."""
    _check(json.dumps(schema))


@functools.lru_cache(64)
def _check(schema: str) -> None:
    lark = f"start: %json {json_rule(json.loads(schema)).strip(EMBEDDED)}"
    if error := LLMatcher.validate_grammar(lark):
        raise unsupported_schema_error(error)


def unsupported_schema_error(error: str) -> InvalidValue:
    return InvalidValue(
        f"an answer cannot be constrained to this schema: {cause_of(error)}; loosen it and check afterwards"
    )


def cause_of(error: str) -> str:
    found = _CAUSE.match(error)
    assert found
    if found[1].startswith("oneOf"):  # llguidance's message names one of its internal options.
        return "the branches of a 'oneOf' may overlap, which only those of an 'anyOf' can"
    return " ".join(found[1].removesuffix("<non-verbose/>").split())[:300]
