"""Redacting the values of environment variables from text that is stored or shown."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from colony.door.substitution import variables_in

SHORTEST_SECRET = 8
"""A shorter value may match other text by chance. It is redacted only if it is named as a secret."""

_NAMES_A_SECRET = re.compile(
    r"(?i:token|password|passwd|passphrase|passcode|secret|credentials?|cookie|authorization|apikey)[\d_]*$"
    r"|(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:key|pass|pwd?|pin|auth)[\d_]*$"
)
_URL_PASSWORD = re.compile(r"://[^/@\s]*:\$\{(\w+)[^}]*\}@")
_WORD_START = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
"""Also after an escape, as in a repr or a URL."""


def scrub_secrets(text: str, params: Any, environ: Mapping[str, str]) -> str:
    """Redact the values of the environment variables that the params name.

    A short value is redacted only where it is a whole word, and only if it is named as a secret.
    """
    values = {name: environ.get(name, "") for name in variables_in(params)}
    text = scrub(text, {name: value for name, value in values.items() if len(value) >= SHORTEST_SECRET})
    if not (
        short := {name: x for name, x in values.items() if len(x.strip()) > 0 and len(x) < SHORTEST_SECRET}
    ):
        return text
    secrets = {*filter(_NAMES_A_SECRET.search, short), *_in_secret_params(params)}
    names = {form: name for name in short if name in secrets for form in _written_forms(short[name])}
    if not any(form in text for form in names):
        return text
    words = "|".join(map(_whole_word, sorted(names, key=len, reverse=True)))
    return re.sub(words, lambda found: f"${{{names[found[0]]}}}", text)


def _in_secret_params(params: Any) -> Iterator[str]:
    """Yield the variables in a param that is named as a secret, and those that are a URL's password."""
    if isinstance(params, str):
        yield from _URL_PASSWORD.findall(params)
    elif isinstance(params, dict):
        for name, value in params.items():
            yield from variables_in(value) if _NAMES_A_SECRET.search(str(name)) else _in_secret_params(value)
    elif isinstance(params, list | tuple):
        for value in params:
            yield from _in_secret_params(value)


def _whole_word(text: str) -> str:
    return _WORD_START * text[0].isalnum() + re.escape(text) + r"(?![^\W_])" * text[-1].isalnum()


def scrub(text: str, variables: Mapping[str, str]) -> str:
    """Replace each variable's value by `${NAME}`, since the text will be stored in the ledger."""
    for name, value in sorted(variables.items(), key=lambda variable: -len(variable[1])):
        for form in _written_forms(value) if value else ():
            text = text.replace(form, f"${{{name}}}")
    return text


def _written_forms(value: str) -> list[str]:
    """Return the forms that a value has in a traceback, in JSON and in a URL, longest first."""
    quoted = repr(value), json.dumps(value), json.dumps(value, ensure_ascii=False)
    data = value.encode(errors="surrogateescape")
    forms = {*(x[1:-1] for x in quoted), quote(data), quote(data, safe=""), quote_plus(data), value}
    return sorted(forms, key=len, reverse=True)
