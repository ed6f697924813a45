"""Browser sign-in. A one-time ticket is exchanged for a cookie, so that the token is never in a URL.

The cookie allows only reading, because a browser sends it to every port of the host, and with requests that
other sites start. A button also needs a grant, which the page keeps in localStorage and sends as a header.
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

TICKETS_PATH, OPEN_PATH = "/tickets", "/open"
TICKET_SECONDS = 300
SESSION_SECONDS = 7 * 86400
TICKET_EXPIRED = "this link has been used or has expired; run `colony open` again"
_MAX_TICKETS = 100
_ACT_SUFFIX = "-act"


class _TicketParameters(Strict, frozen=True):
    act: bool = False


class Tickets:
    def __init__(self, token: str, port: int) -> None:
        self.key = secrets.token_urlsafe(32)
        """Lets `colony open` request tickets, and nothing else. It is valid until this server stops."""
        self._token = os.fsencode(token)
        self._cookie = f"colony-{port}"  # A browser shares cookies among the ports of a host.
        self._unused: dict[str, tuple[float, bool]] = {}
        """For each ticket: when it expires, and whether it allows buttons."""

    async def issue(self, request: Request) -> Response:
        ticket, may_act = secrets.token_urlsafe(32), query_of(request, _TicketParameters).act
        self._unused = dict(list(self._unused.items())[1 - _MAX_TICKETS :])
        self._unused[ticket] = time.time() + TICKET_SECONDS, may_act
        return reply({"path": f"{OPEN_PATH}?ticket={ticket}", "seconds": TICKET_SECONDS, "act": may_act})

    def has_valid_ticket(self, connection: HTTPConnection) -> bool:
        return self._unused.get(connection.query_params.get("ticket", ""), (0, False))[0] > time.time()

    async def redeem(self, request: Request) -> Response:
        if not self.has_valid_ticket(request):
            raise HttpFailure(401, "unauthorized", TICKET_EXPIRED)
        _, may_act = self._unused.pop(request.query_params["ticket"])
        session = f"{int(time.time()) + SESSION_SECONDS}{_ACT_SUFFIX * may_act}"
        response: Response = RedirectResponse("./", 303, HEADERS)
        if may_act:
            response = html_response(request, "open.html", grant=self._signed("grant", session))
        cookie = f"{session}.{self._signed('session', session)}"
        secure = request.headers.get("x-forwarded-proto") == "https"
        # With Strict, a link that is clicked in a chat or a mail would come without the cookie.
        response.set_cookie(self._cookie, cookie, secure=secure, httponly=True, samesite="lax")
        return response

    def has_session(self, connection: HTTPConnection) -> bool:
        return bool(self._session(connection))

    def may_act(self, connection: HTTPConnection) -> bool:
        return self._session(connection).endswith(_ACT_SUFFIX)

    def grant_for(self, connection: HTTPConnection) -> str | None:
        return self._signed("grant", self._session(connection)) if self.may_act(connection) else None

    def _session(self, connection: HTTPConnection) -> str:
        """Return the session, or "" if the cookie is missing, forged or expired."""
        given = connection.cookies.get(self._cookie, "")
        session, _, signature = given.partition(".")
        is_ours = given.isascii() and hmac.compare_digest(signature, self._signed("session", session))
        return session if is_ours and int(session.removesuffix(_ACT_SUFFIX)) > time.time() else ""

    def _signed(self, purpose: str, session: str) -> str:
        """Sessions are signed and not stored, so they survive a restart, and a new token ends them all."""
        return hmac.new(self._token, f"{purpose} {session}".encode(), "sha256").hexdigest()
