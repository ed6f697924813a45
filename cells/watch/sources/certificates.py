"""Checking the expiry of TLS certificates, on a server or in a file. The check blocks."""

import socket
import ssl
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from cells.alerts.messages import Check, SourceReading
from cells.text import moment, span
from cells.watch.sources.addresses import TIMEOUT, host_and_port, why_failed
from cells.watch.sources.probe import CheckSeverity, Kept, Name
from colony import seconds

if TYPE_CHECKING:
    from cryptography import x509

MAX_FILE_BYTES = 1 << 20
_DAY = 86400.0


class Certificate(Struct, frozen=True, forbid_unknown_fields=True):
    address: Name | None = None
    file: Name | None = None
    name: Name | None = None
    """The server's name to ask for, if it is not the address's host."""
    ca: Name | None = None
    """A file of CA certificates to trust instead of the system's."""
    verify: bool = True
    warning: str | None = None
    """None means 14 days, or a quarter of the certificate's lifetime if that is less."""
    critical: str | None = None
    """None means 3 days, or a twelfth of its lifetime if that is less."""
    severity: CheckSeverity | None = None

    def __post_init__(self) -> None:
        if (self.address is None) == (self.file is None):
            raise ValueError("a certificate needs either an address or a file")
        if self.address:
            host_and_port(self.address, 443)
        elif self.name or self.ca:
            raise ValueError("name and ca need an address; for a file, only the dates are checked")
        warning, critical = (seconds(each) if each else None for each in (self.warning, self.critical))
        if warning is not None and critical is not None and warning < critical:
            raise ValueError(f"warning is {self.warning}, which is later than critical at {self.critical}")

    @property
    def shown(self) -> str:
        return f"{self.name} at {self.address}" if self.name else self.address or self.file or ""

    def margins(self, lifetime: float) -> tuple[float, float]:
        """Return how long before expiry it is a warning, and critical. Tools renew with a third left."""
        warning = seconds(self.warning) if self.warning else min(14 * _DAY, lifetime / 4)
        return warning, seconds(self.critical) if self.critical else min(3 * _DAY, lifetime / 12, warning)


def look(config: Certificate, source: str, kept: Kept, now: float) -> SourceReading:
    found, verify_error = (_read(config.file), None) if config.file else _fetch(config)
    first = min(found, key=lambda each: each.not_valid_after_utc)
    begins, ends = first.not_valid_before_utc.timestamp(), first.not_valid_after_utc.timestamp()
    left, (warning, critical) = ends - now, config.margins(ends - begins)
    summary = f"{'the' if first is found[0] else 'an issuing'} certificate of {config.shown} "
    if left < 0:
        summary += f"expired {span(-left)} ago, on {moment(ends)}"
    elif now < begins:
        summary += f"is not valid until {moment(begins)}"
    else:
        summary += (
            f"is refused ({verify_error}), and " * bool(verify_error)
            + f"expires in {span(left)}, on {moment(ends)}"
        )
    failing = left <= max(warning, critical) or now < begins or bool(verify_error)
    severity = config.severity or ("critical" if left <= critical else "warning")
    return SourceReading(source, None, [Check("certificate", config.shown, failing, summary, severity)])


def _read(path: str) -> list["x509.Certificate"]:
    from cryptography import x509

    with Path(path).expanduser().open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MiB")
    try:
        pem = b"-----BEGIN" in data
        return x509.load_pem_x509_certificates(data) if pem else [x509.load_der_x509_certificate(data)]
    except ValueError:
        raise ValueError("it holds no certificate in PEM or DER") from None


def _fetch(config: Certificate) -> tuple[list["x509.Certificate"], str | None]:
    """Return the server's certificate, and why a client would refuse it."""
    from cryptography import x509

    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    context, verify_error = _verifying_context(config.ca) if config.verify else unverified, None
    try:
        try:
            data = _handshake(config, context)
        except ssl.SSLCertVerificationError as error:
            data, verify_error = _handshake(config, unverified), error.verify_message.rstrip(".")
    except OSError as error:
        raise OSError(why_failed(error)) from None
    return [x509.load_der_x509_certificate(data)], verify_error


def _verifying_context(ca: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca and Path(ca).expanduser())
    except OSError as error:
        raise OSError(f"cannot use the ca {ca}: {why_failed(error)}") from None
    # Python 3.13 rejects private CAs that browsers and curl accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _handshake(config: Certificate, context: ssl.SSLContext) -> bytes:
    host, port = host_and_port(config.address or "", 443)
    with (
        socket.create_connection((host, port), TIMEOUT) as plain,
        context.wrap_socket(plain, server_hostname=config.name or host) as secured,
    ):
        return secured.getpeercert(binary_form=True) or b""
