"""How a browser gets in: a ticket that works once buys a cookie, so that the token is never in a URL.

A cookie is good for reading alone. A browser sends it to every port of the host, and on another site's
behalf, so acting also takes a grant. The page keeps that in its origin's storage, and sends it as a header.
"""

import hmac
import os
import secrets
import time

from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse, Response

from colony.diff import Strict
from colony.server.api import query_of
from colony.server.errors import HttpFailure
from colony.server.rendering import html_response
from colony.server.responses import HEADERS, reply

MINT, REDEEM = "/tickets", "/open"
TICKET_SECONDS = 300
SESSION_SECONDS = 7 * 86400
SPENT = "this link has been used or has expired; run `colony open` again"
_MAX_TICKETS = 100
_ACTS = "-act"


class _TicketParameters(Strict, frozen=True):
    act: bool = False


class Tickets:
    def __init__(self, token: str, port: int) -> None:
        self.key = secrets.token_urlsafe(32)
        """Lets `colony open` have a ticket, and nothing else, until this server stops."""
        self._token = os.fsencode(token)
        self._cookie = f"colony-{port}"  # A browser shares cookies among the ports of a host.
        self._unused: dict[str, tuple[float, bool]] = {}
        """Each with its expiry, and whether it is for acting."""

    async def mint(self, request: Request) -> Response:
        ticket, acts = secrets.token_urlsafe(32), query_of(request, _TicketParameters).act
        self._unused = dict(list(self._unused.items())[1 - _MAX_TICKETS :])
        self._unused[ticket] = time.time() + TICKET_SECONDS, acts
        return reply({"path": f"{REDEEM}?ticket={ticket}", "seconds": TICKET_SECONDS, "act": acts})

    def is_good(self, connection: HTTPConnection) -> bool:
        return self._unused.get(connection.query_params.get("ticket", ""), (0, False))[0] > time.time()

    async def redeem(self, request: Request) -> Response:
        if not self.is_good(request):
            raise HttpFailure(401, "unauthorized", SPENT)
        _, acts = self._unused.pop(request.query_params["ticket"])
        session = f"{int(time.time()) + SESSION_SECONDS}{_ACTS * acts}"
        response: Response = RedirectResponse("./", 303, HEADERS)
        if acts:
            response = html_response(request, "open.html", grant=self._signed("grant", session))
        cookie = f"{session}.{self._signed('session', session)}"
        secure = request.headers.get("x-forwarded-proto") == "https"
        # With Strict, a link that is clicked in a chat or a mail would come without the cookie.
        response.set_cookie(self._cookie, cookie, secure=secure, httponly=True, samesite="lax")
        return response

    def has_session(self, connection: HTTPConnection) -> bool:
        return bool(self._session(connection))

    def is_for_acting(self, connection: HTTPConnection) -> bool:
        return self._session(connection).endswith(_ACTS)

    def grant_for(self, connection: HTTPConnection) -> str | None:
        return self._signed("grant", self._session(connection)) if self.is_for_acting(connection) else None

    def _session(self, connection: HTTPConnection) -> str:
        """Return nothing unless the cookie is ours and has not expired."""
        given = connection.cookies.get(self._cookie, "")
        session, _, signature = given.partition(".")
        is_ours = given.isascii() and hmac.compare_digest(signature, self._signed("session", session))
        return session if is_ours and int(session.removesuffix(_ACTS)) > time.time() else ""

    def _signed(self, purpose: str, session: str) -> str:
        """Signed and not stored, so that a page outlives a restart, and a new token ends every session."""
        return hmac.new(self._token, f"{purpose} {session}".encode(), "sha256").hexdigest()
