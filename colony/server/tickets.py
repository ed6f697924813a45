"""How a browser gets in: a ticket that works once buys a cookie, so that the token is never in a URL."""

import hmac
import os
import secrets
import time

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response

from colony.server.replies import HEADERS, reply

MINT, REDEEM = "/tickets", "/open"
TICKET_SECONDS = 300
SESSION_SECONDS = 7 * 86400
SPENT = "this link has been used or has expired; run `colony open` again"
_MAX_TICKETS = 100


class Tickets:
    def __init__(self, token: str, port: int) -> None:
        self.key = secrets.token_urlsafe(32)
        """Lets `colony open` have a ticket, and nothing else, until this server stops."""
        self._token = os.fsencode(token)
        self._cookie = f"colony-{port}"  # A browser shares cookies among the ports of a host.
        self._unused: dict[str, float] = {}

    async def mint(self, _: Request) -> Response:
        ticket = secrets.token_urlsafe(32)
        self._unused = dict(list(self._unused.items())[1 - _MAX_TICKETS :])
        self._unused[ticket] = time.time() + TICKET_SECONDS
        return reply({"path": f"{REDEEM}?ticket={ticket}", "seconds": TICKET_SECONDS})

    def is_good(self, connection: HTTPConnection) -> bool:
        return self._unused.get(connection.query_params.get("ticket", ""), 0) > time.time()

    async def redeem(self, request: Request) -> Response:
        if not self.is_good(request):
            raise HTTPException(401, SPENT)
        del self._unused[request.query_params["ticket"]]
        response = RedirectResponse("./", 303, HEADERS)
        session = self._session(str(int(time.time()) + SESSION_SECONDS))
        secure = request.headers.get("x-forwarded-proto") == "https"
        response.set_cookie(self._cookie, session, secure=secure, httponly=True, samesite="Strict")  # type: ignore[arg-type]
        return response

    def has_session(self, connection: HTTPConnection) -> bool:
        given = connection.cookies.get(self._cookie, "")
        until = given.partition(".")[0]
        return (
            given.isascii() and hmac.compare_digest(given, self._session(until)) and int(until) > time.time()
        )

    def _session(self, until: str) -> str:
        """Signed and not stored, so that a page outlives a restart, and a new token ends every session."""
        return f"{until}.{hmac.new(self._token, f'session {until}'.encode(), 'sha256').hexdigest()}"
