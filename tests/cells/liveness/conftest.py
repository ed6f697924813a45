import pytest

from tests.cells.liveness.nodes import Node
from tests.cells.liveness.rig import Nats


@pytest.fixture
def nats(tmp_path):
    """Not started yet."""
    server = Nats(tmp_path)
    yield server
    server.kill()


@pytest.fixture
def nodes(tmp_path):
    """Three, not started yet."""
    three = [Node(tmp_path, name) for name in "abc"]
    yield three
    for node in three * 2:  # One may have relaunched another meanwhile.
        node.kill()
