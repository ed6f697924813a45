"""What each kind of error becomes: a status, a stable code, and a message without a traceback."""

import math
from dataclasses import dataclass, field
from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from colony.door.codes import Code, Refusal
from colony.errors import ColonyClosed, LedgerError, Undeliverable, without_traceback
from colony.server.replies import error_body, reply

_STATUS = {
    "no_such_cell": 404,
    "given_up": 409,
    "cell_removed": 410,
    **dict.fromkeys(("no_handler", "no_route", "undecodable", "missing_key", "idempotency_mismatch"), 422),
    **dict.fromkeys(("not_carried", "not_exported"), 502),
    **dict.fromkeys(("handler_timed_out", "no_reply"), 504),
}


@dataclass
class Failure(Exception):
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


EXPLAINED = Failure, HTTPException, Refusal, Undeliverable, ColonyClosed, LedgerError, ClientDisconnect


async def explain(_: Request, error: Exception) -> Response:
    return failure_of(error).response()


def failure_of(error: Exception) -> Failure:
    match error:
        case Failure():
            return error
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return Failure(error.status_code, code, error.detail, dict(error.headers or {}))
        case Refusal(faults=[first, *_]):
            cause = ": ".join(filter(None, (first["place"], first["message"])))
            return Failure(413 if first["code"] == Code.LIMIT_EXCEEDED else 422, first["code"], cause)
        case Undeliverable():
            return _undeliverable(error)
        case ColonyClosed():
            return Failure(503, Code.SHUTDOWN_DRAINING, str(error))
        case LedgerError():
            return Failure(500, "ledger_error", str(error))
    return Failure(400, "bad_request", "the request was cut short")


def _undeliverable(error: Undeliverable) -> Failure:
    status = _STATUS.get(error.code, 503 if error.transient else 500)
    failure = Failure(status, error.code, without_traceback(error.detail))
    if error.retry_after is not None and math.isfinite(error.retry_after):
        failure.headers["Retry-After"] = str(math.ceil(error.retry_after))
    return failure
