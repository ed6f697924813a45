import sys

import pytest


@pytest.fixture
def db(tmp_path):
    yield tmp_path / "colony.db"
    sys.modules.pop("app", None)
