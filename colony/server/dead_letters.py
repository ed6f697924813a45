"""The endpoints for dead letters and for messages that block a cell."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from colony.admin import Admin, EnvelopeSelector, NoSuchMessage
from colony.diff import Strict
from colony.errors import ColonyError
from colony.ledger.views import DeadLetterFilter
from colony.server.api import Limit, query_of
from colony.server.responses import reply


class _Filter(Strict, frozen=True):
    cell: str | None = None
    code: str | None = None
    type: str | None = None
    since: float | None = None

    @property
    def filter(self) -> DeadLetterFilter:
        return DeadLetterFilter(cell=self.cell, code=self.code, type=self.type, since=self.since)


class _DeadLetterParameters(_Filter, frozen=True):
    limit: Limit = 100


class _RetryParameters(_Filter, frozen=True):
    forget: str | None = None


class _StuckParameters(Strict, frozen=True):
    limit: Limit = 100


class DeadLetterApi:
    def __init__(self, admin: Admin) -> None:
        self._admin = admin

    async def dead_letters(self, request: Request) -> Response:
        x = query_of(request, _DeadLetterParameters)
        await self._admin.flush()
        with _as_http_errors():
            found = await self._admin.ledger.dead_letters(
                limit=x.limit, cell=x.cell, code=x.code, type=x.type, since=x.since
            )
        return reply({"dead_letters": found})

    async def stuck(self, request: Request) -> Response:
        limit = query_of(request, _StuckParameters).limit
        await self._admin.flush()
        return reply({"held": await self._admin.ledger.held(limit=limit)})

    async def retry(self, request: Request) -> Response:
        query = query_of(request, _RetryParameters)
        with _as_http_errors():
            return reply(await self._admin.retry(_selector(request), query.filter, forget=query.forget), 202)

    async def drop(self, request: Request) -> Response:
        with _as_http_errors():
            return reply(
                {"count": await self._admin.drop(_selector(request), query_of(request, _Filter).filter)}
            )

    async def retry_now(self, request: Request) -> Response:
        with _as_http_errors():
            return reply(await self._admin.retry(_id(request), DeadLetterFilter(), forget=None), 202)

    async def give_up(self, request: Request) -> Response:
        with _as_http_errors():
            await self._admin.give_up(_id(request))
        return reply({"count": 1})


def _selector(request: Request) -> EnvelopeSelector:
    if request.path_params["id"] != "all":
        return _id(request)
    # A filter in the body would be ignored, and the request would apply to all dead letters.
    # A length of 2 is allowed, because some clients always send `{}`.
    if request.headers.get("content-length", "0") not in ("0", "2") or "transfer-encoding" in request.headers:
        raise HTTPException(400, "this takes no body; a filter goes in the query, as in ?cell=/shop")
    return "all"


def _id(request: Request) -> int:
    text = request.path_params["id"]
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise HTTPException(400, f"{text!r:.80} is not a message id")
    return int(text)


@contextmanager
def _as_http_errors() -> Iterator[None]:
    try:
        yield
    except NoSuchMessage as error:
        raise HTTPException(404, str(error)) from None
    except ColonyError as error:
        if type(error) is not ColonyError:  # Its subclasses have their own status codes.
            raise
        raise HTTPException(400, str(error)) from None
