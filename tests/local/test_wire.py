from typing import get_args

from colony.local.wire import Request


def test_the_tags_are_those_that_other_versions_send():
    tags = {request.__struct_config__.tag for request in get_args(Request)}
    assert tags >= {
        "Apply", "Revert", "Send", "Forget", "ListCatalog",
        "GetHealth", "RetryMessages", "DropMessages", "GiveUp",
    }  # fmt: skip
