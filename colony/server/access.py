"""Who may use the API: whoever has its token."""

import hmac
import os
import secrets
from pathlib import Path

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from colony.errors import ColonyError
from colony.ledger.database import beside
from colony.server.replies import failure

_OPEN_TO_ALL = "/health"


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
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = os.fsencode(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == _OPEN_TO_ALL or self._admits(scope):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            refusal = failure(401, "unauthorized", "send the header `Authorization: Bearer TOKEN`")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            await refusal(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    def _admits(self, scope: Scope) -> bool:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            given.strip().encode("latin-1"), self._token
        )
