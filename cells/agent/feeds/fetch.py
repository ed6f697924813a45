"""One conditional GET, bounded in bytes before and after decompression."""

import zlib
from typing import NamedTuple

import httpx

from cells.alerts.retry_after import requested_wait
from cells.host import read_limited

_MAX_REDIRECTS = 5
_ACCEPT = "application/rss+xml, application/atom+xml, application/feed+json, application/json, */*;q=0.5"


class Fetched(NamedTuple):
    data: bytes | None
    """None if it has not changed."""
    content_type: str = ""
    etag: str = ""
    modified: str = ""


class FetchError(ValueError):
    def __init__(self, why: str, wait: float = 0.0) -> None:
        super().__init__(why)
        self.wait = wait


async def fetch(
    client: httpx.AsyncClient, url: str, headers: dict[str, str], etag: str, modified: str, limit: int
) -> Fetched:
    request_headers = httpx.Headers(
        {"User-Agent": "colony-feeds", "Accept": _ACCEPT, "Accept-Encoding": "gzip"}
    )
    request_headers.update(headers)
    conditions = {"If-None-Match": etag, "If-Modified-Since": modified}
    request_headers.update({name: value for name, value in conditions.items() if value})
    request = client.build_request("GET", url, headers=request_headers)
    # Follow redirects here, since httpx would read the whole body of each one.
    for _ in range(_MAX_REDIRECTS + 1):
        response = await client.send(request, stream=True)
        try:
            if (onward := response.next_request) is None:
                return await _read(response, limit, bool(etag or modified))
        finally:
            await response.aclose()
        if (onward.url.scheme, onward.url.netloc) != (request.url.scheme, request.url.netloc):
            for name in headers:  # They may hold a key, which is for that server alone.
                onward.headers.pop(name, None)
        request = onward
    raise FetchError(f"it redirects more than {_MAX_REDIRECTS} times")


async def _read(response: httpx.Response, limit: int, conditional: bool) -> Fetched:
    received = response.headers
    if response.status_code == 304 and conditional:
        return Fetched(None)
    if response.status_code != 200:
        raise FetchError(f"status {response.status_code}", requested_wait(received))
    coding = received.get("Content-Encoding", "identity").lower()
    if coding not in ("identity", "gzip", "deflate"):
        raise FetchError(f"it is compressed with {coding:.20}, which was not asked for")
    data = await read_limited(response.aiter_raw(), limit)
    if data is not None and coding != "identity":
        data = zlib.decompressobj(wbits=47).decompress(data, limit + 1)
    if data is None or len(data) > limit:
        raise FetchError(f"it is over the limit of {limit:,} bytes")
    etag, modified = (
        x if len(x) <= 500 and x.isascii() else ""
        for x in (received.get("ETag", ""), received.get("Last-Modified", ""))
    )
    return Fetched(data, received.get("Content-Type", ""), etag, modified)
