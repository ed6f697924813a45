import json
from urllib.parse import quote, quote_plus

import pytest

from colony.door.secrets import scrub_secrets

SECRET = 'päss "word"/12\n34'


@pytest.mark.parametrize("written", [str, repr, json.dumps, quote, quote_plus, lambda x: quote(x, safe="")])
def test_a_variables_value_is_redacted_however_it_was_written(written):
    scrubbed = scrub_secrets(written(SECRET), {"login": "${KEY}"}, {"KEY": SECRET})
    assert scrubbed.strip("'\"") == "${KEY}"


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("DB_PASSWORD", {"login": "${DB_PASSWORD}"}),
        ("PGPASSWORD", {"login": "${PGPASSWORD:-none}"}),
        ("X", {"apiKey": "${X}"}),
        ("X", {"servers": [{"pin": "${X}"}]}),
        ("X", {"headers": {"Authorization": "Bearer ${X}"}}),
        ("X", {"url": "postgres://ada:${X}@db/shop"}),
    ],
)
def test_a_short_secret_is_redacted_as_a_whole_word(name, params):
    text = r"'ab12' ada:ab12@db a\nab12 a%3Aab12 crab12 ab123"
    expected = r"'$' ada:$@db a\n$ a%3A$ crab12 ab123".replace("$", f"${{{name}}}")
    assert scrub_secrets(text, params, {name: "ab12"}) == expected


@pytest.mark.parametrize("name", ["PORT", "MAX_TOKENS", "TOKEN_LIMIT", "MONKEY", "EMPTY_PASSWORD"])
def test_a_short_value_that_is_no_secret_stays(name):
    environ = {name: "80", "EMPTY_PASSWORD": ""}
    assert scrub_secrets("line 80, in f", {name.lower(): f"${{{name}}}"}, environ) == "line 80, in f"
