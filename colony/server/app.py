"""The routes."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Route

from colony.colony import Colony, admin_of
from colony.page.builtin import models
from colony.page.installed import installed_extensions
from colony.server.access import RequireToken
from colony.server.actions import ACT_PATH, Actions
from colony.server.api import Api
from colony.server.asks import OpenAsks
from colony.server.dead_letters import DeadLetterApi
from colony.server.errors import EXPECTED_ERRORS, handle_expected_error, handle_unexpected_error
from colony.server.keys import KeyApi
from colony.server.live_record import LiveRecord
from colony.server.messages import MessageApi
from colony.server.metrics import Metrics
from colony.server.page import Pages
from colony.server.rendering import asset
from colony.server.tickets import OPEN_PATH, TICKETS_PATH, Tickets


async def make_app(colony: Colony, token: str, tickets: Tickets) -> Starlette:
    admin = admin_of(colony)
    live, extensions = LiveRecord(admin), [*installed_extensions(), models.extension_for(admin)]
    api, dead, metrics = Api(colony), DeadLetterApi(admin), Metrics(admin, live, extensions)
    open_asks = OpenAsks()
    messages, keys = MessageApi(admin, open_asks), KeyApi(admin, open_asks)
    await metrics.start()
    routes = [
        Route("/", Pages(admin, live, metrics.counters, tickets, extensions).show),
        Route(ACT_PATH, Actions(admin, extensions).act, methods=["POST"]),
        Route("/assets/{name}", asset),
        Route("/metrics", metrics.scrape),
        Route(TICKETS_PATH, tickets.issue, methods=["POST"]),
        Route(OPEN_PATH, tickets.redeem),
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
        exception_handlers=dict.fromkeys(EXPECTED_ERRORS, handle_expected_error)
        | {Exception: handle_unexpected_error},
    )
