"""The page at `/`. It is drawn here; its script only fetches it again, and swaps in what has changed."""

import logging
import re
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from urllib.parse import urlencode

import jinja2
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from colony import paths
from colony.admin import Admin, Mail
from colony.graph import HIVE
from colony.page import Entry, Extension
from colony.server import layout, panels
from colony.server.api import query_of
from colony.server.metrics import Metrics
from colony.server.picture import Picture, picture_of
from colony.server.replies import HEADERS

logger = logging.getLogger("colony")

MAX_CHARACTERS = 4000
MAX_ENTRIES = 50
_ASSETS = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Control characters but for tab and newline, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class _Wanted(Struct, frozen=True):
    scope: str = paths.ROOT
    trace: int | None = None


@dataclass
class _Life:
    """What the cells behind one box are doing."""

    turns: int = 0
    waiting: int = 0
    trouble: str = ""
    stuck: bool = False


@dataclass(frozen=True)
class _Section:
    title: str
    empty: str
    entries: Sequence[Entry] = ()
    failure: str = ""


class Page:
    def __init__(self, admin: Admin, metrics: Metrics, extensions: Sequence[Extension]) -> None:
        self._admin = admin
        self._metrics = metrics
        self._panels = [panel for extension in extensions for panel in extension.panels]
        self._picture: Picture | None = None
        self._assets = {name: (files(__package__) / "assets" / name).read_bytes() for name in _ASSETS}
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "assets"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=_shown,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"iso": _iso, "query": urlencode, "parent": paths.parent}
        self._template = environment.get_template("page.html")

    async def asset(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in _ASSETS:
            raise HTTPException(404)
        return Response(self._assets[name], headers=HEADERS, media_type=_ASSETS[name])

    async def show(self, request: Request) -> Response:
        admin, wanted = self._admin, query_of(request, _Wanted)
        record = await self._metrics.record()
        types = {node.path: node.type for node in record.graph.nodes}
        if wanted.scope != paths.ROOT and types.get(wanted.scope) != HIVE:
            raise HTTPException(404, f"there is no hive at {wanted.scope}")
        picture = self._picture
        if not picture or (picture.scope, picture.revision) != (wanted.scope, record.graph.revision):
            picture = self._picture = picture_of(record.graph, wanted.scope)
        held = await _section("Held up", "", panels.held(record))
        sections = [
            *[
                await _section(panel.title, panel.empty, panel.read(record))
                for panel in self._panels
                if panel.cell_type in types.values()
            ],
            _Section("KV cache", "No model is loaded.", list(panels.kv_slots(admin.graph))),
            await _section("Mutation log", "Nothing has been submitted.", panels.mutations(record)),
            await _section("Dead letters", "There are none.", panels.dead_letters(record)),
        ]
        mail = await self._metrics.mail()
        html = self._template.render(
            name=admin.path.stem if admin.path else "in memory",
            now=record.now,
            last_turn=admin.last_turn,
            totals=await admin.ledger.totals(),
            backlog=sum(x.backlog for x in mail.values()),
            waits=sum(x.waits for x in mail.values()),
            behind_waits=sum(x.behind_waits for x in mail.values()),
            cells=sum(kind != HIVE for kind in types.values()),
            picture=picture,
            hives=[paths.ROOT, *reversed([wanted.scope, *paths.ancestors(wanted.scope)][:-1])],
            box=(layout.BOX_WIDTH, layout.BOX_HEIGHT),
            lives=self._lives(picture, mail),
            held=held if held.entries or held.failure else None,
            sections=sections,
            trace=await _section("Trace", "No message has been sent.", panels.trace(record, wanted.trace)),
        )
        return HTMLResponse(html, headers={**HEADERS, "Content-Security-Policy": _POLICY})

    def _lives(self, picture: Picture, mail: dict[int, Mail]) -> dict[str, _Life]:
        lives = {box: _Life() for box in picture.types}
        work = self._metrics.counters.work
        for cell in self._admin.cells():
            if life := lives.get(picture.box_of.get(cell.path, "")):
                life.turns += work[cell.path].turns if cell.path in work else 0
                life.waiting += mail[cell.node].backlog if cell.node in mail else 0
                if cell.trouble and not life.stuck:
                    life.trouble, life.stuck = cell.trouble, cell.state == "stuck"
        return lives


async def _section(title: str, empty: str, reading: Awaitable[Sequence[Entry]]) -> _Section:
    try:
        return _Section(title, empty, (await reading)[:MAX_ENTRIES])
    except Exception as error:  # A panel that cannot be read says so, and does not pass for an empty one.
        logger.exception("the page cannot read %s", title)
        return _Section(title, empty, failure=f"{type(error).__name__}: {error}")


def _shown(value: object) -> object:
    if not isinstance(value, str) or hasattr(value, "__html__"):  # The second is what a macro made.
        return value
    cut = value if len(value) <= MAX_CHARACTERS else f"{value[:MAX_CHARACTERS]}…"
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], cut)


def _iso(at: float) -> str:
    try:
        return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (OverflowError, OSError, ValueError):
        return "no valid time"
