import logging
import os

import pytest

from tests.programs import need

# Saved lanes would carry state from one test run to the next.
os.environ["COLONY_LANE_QUOTA"] = "0"


@pytest.fixture(autouse=True)
def default_log_levels():
    """`colony run` sets log levels for its process, which the next test must not inherit."""
    yield
    for name in ("colony.edits", "colony.llm"):
        logging.getLogger(name).setLevel(logging.NOTSET)


@pytest.fixture
def bwrap():
    return need("bwrap")
