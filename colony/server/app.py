"""The routes."""

import logging
from importlib.metadata import entry_points

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Route

from colony.colony import Colony, admin_of
from colony.page import Extension
from colony.server.access import RequireToken
from colony.server.api import Api
from colony.server.asks import OpenAsks
from colony.server.dead_letters import DeadLetterApi
from colony.server.errors import EXPLAINED, explain
from colony.server.keys import KeyApi
from colony.server.messages import MessageApi
from colony.server.metrics import Metrics
from colony.server.page import Page
from colony.server.tickets import MINT, REDEEM, Tickets

logger = logging.getLogger("colony")


async def make_app(colony: Colony, token: str, tickets: Tickets) -> Starlette:
    admin, extensions = admin_of(colony), _extensions()
    api, dead, metrics = Api(colony), DeadLetterApi(admin), Metrics(admin, extensions)
    open_asks = OpenAsks()
    messages, keys = MessageApi(admin, open_asks), KeyApi(admin, open_asks)
    page = Page(admin, metrics, extensions)
    await metrics.start()
    routes = [
        Route("/", page.show),
        Route("/assets/{name}", page.asset),
        Route("/metrics", metrics.scrape),
        Route(MINT, tickets.mint, methods=["POST"]),
        Route(REDEEM, tickets.redeem),
        Route("/health", api.health),
        Route("/messages", messages.post, methods=["POST"]),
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
        Route("/colony/keys", keys.keys),
        Route("/colony/keys/forget", keys.forget, methods=["POST"]),
        Route("/colony/waits", keys.waits),
        Route("/colony/waits/{id}/give_up", dead.give_up, methods=["POST"]),
        Route("/colony/ledger", api.ledger),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(RequireToken, token, tickets)],
        exception_handlers=dict.fromkeys(EXPLAINED, explain),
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
