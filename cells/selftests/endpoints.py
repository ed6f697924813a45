"""Self-tests for endpoint checks. A failing server on loopback replaces each configured one."""

import math
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from cells.alerts.messages import Readings, SourceReading
from cells.selftests.probes import simulate_failure
from cells.selftests.results import WIRING_HINT, SelftestResults, selftest_result, with_changed_fields
from cells.selftests.simulation import ColonyDesign, open_simulation
from cells.watch.sources.certificates import Certificate
from cells.watch.sources.endpoints import Endpoints
from cells.watch.sources.prometheus import Scrape

_STEADY_SAMPLES = 300
_CERTIFICATE_LIFE = timedelta(days=3650)


async def endpoints(design: ColonyDesign, path: str, cell: Endpoints, scratch: Path) -> SelftestResults:
    bare = with_changed_fields(cell, http=[], prometheus=[], tcp=[], certificates=[])
    for page in dict.fromkeys(
        with_changed_fields(each, url="http://127.0.0.1/") for each in cell.all_pages()
    ):
        status, contains = page.status, page.contains
        wrong = (status or 200) if contains else 500 if status != 500 else 200
        with _serve(wrong, "") as url:
            replacement = with_changed_fields(bare, http=[with_changed_fields(page, url=url)])
            failure = f"a page without {contains!r}" if contains else f"a page with status {wrong}"
            yield await simulate_failure(
                design, path, replacement, "lacks the text" if contains else "with status", failure
            )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for port in dict.fromkeys(with_changed_fields(each, address=address) for each in cell.all_ports()):
            yield await simulate_failure(
                design, path, with_changed_fields(bare, tcp=[port]), "is down", "a port that is closed"
            )
    file = scratch / "trial.pem"
    for wanted in dict.fromkeys(
        Certificate(file=str(file), warning=x.warning, critical=x.critical, severity=x.severity)
        for x in cell.all_certificates()
    ):
        _write_expiring(file, wanted)
        replacement = with_changed_fields(bare, certificates=[wanted])
        yield await simulate_failure(
            design, path, replacement, "certificate of", "a certificate about to expire"
        )
    for scrape in cell.prometheus:
        for side, limits, sign in ("above", scrape.above, 1), ("below", scrape.below, -1):
            for name, limit in limits.items():
                with _serve(200, f"trial {math.nextafter(limit, sign * math.inf)!r}\n") as url:
                    alone = Scrape(url, ["trial"], severity=scrape.severity)
                    replacement = with_changed_fields(
                        bare, prometheus=[with_changed_fields(alone, metrics=[], **{side: {"trial": limit}})]
                    )
                    fix = WIRING_HINT if math.isfinite(limit) else f"no value is {side} that"
                    yield await simulate_failure(
                        design, path, replacement, f", {side} ", f"{name} {side} {limit:g}", fix
                    )
    if any(scrape.metrics for scrape in cell.prometheus):
        async with open_simulation(design, {}) as simulation:
            for value in *(10 + count % 3 for count in range(_STEADY_SAMPLES)), 1000:
                await simulation.clock.advance(simulation.colony, 300)
                await simulation.emit(path, Readings([SourceReading("trial", samples={"trial": value})], 300))
            simulation.began = simulation.clock.now
            yield selftest_result(
                simulation, await simulation.until_alert("is unusual"), "a steady metric that leaps"
            )


def _write_expiring(file: Path, wanted: Certificate) -> None:
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import Encoding

    ends = datetime.now(UTC) + timedelta(seconds=max(wanted.margins(_CERTIFICATE_LIFE.total_seconds())))
    key, name = Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=trial")
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, ends - _CERTIFICATE_LIFE, ends)
    file.write_bytes(unsigned.sign(key, None).public_bytes(Encoding.PEM))


@contextmanager
def _serve(status: int, text: str) -> Iterator[str]:
    class Broken(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Broken) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
