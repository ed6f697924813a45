"""Who may use the API: whoever has its token. A browser's cookie is good for GET alone."""

import hmac
import os
import secrets
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from colony.errors import ColonyError
from colony.ledger.files import beside
from colony.server.replies import failure
from colony.server.tickets import MINT, REDEEM, SPENT, Tickets

_OPEN_TO_ALL = "/health"
_HOW = "send the header `Authorization: Bearer TOKEN`; for a browser, `colony open` prints a link"


def token_file(database: Path) -> Path:
    return beside(database, ".token")


def token_for(database: Path | None) -> str:
    if token := os.environ.get("COLONY_TOKEN", "").strip():
        return token
    if database is None:
        raise ColonyError("a colony in memory has no file for a token; set COLONY_TOKEN")
    file = token_file(database)
    try:
        with open(
            file, "a+", opener=lambda path, flags: os.open(path, flags | os.O_NOFOLLOW, 0o600)
        ) as stream:
            if os.fstat(stream.fileno()).st_mode & 0o077:
                raise ColonyError(f"other users may have read {file}; delete it, and a new token is made")
            stream.seek(0)
            if not (token := stream.read().strip()):
                token = secrets.token_urlsafe(32)
                stream.write(f"{token}\n")
    except (OSError, UnicodeError) as error:
        raise ColonyError(f"cannot keep a token in {file}: {error}") from None
    return token


class RequireToken:
    def __init__(self, app: ASGIApp, token: str, tickets: Tickets) -> None:
        self._app = app
        self._tickets = tickets
        self._token = os.fsencode(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == _OPEN_TO_ALL or self._admits(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            refusal = failure(401, "unauthorized", SPENT if scope["path"] == REDEEM else _HOW)
            refusal.headers["WWW-Authenticate"] = "Bearer"
            await refusal(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    def _admits(self, scope: Scope) -> bool:
        connection, asked = HTTPConnection(scope), (scope.get("method"), scope["path"])
        if asked == ("GET", REDEEM):
            return self._tickets.is_good(connection)
        if asked[0] == "GET" and self._tickets.has_session(connection):
            return True
        scheme, _, given = connection.headers.get("authorization", "").partition(" ")
        keys = [self._token, self._tickets.key.encode()] if asked == ("POST", MINT) else [self._token]
        return scheme.lower() == "bearer" and any(
            hmac.compare_digest(given.strip().encode("latin-1"), key) for key in keys
        )
