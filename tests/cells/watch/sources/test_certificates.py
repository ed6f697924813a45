import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from cells.watch.sources.certificates import Certificate
from cells.watch.sources.endpoints import Endpoints
from tests.cells.watch.sources.looks import failing, look
from tests.programs import need

DAY = 86400


@pytest.fixture
def issue(tmp_path):
    def make(days):
        file = tmp_path / f"{days}.pem"
        options = (
            f"req -x509 -newkey ed25519 -nodes -subj /CN=box -addext subjectAltName=DNS:box -days {days}"
        )
        command = [need("openssl"), *options.split(), "-keyout", "-", "-out", "-"]
        file.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
        return str(file)

    return make


@pytest.fixture
def served(issue):
    """The address of a TLS server, and the file of its self-signed certificate of 90 days."""
    file, context = issue(90), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)

    def serve():
        with suppress(OSError):
            while True:
                with (
                    listener.accept()[0] as plain,
                    suppress(OSError),
                    context.wrap_socket(plain, True) as tls,
                ):
                    tls.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=serve)).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", file
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()


async def on_day(day, certificate):
    [reading] = await look(Endpoints(certificates=[certificate]), now=time.time() + day * DAY)
    return reading.blind or (*(severity for _, severity in failing(reading)), reading.checks[0].summary)


async def test_a_servers_certificate_warns_turns_critical_and_expires(served):
    address, file = served
    wanted = Certificate(address, name="box", ca=file)
    well, soon, urgent, over = [await on_day(day, wanted) for day in (75, 77, 88, 95)]
    assert well[0].startswith(f"the certificate of box at {address} expires in 15 days")
    assert (soon[0], urgent[0], over[0]) == ("warning", "critical", "critical")
    assert "expired 5 days ago" in over[1]


async def test_a_certificate_that_clients_refuse_fails_unless_only_its_dates_count(served):
    address, file = served
    assert "is refused (self-signed certificate)" in (await on_day(0, address))[1]
    assert "mismatch" in (await on_day(0, Certificate(address, name="other", ca=file)))[1]
    assert len(await on_day(0, Certificate(address, verify=False))) == 1
    assert (await on_day(80, Certificate(address, verify=False, severity="critical")))[0] == "critical"


async def test_a_short_lived_certificate_passes_until_its_renewal_is_overdue(issue):
    wanted = Certificate(file=issue(6))
    assert [len(await on_day(day, wanted)) for day in (0, 4, 5)] == [1, 1, 2]
    assert (await on_day(1, Certificate(file=wanted.file, warning="7d")))[0] == "warning"


async def test_the_first_of_a_chain_to_expire_counts(issue, tmp_path):
    issue(90), issue(30)
    (tmp_path / "chain").write_text((tmp_path / "90.pem").read_text() + (tmp_path / "30.pem").read_text())
    severity, said = await on_day(25, Certificate(file=str(tmp_path / "chain")))
    assert severity == "warning" and said.startswith("an issuing certificate")


async def test_a_certificate_that_cannot_be_read_is_blind(server, tmp_path):
    (tmp_path / "empty").touch()
    assert (
        await on_day(0, Certificate(file=str(tmp_path / "empty"))) == "it holds no certificate in PEM or DER"
    )
    assert await on_day(0, Certificate(file=str(tmp_path / "gone"))) == "No such file or directory"
    assert (await on_day(0, Certificate(server.address, ca="gone"))).startswith("cannot use the ca gone")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert await on_day(0, f"127.0.0.1:{closed.getsockname()[1]}") == "Connection refused"
