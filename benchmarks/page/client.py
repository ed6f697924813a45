"""An HTTP client of the page. These functions run in a separate process."""

import statistics
import time

import httpx

_FETCHES = 3


def _client(url: str, token: str) -> httpx.Client:
    headers = {"Authorization": f"Bearer {token}", "Accept": "text/html"}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120)


def time_page(url: str, token: str, address: str) -> tuple[float, float, int, str]:
    """Return the median and the longest of a few fetches' seconds, and the last status and page."""
    seconds = []
    with _client(url, token) as client:
        for _ in range(_FETCHES):
            began = time.perf_counter()
            response = client.get(address)
            seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), max(seconds), response.status_code, response.text


def keep_open(url: str, token: str, address: str, seconds: float) -> None:
    """Fetch and wait as page.js does. It ends after a wait, so that each fetch is counted with its pause."""
    end = time.monotonic() + seconds
    with _client(url, token) as client:
        while time.monotonic() < end:
            time.sleep(float(client.get(address).raise_for_status().headers["Refresh-After"]))
