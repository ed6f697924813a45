"""`GET /`. The address's first parameter names a view, or is `find`. With neither it is the overview."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from colony import paths
from colony.admin import Admin
from colony.errors import ColonyError, LedgerError
from colony.graph import HIVE
from colony.ledger.node_lookup import NoSuchCell
from colony.page import Extension, Finder, Listing, NotFound, Record
from colony.page.overview import read_overview
from colony.server.actions import as_request, command_line
from colony.server.api import query_of
from colony.server.counters import Counters
from colony.server.errors import HttpFailure
from colony.server.graph_section import GraphSection
from colony.server.live_record import LiveRecord
from colony.server.rendering import html_response
from colony.server.search_form import SearchForm
from colony.server.tickets import Tickets
from colony.words import did_you_mean

_SECONDS_BETWEEN_REFRESHES = 2, 30
_WAIT_PER_RENDER_SECOND = 25
"""The wait between refreshes is this many times the render time, so an open page costs at most 4%."""

Content = tuple[str, dict[str, Any]]
"""A template's name, and the values that only that template needs."""


class _OverviewParameters(Struct, frozen=True, forbid_unknown_fields=True):
    scope: str = paths.ROOT


class Pages:
    def __init__(
        self,
        admin: Admin,
        live: LiveRecord,
        counters: Counters,
        tickets: Tickets,
        extensions: Sequence[Extension],
    ) -> None:
        self._admin = admin
        self._live = live
        self._tickets = tickets
        self._graph = GraphSection(admin, counters)
        self._panels = [x for extension in extensions for x in extension.panels]
        self._views = {x.name: x for extension in extensions for x in extension.views}
        self._finders = [x for extension in extensions for x in extension.finders]

    async def show(self, request: Request) -> Response:
        began, cpu_before, database = time.monotonic(), time.process_time(), self._admin.path
        record = await self._live.record(_zone_of(request))
        types = {None, *(node.type for node in record.graph.nodes)}
        finders = {x.name: x for x in self._finders if x.cell_type in types}
        try:
            template, values = await self._content(request, record, finders)
        except (NotFound, NoSuchCell) as error:
            raise HttpFailure(404, "not_found", str(error)) from None
        response = html_response(
            request,
            template,
            name=database.stem if database else "in memory",
            folder=str(database.absolute().parent) if database else "",
            record=record,
            zone=datetime.fromtimestamp(record.now, UTC).astimezone(record.zone).tzname(),
            finders=finders.values(),
            may_act=self._tickets.may_act(request),
            as_request=as_request,
            command_line=partial(command_line, database=database),
            **values,
        )
        # Take the smaller: wall time includes a suspended process, and CPU time includes a model's threads.
        render_seconds = min(time.monotonic() - began, time.process_time() - cpu_before)
        least, most = _SECONDS_BETWEEN_REFRESHES
        wait = min(max(_WAIT_PER_RENDER_SECOND * render_seconds, least), most)
        response.headers["Refresh-After"] = f"{wait:.1f}"
        return response

    async def _content(self, request: Request, record: Record, finders: dict[str, Finder]) -> Content:
        names = [*(x for x in request.query_params if x in self._views or x == "find"), ""]
        if view := self._views.get(names[0]):
            return "view.html", {"page": await view.read(record, query_of(request, view.query))}
        if names[0] == "find":
            return await _search_results(query_of(request, SearchForm), record, finders)
        return await self._overview(record, query_of(request, _OverviewParameters).scope)

    async def _overview(self, record: Record, scope: str) -> Content:
        mail = await self._live.mail()
        return "overview.html", {
            "drawing": self._graph.draw(record.graph, scope, mail),
            "overview": await read_overview(record, self._panels),
            "last_turn": self._admin.last_turn,
            "totals": await record.ledger.totals(),
            "cells": sum(node.type != HIVE for node in record.graph.nodes),
            "backlog": sum(x.backlog for x in mail.values()),
            "waits": sum(x.waits for x in mail.values()),
            "behind_waits": sum(x.behind_waits for x in mail.values()),
        }


async def _search_results(form: SearchForm, record: Record, finders: dict[str, Finder]) -> Content:
    if (finder := finders.get(form.find)) is None:
        raise NotFound(f"this colony has no {form.find!r:.80} to find{did_you_mean(form.find, finders)}")
    listing, refusal = Listing([]), ""
    try:
        listing = await finder.find(record, form.search(record.zone))
    except LedgerError:
        raise
    except ColonyError as error:  # It is shown under the form, which keeps what was typed.
        refusal = str(error)
    newest = {name: value for name, value in msgspec.to_builtins(form).items() if name != "after"}
    return "find.html", {
        "finder": finder,
        "form": form.as_shown(record.zone),
        "listing": listing,
        "refusal": refusal,
        "status": 400 if refusal else 200,
        "newest": newest,
        "older": newest | {"after": listing.cursor} if listing.cursor else None,
    }


def _zone_of(request: Request) -> tzinfo | None:
    """The page's script puts the browser's time zone in a cookie."""
    try:
        return ZoneInfo(request.cookies.get("colony-zone", ""))
    except (LookupError, ValueError, OSError):
        return None
