"""One attempt to send one message through Apprise. It runs as a child process, with a job on standard input.

Apprise does not say why it failed, so this patches `requests` and `smtplib` and reads its log. In a child
process the patches affect nothing else, a call that hangs can be killed, and the watch does not have to
load Apprise's plugins.
"""

import hashlib
import logging
import signal
import smtplib
import sys
from collections import Counter
from typing import Any
from urllib.parse import urlencode

import apprise
import msgspec
import requests
from apprise.plugins import url_to_dict

from cells.alerts.outbox import AttemptResult
from cells.alerts.sinks import failures
from cells.alerts.sinks.apprise_job import ATTEMPT_SECONDS, AppriseJob
from cells.alerts.sinks.priorities import params_for
from cells.alerts.sinks.size_limits import counts_plain_text, messages_for

_TIMEOUT = 30.0
"""For each connection and each response. Apprise's own 4 seconds make a slow success look like a failure."""
_UNCLEAR_ATTEMPTS = 5
_TYPES = {"critical": "failure", "warning": "warning", "recovered": "success"}


class _OutOfTime(BaseException):
    """Not an `Exception`, which Apprise would catch."""


class _CaughtErrors(logging.Handler):
    """Apprise logs from inside its `except` blocks, so a log handler can read the exception."""

    def __init__(self, found: list[AttemptResult]) -> None:
        super().__init__()
        self._found = found

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(error := sys.exception(), OSError) and not isinstance(error, requests.JSONDecodeError):
            self._found.append(failures.of_error(error))


class _PartSender:
    """Sends a job's parts, and notes who got them and what went wrong.

    A piece is named by its part's number and, if the service has several recipients, a hash of one.
    """

    def __init__(self, job: AppriseJob, service: Any) -> None:
        self._job, self._service = job, service
        self._delivered, self._missed = set(job.delivered), set[str]()
        self._failures: list[AttemptResult] = []
        self._refused_copy: AttemptResult | None = None
        self._part, self._recipient, self._status, self._is_late = 0, "", 0, False
        self._unconfirmed = Counter[str]()
        """For this part: the sends started minus the sends that succeeded, for each recipient."""

    def run(self, messages: list[tuple[str, str]]) -> AttemptResult:
        self._patch()
        for self._part, (title, body) in enumerate(messages):
            if str(self._part) not in self._delivered and (not self._send(title, body) or self._is_late):
                break
        if all(str(part) in self._delivered for part in range(len(messages))):
            return self._refused_copy or AttemptResult("sent")
        cause = self._cause()
        detail = cause.detail + "; some of it has arrived" * bool(self._delivered)
        return AttemptResult(
            cause.outcome, detail, cause.wait, False, sorted(self._delivered), sorted(self._missed)
        )

    def _send(self, title: str, body: str) -> bool:
        """Return whether any recipient has this part, and so can be sent the next."""
        self._recipient, self._unconfirmed, earlier = "", Counter(), len(self._failures)
        kind = _TYPES.get(self._job.kind, "info")
        try:
            # As text, so that Apprise escapes it for services that take markup.
            sent = bool(apprise.Apprise(self._service).notify(body, title, kind, apprise.NotifyFormat.TEXT))
        except _OutOfTime:
            self._failures.append(AttemptResult("retry", f"no answer within {ATTEMPT_SECONDS} seconds"))
            sent, self._is_late = False, True
        self._delivered |= {f"{self._part}-{x}" for x, left in self._unconfirmed.items() if left <= 0}
        missed = {x for x, left in self._unconfirmed.items() if left > 0}
        if sent and missed.isdisjoint({*self._missed, *self._job.leave_out}):
            self._delivered.add(str(self._part))
            del self._failures[earlier:]  # Apprise recovered from them.
            return True
        self._missed |= missed
        return len(missed) < len(self._unconfirmed)

    def _cause(self) -> AttemptResult:
        temporary = [each for each in self._failures if each.outcome == "retry"]
        if temporary:
            return max(temporary, key=lambda each: each.wait)
        if not self._missed.isdisjoint(self._job.leave_out):
            return AttemptResult("retry", "a recipient still waits for an earlier push")
        if self._failures:
            return self._failures[-1]
        if not self._status:
            return AttemptResult("retry", "Apprise failed and gave no cause; try the URL with `apprise -vv`")
        # The service may have accepted it, and then each further attempt is a duplicate.
        unclear = f"status {self._status}, which Apprise takes for a failure; try the URL with `apprise -vv`"
        return AttemptResult("retry" if self._job.attempt < _UNCLEAR_ATTEMPTS else "refused", unclear)

    def _is_delivered(self, key: object, per_message: bool = False) -> bool:
        if (name := self._name(key)) is None:
            return False
        self._recipient = name
        if f"{self._part}-{name}" in self._delivered:
            self._unconfirmed[name] += 0
            return True
        self._unconfirmed[name] += 1
        return name in self._missed or name in self._job.leave_out

    def _mark_delivered(self, key: object, per_message: bool = False) -> None:
        if (name := self._name(key)) is not None:
            self._unconfirmed[name] -= 1

    def _name(self, key: object) -> str | None:
        """Hash a recipient, since a topic's name is a secret. A bare `object` means the whole message."""
        salted = f"{self._job.url} {key!r}".encode(errors="replace")
        return None if type(key) is object else hashlib.sha256(salted).hexdigest()[:12]

    def _patch(self) -> None:
        send, sendmail = requests.Session.send, smtplib.SMTP.sendmail

        def request(session: requests.Session, request: requests.PreparedRequest, **options: Any) -> Any:
            key = f"{self._job.key}-{self._part}-{self._recipient}".rstrip("-")
            request.headers.setdefault("Idempotency-Key", key)
            response = send(session, request, **options)
            self._status = response.status_code
            if response.status_code >= 400:
                self._failures.append(failures.of_response(response))
            return response

        def mail(*arguments: Any, **options: Any) -> dict[str, Any]:
            # The mail has gone to its other addresses, and another attempt would repeat it to them.
            if refused := sendmail(*arguments, **options):
                detail = failures.of_error(smtplib.SMTPRecipientsRefused(refused)).detail
                self._refused_copy = AttemptResult("refused", f"{detail}; the others have it")
            return {}

        requests.Session.send = request  # type: ignore[method-assign,assignment]
        smtplib.SMTP.sendmail = mail  # type: ignore[method-assign]
        # Apprise's own record of these lasts for one call, and ours must outlast the process.
        self._service.is_delivered, self._service.mark_delivered = self._is_delivered, self._mark_delivered
        logging.getLogger("apprise").addHandler(_CaughtErrors(self._failures))
        logging.getLogger("apprise").setLevel(logging.DEBUG)


def attempt(job: AppriseJob) -> AttemptResult:
    # So Apprise sends in this thread, where the alarm can stop it.
    asset = apprise.AppriseAsset(async_mode=False, service_timeout=0)
    if (service := apprise.Apprise.instantiate(job.url, asset)) is None:
        webhook = "; for a plain webhook write json:// or jsons://" * job.url.startswith("http")
        return AttemptResult("refused", f"Apprise does not know this URL{webhook}")
    if not job.title:
        return AttemptResult("sent")
    given = set((url_to_dict(job.url) or {}).get("qsd", ()))  # type: ignore[no-untyped-call]
    if params := params_for(type(service).__name__, job.kind, given):
        url = f"{job.url}{'&' if '?' in job.url else '?'}{urlencode(params)}"
        service = apprise.Apprise.instantiate(url, asset) or service
    service.retry = 0  # The outbox retries.
    if "cto" not in given:
        service.socket_connect_timeout = _TIMEOUT
    if "rto" not in given:
        service.socket_read_timeout = _TIMEOUT
    if "overflow" in given:
        return _PartSender(job, service).run([(job.title, job.text)])
    if not counts_plain_text(service):  # Its own dialect of markup may make a part longer still.
        service.overflow_mode = apprise.OverflowMode.SPLIT
    return _PartSender(job, service).run(messages_for(job, service))


def _give_up(*_: object) -> None:
    raise _OutOfTime


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(ATTEMPT_SECONDS)
    result = attempt(msgspec.json.decode(sys.stdin.buffer.read(), type=AppriseJob))
    signal.alarm(0)
    sys.stdout.buffer.write(msgspec.json.encode(result))
