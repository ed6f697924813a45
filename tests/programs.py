"""Finding the optional programs that some tests need."""

import os
import shutil

import pytest


def need(program: str) -> str:
    """Return the program's path. Without it the test is skipped, or fails in CI."""
    __tracebackhide__ = True  # So that a skip is listed under its test.
    if not (path := shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")):
        (pytest.fail if os.environ.get("COLONY_CI") else pytest.skip)(f"{program} is not installed")
    return path
