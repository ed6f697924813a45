import gzip
import json
import threading
import time
from pathlib import Path

import pytest

from cells.agent.feeds.cell import FEEDS, Feeds
from cells.agent.feeds.formats import parse
from cells.selftests.clock import Clock
from tests.cells.agent.rig import HOUR, alone, received
from tests.cells.agent.server import Response, serving

ATOM = """<?xml version="1.0" encoding="ISO-8859-1"?><feed xmlns="http://www.w3.org/2005/Atom"><title>t</title>
<entry><id>1</id><title>Caf\xe9 &amp; tea</title><updated>2026-01-01T01:00:00+01:00</updated>
<summary type="html">
&lt;p&gt;Open &lt;b&gt;late&lt;/b&gt;&lt;script&gt;x()&lt;/script&gt;&lt;/p&gt;
</summary></entry></feed>"""


def rss(*titles: str) -> bytes:
    items = "".join(f"<item><title>{title}</title><guid>{title}</guid></item>" for title in titles)
    return f'<rss version="2.0"><channel><title>t</title>{items}</channel></rss>'.encode()


async def test_each_feed_fails_alone_and_says_why() -> None:
    release = threading.Event()
    pages: dict[str, Response] = {
        "rss": (200, {}, rss("from rss")),
        "atom": (200, {"Content-Type": "application/atom+xml"}, ATOM.encode("latin-1")),
        "json": (200, {}, json.dumps({"items": [{"id": "1", "title": "from json"}]}).encode()),
        "packed": (200, {"Content-Encoding": "gzip"}, gzip.compress(rss("from gzip"))),
        "moved": (301, {"Location": "/target"}, b""),
        "down": (503, {}, b""),
        "page": (200, {}, b"<html><body>Please log in</body></html>"),
        "cut": (200, {"Content-Length": "999"}, rss("half")),
        "huge": (200, {}, b" " * 200_000),
        "bomb": (200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 20_000_000)),
        "loop": (302, {"Location": "/loop"}, b""),
        "slow": (200, {}, b""),
    }

    def respond(path: str, *_: object) -> Response:
        if path == "/slow":
            release.wait(30)
        return pages.get(path[1:], (200, {}, rss("from afar")))

    with serving(respond) as url:
        commands = {"lines": ["echo", "from a command"], "fails": ["false"], "endless": ["yes"]}
        sources = {name: f"{url}/{name}" for name in pages} | {x: {"command": y} for x, y in commands.items()}
        params = {"sources": sources, "max_bytes": 100_000, "timeout": "3s"}
        async with alone("feeds", params, clock := Clock(time.time())) as colony:
            release.set()
            assert await received(colony, "Flag") == []
            await clock.advance(colony, 4 * HOUR)
            [news], flags = await received(colony, "News"), await received(colony, "Flag")
    titles = ["from rss", "Caf\xe9 & tea", "from json", "from gzip", "from afar", "from a command"]
    assert [item["title"] for item in news["items"]] == titles
    assert (news["items"][1]["summary"], news["items"][1]["published"]) == ("Open late", 1767225600)
    causes = {
        "down": "503",
        "page": "not RSS",
        "cut": "complete",
        "loop": "redirects",
        "slow": "within 3s",
        "fails": "status 1",
    }
    causes |= dict.fromkeys(("huge", "bomb", "endless"), "over the limit of 100,000 bytes")
    assert {name: causes[name] in why for name, why in news["unread"].items()} == dict.fromkeys(causes, True)
    assert sorted(flag["subject"] for flag in flags) == sorted(causes)


async def test_requests_are_conditional_and_an_item_comes_once_across_restarts(tmp_path: Path) -> None:
    titles, statuses, clock = ["one"], [], Clock(time.time())
    date = "Thu, 01 Jan 2026 00:00:00 GMT"

    def respond(_: str, headers: dict[str, str], __: bytes) -> Response:
        tag = f'"{len(titles)}"'
        statuses.append(
            304 if (headers.get("If-None-Match"), headers.get("If-Modified-Since")) == (tag, date) else 200
        )
        return statuses[-1], {"ETag": tag, "Last-Modified": date}, rss(*titles) * (statuses[-1] == 200)

    with serving(respond) as url:
        async with alone("feeds", {"sources": {"a": url}}, clock, tmp_path / "db") as colony:
            await clock.advance(colony, HOUR)
        titles.append("two")
        async with alone("feeds", {"sources": {"a": url}}, clock, tmp_path / "db") as colony:
            await clock.advance(colony, 2 * HOUR)
            news = await received(colony, "News")
    assert statuses == [200, 304, 200, 304]
    assert [[item["title"] for item in each["items"]] for each in news] == [["one"], ["two"]]


async def test_retry_after_is_honoured_and_a_key_is_not_sent_to_another_server() -> None:
    asked, clock = [], Clock(time.time())

    def busy(_: str, headers: dict[str, str], __: bytes) -> Response:
        asked.append(headers.get("X-Key"))
        return 429, {"Retry-After": str(3 * HOUR)}, b""

    with serving(busy) as other, serving(lambda *_: (302, {"Location": other}, b"")) as url:
        async with alone(
            "feeds", {"sources": {"a": {"url": url, "headers": {"X-Key": "k"}}}}, clock
        ) as colony:
            await clock.advance(colony, 4 * HOUR)
    assert asked == [None, None]


async def test_a_flood_is_capped_and_counted_and_what_is_kept_is_bounded(tmp_path: Path) -> None:
    clock, file = Clock(time.time()), tmp_path / "lines"
    file.touch()
    async with alone("feeds", {"sources": {"a": {"command": ["cat", file]}}}, clock) as colony:
        for batch in range(8):
            file.write_text("".join(f"item {batch} {n}\n" for n in range(100)))
            await clock.advance(colony, HOUR)
        assert {(len(news["items"]), news["left_out"]) for news in await received(colony, "News")} == {
            (30, 70)
        }
        assert len((await colony.ledger.scan("/it", FEEDS))[0].seen) == 500


@pytest.mark.parametrize(
    ("data", "place"),
    [
        (b'\xef\xbb\xbf [{"name": "a"}, "b"]', ""),
        (b'{"title": "a"}\r\n{"title": "b"}\r\n', ""),
        (b'{"data": {"posts": [{"title": "a"}, {"text": "b"}]}}', "data.posts"),
        (b"\xef\xbb\xbfa\r\n\r\nb", ""),
        (b'\n<?xml version="1.0"?>' + rss("a", "b", "a"), ""),
    ],
)
def test_each_form_gives_its_items(data: bytes, place: str) -> None:
    assert [item.title for item in parse("f", data, "", place, lines=True)] == ["a", "b"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b'{"error": "quota"}', "no list"),
        (b'{"items": [', "broken"),
        (rss()[:40], "XML breaks"),
        (__file__.encode(), "not RSS"),
    ],
)
def test_invalid_data_is_an_error_and_not_an_empty_feed(data: bytes, cause: str) -> None:
    with pytest.raises(ValueError, match=cause):
        parse("f", data, "", "", lines=False)


def test_only_the_web_and_commands_are_sources() -> None:
    with pytest.raises(ValueError, match=r"sources\.a: .*http://"):
        Feeds(sources={"a": "example.org/feed"})
