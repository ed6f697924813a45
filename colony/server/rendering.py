"""Render a template and plain values into a response. All text is escaped here."""

import re
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, Response

from colony import paths
from colony.page.values import Block, Chart, Listing, Query
from colony.server.plot import plot_of, runs_of
from colony.server.responses import HEADERS

MAX_CHARACTERS = 4000
ASSETS = {
    "page.css": "text/css",
    "page.js": "text/javascript",
    "open.js": "text/javascript",
    "idiomorph.min.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_HEADERS = HEADERS | {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}
# Control characters except tab and newline, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


# Characters that a browser may not draw. Some are fine in ordinary text, but not in a plan to approve.
_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028\u2029\u2060-\u206f\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


def _printable(text: str, unwanted: re.Pattern[str] = _UNPRINTABLE) -> str:
    return unwanted.sub(lambda found: ascii(found[0])[1:-1], text)


def _truncated(value: object) -> object:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    if (left_out := len(value) - MAX_CHARACTERS) > 0:
        value = f"{value[:MAX_CHARACTERS]}… ({left_out:,} more characters)"
    return _printable(value)


def _untruncated(text: str) -> Markup:
    return escape(_printable(text))


def _with_invisible_escaped(text: str) -> Markup:
    return _untruncated(_printable(text, _INVISIBLE))


def _address(query: Query) -> Markup:
    return escape(f"?{urlencode(query, safe='/', errors='backslashreplace')}")


def _as_id(text: str) -> Markup:
    return escape(quote(text.replace(" ", "-"), safe="", errors="backslashreplace"))


def _has_content(part: Listing | Block | Chart) -> bool:
    match part:
        case Listing():
            return bool(part.entries or part.note)
        case Block():
            return bool(part.rows or part.note)
    return any(series.points for series in part.series)


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_truncated,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= {
    "untruncated": _untruncated,
    "with_invisible_escaped": _with_invisible_escaped,
    "address": _address,
    "as_id": _as_id,
    "kind": lambda value: type(value).__name__,
    "parent": paths.parent,
    "plot": plot_of,
    "runs": runs_of,
}
_environment.tests["nonempty"] = _has_content


def wants_html(connection: HTTPConnection) -> bool:
    return "text/html" in connection.headers.get("accept", "")


def html_response(connection: HTTPConnection, template: str, status: int = 200, **values: Any) -> Response:
    # Every address is relative, so that a proxy may serve the page under a prefix.
    home = "../" * (connection.scope["path"].count("/") - 1) or "./"
    return HTMLResponse(_environment.get_template(template).render(home=home, **values), status, _HEADERS)


async def asset(request: Request) -> Response:
    if (name := request.path_params["name"]) not in ASSETS:
        raise HTTPException(404)
    return Response((files(__package__) / "assets" / name).read_bytes(), 200, HEADERS, ASSETS[name])
