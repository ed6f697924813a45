"""The routes, and what each kind of error becomes."""

import logging
from http import HTTPStatus
from importlib.metadata import entry_points

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from colony.colony import Colony, admin_of
from colony.door.codes import Code, Refusal
from colony.errors import ColonyClosed, LedgerError, Undeliverable
from colony.page import Extension
from colony.server.access import RequireToken
from colony.server.api import Api
from colony.server.dead_letters import DeadLetterApi
from colony.server.metrics import Metrics
from colony.server.page import Page
from colony.server.replies import failure
from colony.server.tickets import MINT, REDEEM, Tickets

logger = logging.getLogger("colony")


async def make_app(colony: Colony, token: str, tickets: Tickets) -> Starlette:
    admin, extensions = admin_of(colony), _extensions()
    api, dead, metrics = Api(colony), DeadLetterApi(admin), Metrics(admin, extensions)
    page = Page(admin, metrics, extensions)
    await metrics.start()
    routes = [
        Route("/", page.show),
        Route("/assets/{name}", page.asset),
        Route("/metrics", metrics.scrape),
        Route(MINT, tickets.mint, methods=["POST"]),
        Route(REDEEM, tickets.redeem),
        Route("/health", api.health),
        Route("/messages", api.post_message, methods=["POST"]),
        Route("/colony/mutations", api.post_mutation, methods=["POST"]),
        Route("/colony/mutations", api.mutations),
        Route("/colony/graph", api.graph),
        Route("/colony/trace", api.trace),
        Route("/colony/dead_letters", dead.dead_letters),
        Route("/colony/dead_letters/{id}/retry", dead.retry, methods=["POST"]),
        Route("/colony/dead_letters/{id}/drop", dead.drop, methods=["POST"]),
        Route("/colony/stuck", dead.stuck),
        Route("/colony/stuck/{id}/retry", dead.retry_now, methods=["POST"]),
        Route("/colony/stuck/{id}/give_up", dead.give_up, methods=["POST"]),
        Route("/colony/ledger", api.ledger),
    ]
    errors = HTTPException, Refusal, Undeliverable, ColonyClosed, LedgerError, ClientDisconnect
    return Starlette(
        routes=routes,
        middleware=[Middleware(RequireToken, token, tickets)],
        exception_handlers=dict.fromkeys(errors, _explain),
    )


def _extensions() -> list[Extension]:
    found = []
    for point in sorted(entry_points(group="colony.pages"), key=lambda point: point.name):
        try:
            if not isinstance(extension := point.load(), Extension):
                raise TypeError(f"{point.value} is no colony.page.Extension")
            found.append(extension)
        except Exception as error:  # Another package's import may raise anything.
            logger.error("the page and /metrics go without %s, which does not load: %s", point.name, error)
    return found


async def _explain(_: Request, error: Exception) -> Response:
    match error:
        case HTTPException():
            response = failure(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail)
            response.headers.update(error.headers or {})
            return response
        case Refusal(faults=[first, *_]):
            cause = ": ".join(filter(None, (first["place"], first["message"])))
            return failure(413 if first["code"] == Code.LIMIT_EXCEEDED else 422, first["code"], cause)
        case Undeliverable():
            return failure(404 if error.code == "no_such_cell" else 422, error.code, error.detail)
        case ColonyClosed():
            return failure(503, Code.SHUTDOWN_DRAINING, str(error))
        case LedgerError():
            return failure(500, "ledger_error", str(error))
    return failure(400, "bad_request", "the request was cut short")
