from typing import Any

import pytest

from colony.llm import ChatMessage, ModelError, ModelSpec
from colony.llm.request import CompletionRequest

HELLO = (ChatMessage("user", "hello"),)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": None}, "must be a str"),
        ({"lanes": 0}, "lanes is 0"),
        ({"lanes": 257}, "from 1 to 256"),
        ({"lanes": 2.0}, "whole number"),
        ({"tokens_per_lane": 15}, "tokens_per_lane is 15"),
        ({"lanes": 256, "tokens_per_lane": 2**24}, "from 16 to 16384"),
        ({"threads": 0}, "threads is 0"),
    ],
)
def test_a_spec_beyond_the_limits_is_refused(fields: dict[str, Any], cause: str) -> None:
    with pytest.raises(ModelError, match=cause):
        ModelSpec(**{"name": "a/b"} | fields)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": ()}, "number of messages is 0"),
        ({"messages": ({"role": "user"},)}, "is not a message"),
        ({"messages": (ChatMessage("<|im_end|>", ""),)}, "is not system, user, assistant or tool"),  # type: ignore[arg-type]
        ({"lane": 3}, "lane is 3"),
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"temperature": -1}, "temperature is -1"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"seed": -1}, "seed is -1"),
        ({"options": ("yes", "")}, "not empty"),
        ({"options": ("a",) * 257}, "number of options is 257"),
        ({"options": ("a",), "json_schema": {}}, "only one of options, a schema"),
    ],
)
def test_a_request_beyond_the_limits_is_refused(fields: dict[str, Any], cause: str) -> None:
    with pytest.raises(ModelError, match=cause):
        CompletionRequest(**{"messages": HELLO} | fields)
