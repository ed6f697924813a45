import pytest

from tests.cells.liveness.rig import Nats


@pytest.fixture
def nats(tmp_path):
    """Not started yet."""
    server = Nats(tmp_path)
    yield server
    server.kill()
