"""The endpoints for the keys of a keyed cell, and for turns that wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response

from colony.admin import Admin
from colony.diff import Strict
from colony.ledger.node_lookup import NoSuchCell
from colony.ledger.queries import NotKeyed
from colony.server.api import Limit, query_of
from colony.server.asks import OpenAsks, Timeout
from colony.server.errors import HttpFailure
from colony.server.responses import reply
from colony.tables import MAX_KEY_CHARACTERS

_Key = Annotated[str, Meta(min_length=1, max_length=MAX_KEY_CHARACTERS)]


class _KeysParameters(Strict, frozen=True):
    path: str
    key: _Key | None = None
    after: str = ""
    limit: Limit = 100


class _ForgetParameters(Strict, frozen=True):
    path: str
    key: _Key
    timeout: Timeout = 10.0


class _WaitsParameters(Strict, frozen=True):
    path: str | None = None
    after: Annotated[int, Meta(ge=0, le=1 << 62)] = 0
    limit: Limit = 100


class KeyApi:
    def __init__(self, admin: Admin, open_asks: OpenAsks) -> None:
        self._admin = admin
        self._open_asks = open_asks

    async def keys(self, request: Request) -> Response:
        query, ledger = query_of(request, _KeysParameters), self._admin.ledger
        await self._admin.flush()
        with _as_http_errors():
            if query.key is None:
                return reply({"keys": await ledger.keys(query.path, after=query.after, limit=query.limit)})
            if (view := await ledger.key(query.path, query.key)) is None:
                raise HttpFailure(
                    404, "no_such_key", f"{query.path} has nothing stored for {query.key!r:.80}"
                )
        return reply(view)

    async def forget(self, request: Request) -> Response:
        query = query_of(request, _ForgetParameters)
        with _as_http_errors(), self._open_asks.reserve():
            done = await self._admin.forget(query.path, query.key, query.timeout)
        return reply({"forgotten": done}, 200 if done else 202)

    async def waits(self, request: Request) -> Response:
        x = query_of(request, _WaitsParameters)
        await self._admin.flush()
        with _as_http_errors():
            return reply({"waits": await self._admin.ledger.waits(path=x.path, after=x.after, limit=x.limit)})


@contextmanager
def _as_http_errors() -> Iterator[None]:
    try:
        yield
    except NoSuchCell as error:
        raise HttpFailure(404, "no_such_cell", str(error)) from None
    except NotKeyed as error:
        raise HttpFailure(422, "not_keyed", str(error)) from None
    except TimeoutError as error:
        raise HttpFailure(504, "timeout", str(error)) from None
