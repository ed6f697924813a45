"""Authentication.

The token allows every request. A browser's session cookie allows GET, and with a grant also `POST /act`.
"""

import hmac
import os
import secrets
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from colony.errors import ColonyError
from colony.ledger.private_files import sidecar_path
from colony.server.actions import ACT_PATH
from colony.server.errors import HttpFailure
from colony.server.rendering import ASSETS, wants_html
from colony.server.tickets import OPEN_PATH, TICKET_EXPIRED, TICKETS_PATH, Tickets

_PUBLIC_PATHS = {"/health", *(f"/assets/{name}" for name in ASSETS)}
_NO_TOKEN = "send the header `Authorization: Bearer TOKEN`; for a browser, `colony open` prints a link"
_NO_SESSION = "this browser has no session, or it has ended; run `colony open` for a link"
_REFUSAL_BY_PATH = {
    OPEN_PATH: TICKET_EXPIRED,
    ACT_PATH: "this browser may not act; `colony open --act` prints a link that allows it",
}


def token_file(database: Path) -> Path:
    return sidecar_path(database, ".token")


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
        if scope["path"] in _PUBLIC_PATHS or self._is_authorized(HTTPConnection(scope)):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            connection = HTTPConnection(scope)
            why = _REFUSAL_BY_PATH.get(scope["path"], _NO_SESSION if wants_html(connection) else _NO_TOKEN)
            refusal = HttpFailure(401, "unauthorized", why, {"WWW-Authenticate": "Bearer"})
            response = refusal.response_to(connection, signed_in=self._tickets.has_session(connection))
            await response(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    def _is_authorized(self, connection: HTTPConnection) -> bool:
        route, headers = (connection.scope.get("method"), connection.scope["path"]), connection.headers
        if route == ("GET", OPEN_PATH):
            return self._tickets.has_valid_ticket(connection)
        if route[0] == "GET" and self._tickets.has_session(connection):
            return True
        grant = self._tickets.grant_for(connection) if route == ("POST", ACT_PATH) else None
        if grant and _matches_secret(headers.get("colony-grant", ""), grant.encode()):
            return True
        scheme, _, given = headers.get("authorization", "").partition(" ")
        keys = [self._token, self._tickets.key.encode()] if route == ("POST", TICKETS_PATH) else [self._token]
        return scheme.lower() == "bearer" and any(_matches_secret(given, key) for key in keys)


def _matches_secret(header: str, secret: bytes) -> bool:
    return hmac.compare_digest(header.strip().encode("latin-1"), secret)
