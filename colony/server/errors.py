"""Map each kind of error to an HTTP status, a stable code, and a message without a traceback."""

import math
from dataclasses import dataclass, field
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response

from colony.door.error_codes import Code, DoorRefusal
from colony.errors import ColonyClosed, LedgerError, Undeliverable, without_traceback
from colony.server.rendering import html_response, wants_html
from colony.server.responses import error_body, reply

_STATUS = {
    "no_such_cell": 404,
    "given_up": 409,
    "cell_removed": 410,
    **dict.fromkeys(("no_handler", "no_route", "undecodable", "missing_key", "idempotency_mismatch"), 422),
    **dict.fromkeys(("not_carried", "not_exported"), 502),
    **dict.fromkeys(("handler_timed_out", "no_reply"), 504),
}
_HEADINGS = {400: "This address has a mistake", 401: "You need a new link", 404: "Not found"}
_NO_PAGE = "there is no page at this address"


@dataclass
class HttpFailure(Exception):
    status: int
    code: str
    message: str
    headers: dict[str, str] = field(default_factory=dict)

    def body(self, trace: int | None = None) -> dict[str, object]:
        return error_body(self.code, self.message) | ({} if trace is None else {"trace": trace})

    def response(self, trace: int | None = None) -> Response:
        response = reply(self.body(trace), self.status)
        response.headers.update(self.headers)
        return response

    def response_to(self, connection: HTTPConnection, *, signed_in: bool = True) -> Response:
        """Return an error page with a next step to a browser, and JSON to other clients."""
        if not wants_html(connection):
            return self.response()
        next_step = "sign in" if not signed_in else "search" if self.status == 404 else "home"
        heading = _HEADINGS.get(self.status, "That did not work")
        message = _NO_PAGE if self.message == "Not Found" else self.message
        response = html_response(
            connection, "error.html", self.status, heading=heading, message=message, next_step=next_step
        )
        response.headers.update(self.headers)
        return response


EXPECTED_ERRORS = (
    HttpFailure,
    HTTPException,
    DoorRefusal,
    Undeliverable,
    ColonyClosed,
    LedgerError,
    ClientDisconnect,
)


async def handle_expected_error(request: Request, error: Exception) -> Response:
    return failure_of(error).response_to(request)


async def handle_unexpected_error(request: Request, error: Exception) -> Response:
    """Respond with status 500. The server then logs the error with its traceback."""
    why = f"{type(error).__name__}: {error}"[:1000] + "; the colony's log has the traceback"
    return HttpFailure(500, "internal_error", why).response_to(request)


def failure_of(error: Exception) -> HttpFailure:
    match error:
        case HttpFailure():
            return error
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return HttpFailure(error.status_code, code, error.detail, dict(error.headers or {}))
        case DoorRefusal(faults=[first, *_]):
            cause = ": ".join(filter(None, (first["place"], first["message"])))
            return HttpFailure(413 if first["code"] == Code.LIMIT_EXCEEDED else 422, first["code"], cause)
        case Undeliverable():
            return _undeliverable(error)
        case ColonyClosed():
            return HttpFailure(503, Code.SHUTDOWN_DRAINING, str(error))
        case LedgerError():
            return HttpFailure(500, "ledger_error", str(error))
    return HttpFailure(400, "bad_request", "the request was cut short")


def _undeliverable(error: Undeliverable) -> HttpFailure:
    status = _STATUS.get(error.code, 503 if error.transient else 500)
    failure = HttpFailure(status, error.code, without_traceback(error.detail))
    if error.retry_after is not None and math.isfinite(error.retry_after):
        failure.headers["Retry-After"] = str(math.ceil(error.retry_after))
    return failure
