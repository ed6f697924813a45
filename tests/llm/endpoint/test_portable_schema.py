import random
import re

import pytest
from rstr.xeger import Xeger

from colony.llm.endpoint.portable_schema import portable


def rewritten(pattern):
    return portable({"properties": {"a": {"pattern": pattern}}})["properties"]["a"].get("pattern")


@pytest.mark.parametrize(
    ("pattern", "example"),
    [
        (r"^INC-\d{4}$", "INC-1234"),
        (r"^[\w.+-]+@[^\s@]+\.(?:com|org)\Z", "a.b+c@d-e.org"),
        (r"^\(?\d{3}\)?[-\s]\D\S\W.*?$", "(555) a!-, then"),
        (r"^(?P<path>\/[^/-]{1,9})+$", "/var/log"),
        (r"error|fail", "an error here"),
        (r"^[A-Z]", "Paris"),
    ],
)
def test_a_pattern_is_narrowed_to_what_needs_no_escape_in_json_or_in_a_grammar(pattern, example):
    narrower = rewritten(pattern)
    assert re.fullmatch(narrower, example)
    assert not re.search(r"\\[dwsDWSZ/]|(?<!\\)\(\?", narrower)
    write = Xeger(random.Random(0)).xeger
    for text in (write(narrower) for _ in range(50)):
        assert re.search(pattern, text)
        assert not re.search(r'["\\\x00-\x1f]', text)


@pytest.mark.parametrize(
    "pattern", [r"^\bA\b$", r"^(?!a)\w$", r"(?i)^a$", r"^a$|^b$", r'^"a"$', r"^[ -~]$", r"^\p{L}$", r"^a\nb$"]
)
def test_a_pattern_that_cannot_be_rewritten_is_left_to_validation(pattern):
    assert rewritten(pattern) is None


def test_a_length_beyond_llama_cpp_s_repetitions_is_left_to_validation():
    schema = {"prefixItems": [{"maxLength": 2083}, {"maxLength": 80}], "default": {"maxLength": 5000}}
    assert portable(schema) == schema | {"prefixItems": [{}, {"maxLength": 80}]}
