import pytest

from tests.cells.alerts.sinks.services import Mail, Web, real_ntfy, serving
from tests.programs import need


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def web():
    with serving(Web()) as server:
        yield server


@pytest.fixture
def mail():
    with serving(Mail()) as server:
        yield server


@pytest.fixture
def ntfy(tmp_path):
    with real_ntfy(need("ntfy"), tmp_path) as server:
        yield server
