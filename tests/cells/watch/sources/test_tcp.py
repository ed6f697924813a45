import socket
from functools import partial

import anyio
import pytest
import trio

from cells.watch.sources.endpoints import Endpoints
from cells.watch.sources.tcp import Port
from tests.cells.watch.sources.looks import failing, look


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_closed_port_is_down_with_its_cause_and_an_open_one_answers(backend):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as listening:
        closed.bind(("127.0.0.1", 0))
        bad, good = (f"127.0.0.1:{each.getsockname()[1]}" for each in (closed, listening))
        probe = Endpoints(http=[f"http://{bad}/"], tcp=[Port(bad, severity="critical"), good])
        page, down, up = anyio.run(look, probe, backend=backend)
    assert (failing(down), failing(up), up.blind) == ([("tcp", "critical")], [], None)
    assert down.checks[0].summary == f"{bad} is down: Connection refused"
    assert page.checks[0].summary == f"http://{bad}/ is down: Connection refused"


@pytest.mark.parametrize(
    ("pieces", "said"),
    [
        ([b"+PO", b"NG\r\n"], "answers"),
        ([b"-LOADING\r\n"], "lacks the text '+PONG': it says '-LOADING'"),
        ([], "is down: it closes the connection with no answer"),
    ],
)
async def test_the_answer_must_hold_the_text(nursery, pieces, said):
    async def answer(stream):
        assert await stream.receive_some() == b"PING\r\n"
        for piece in pieces:
            await stream.send_all(piece)

    [listener] = await nursery.start(partial(trio.serve_tcp, answer, 0, host="127.0.0.1"))
    address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
    [reading] = await look(Endpoints(tcp=[Port(address, "PING\r\n", "+PONG")]))
    assert (reading.checks[0].summary, bool(failing(reading))) == (f"{address} {said}", said != "answers")


async def test_a_port_that_stays_silent_is_down(monkeypatch):
    monkeypatch.setattr("cells.watch.sources.tcp.TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        [reading] = await look(Endpoints(tcp=[Port(f"127.0.0.1:{silent.getsockname()[1]}", contains="SSH")]))
    assert failing(reading) and "no answer within" in reading.checks[0].summary


@pytest.mark.parametrize(
    "address", ["localhost", "5432", "db:http", "tcp://db:1", "db:0", "db:70000", "::1:22"]
)
def test_an_address_needs_a_host_and_a_port(address):
    with pytest.raises(ValueError, match="is not a host and port"):
        Endpoints(tcp=[address])
