"""Why a push failed, and whether to try again. No cause quotes the URL or the service's own words."""

import smtplib
import socket
import ssl
from collections.abc import Iterator

import requests

from cells.alerts.outbox import AttemptResult
from cells.alerts.retry_after import requested_wait


def of_response(response: requests.Response) -> AttemptResult:
    status = response.status_code
    if status in (408, 425, 429) or status >= 500:
        return AttemptResult("retry", f"status {status}", requested_wait(response.headers))
    return AttemptResult("refused", f"status {status}{'; check the credentials' * (status in (401, 403))}")


def of_error(error: BaseException) -> AttemptResult:
    match error:
        case smtplib.SMTPAuthenticationError():
            return _of_smtp(error.smtp_code, "the login; check the user and the password")
        case smtplib.SMTPSenderRefused():
            return _of_smtp(error.smtp_code, "the sender's address")
        case smtplib.SMTPRecipientsRefused():
            return _of_smtp(min(code for code, _ in error.recipients.values()), "a recipient's address")
        case smtplib.SMTPDataError():
            return _of_smtp(error.smtp_code, "the message")
        case smtplib.SMTPResponseException():
            return AttemptResult("retry", f"the mail server answered {error.smtp_code}")
        case smtplib.SMTPNotSupportedError():
            return AttemptResult(
                "retry", "the mail server offers no STARTTLS or no login; check the port and mode"
            )
        case requests.ReadTimeout():
            return AttemptResult("retry", "the service took the request and did not answer in time")
    for cause in _causes(error):
        match cause:
            case ssl.SSLCertVerificationError():
                return AttemptResult("retry", "the service's certificate is not trusted, or has expired")
            case ssl.SSLError():
                return AttemptResult("retry", "TLS failed; check the scheme and the port")
            case socket.gaierror():
                return AttemptResult("retry", "the service cannot be reached: its name is not found")
            case TimeoutError():
                return AttemptResult("retry", "the service did not answer in time")
            case OSError(strerror=str(why)):
                return AttemptResult("retry", f"the service cannot be reached: {why}")
    return AttemptResult("retry", f"the connection failed ({type(error).__name__})")


def _of_smtp(code: int, what: str) -> AttemptResult:
    return AttemptResult("refused" if code >= 500 else "retry", f"the mail server refused ({code}) {what}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
