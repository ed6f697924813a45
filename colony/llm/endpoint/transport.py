"""HTTP requests to one server: the API key, error responses and retries."""

import json
import os
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import httpx

from colony.llm.errors import InvalidValue, ModelError, TooLong
from colony.llm.spec import ModelSpec
from colony.retry import backoff

T = TypeVar("T")

ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30

_TIMEOUT = httpx.Timeout(600, connect=10, pool=None)
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_BAD_REQUEST = {400, 413, 422}
_TOO_LONG = re.compile(r"context[ _](size|length|window)|too large to process")
# llama-server answers these with 500, though they are the request's fault.
_BAD_REQUEST_AS_500 = re.compile(r"too large to process|requires --jinja|Jinja Exception")
_MAX_ERROR_BYTES = 4096
_MAX_PROPERTIES_BYTES = 2**20


class TransientHttpError(Exception):
    """A failure that may go away on a retry."""

    def __init__(self, cause: str, retry_after: str = "") -> None:
        super().__init__(cause)
        self.seconds = int(retry_after) if re.fullmatch(r"[0-9]{1,9}", retry_after) else 0


class RequestRejected(InvalidValue):
    """The server rejected the request as invalid."""

    server_message = ""
    """The server's full error message."""


@asynccontextmanager
async def open_transport(spec: ModelSpec) -> AsyncIterator["Transport"]:
    key = os.environ[spec.api_key_env].strip() if spec.api_key_env else ""
    if not (key.isascii() and key.isprintable()):
        raise ModelError(f"{spec.api_key_env} holds characters that are not valid in an API key")
    try:
        url = httpx.URL(str(spec.endpoint))
    except httpx.InvalidURL as error:
        raise ModelError(f"the endpoint {spec.endpoint} is not a valid URL: {error}") from error
    async with httpx.AsyncClient(
        base_url=url,
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=_TIMEOUT,
        # llama-server closes a connection after a stream, and the next request on it would be lost.
        limits=httpx.Limits(
            max_connections=None, max_keepalive_connections=20 if url.scheme == "https" else 0
        ),
        # Prompts for a server on this machine must not go through a proxy.
        trust_env=url.host not in ("localhost", "127.0.0.1", "::1"),
    ) as client:
        yield Transport(spec, client, key)


class Transport:
    def __init__(self, spec: ModelSpec, client: httpx.AsyncClient, key: str) -> None:
        self.server = str(spec.endpoint)
        self.model = spec.name
        self._client = client
        self._key = key
        self._may_be_ollama = True

    async def with_retries(self, attempt: Callable[[], Awaitable[T]], may_retry: Callable[[], bool]) -> T:
        """Retry `attempt` with backoff while it raises `TransientHttpError`."""
        number = 1
        while True:
            try:
                return await attempt()
            except TransientHttpError as failure:
                if number == ATTEMPTS or not may_retry():
                    raise ModelError(f"{self.server} {failure} (attempt {number} of {ATTEMPTS})") from failure
                wait = backoff(number, FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS) * random.uniform(
                    1, 1.5
                )
                await anyio.sleep(min(max(wait, failure.seconds), LONGEST_BACKOFF_SECONDS))
                number += 1

    @asynccontextmanager
    async def post(self, path: str, body: dict[str, Any]) -> AsyncIterator[AsyncIterator[bytes]]:
        """Yield the chunks of a successful response. Leaving the block early closes the connection."""
        content = json.dumps({"model": self.model, **body}, ensure_ascii=False).encode(errors="replace")
        headers = {"Content-Type": "application/json"}
        async with self._request("POST", path, content=content, headers=headers) as (response, chunks):
            if not response.is_success:
                raise self._error_from_response(response, await read_up_to(chunks, _MAX_ERROR_BYTES))
            yield chunks

    async def properties(self) -> Any:
        """Return llama-server's /props, or None from any other server."""
        return await self._get("../props", params={"model": self.model})

    async def ollama_context_length(self) -> int:
        """Return the context length with which Ollama has loaded the model, or 0 if it does not say."""
        if not self._may_be_ollama:
            return 0
        match await self.with_retries(lambda: self._get("../api/ps"), lambda: True):
            case {"models": list(loaded)}:
                names = self.model.lower(), f"{self.model.lower()}:latest"
                for model in loaded:
                    match model:
                        case {"name": str(name), "context_length": int(length)} if name.lower() in names:
                            return length
            case _:
                self._may_be_ollama = False
        return 0

    async def _get(self, path: str, **kwargs: Any) -> Any:
        async with self._request("GET", self._client.base_url.join(path), **kwargs) as (response, chunks):
            data = await read_up_to(chunks, _MAX_PROPERTIES_BYTES)
        if response.status_code == 503:  # It is still loading.
            raise self._error_from_response(response, data)
        with suppress(ValueError):
            return json.loads(data) if response.is_success else None
        return None

    @asynccontextmanager
    async def _request(
        self, method: str, url: str | httpx.URL, **kwargs: Any
    ) -> AsyncIterator[tuple[httpx.Response, AsyncIterator[bytes]]]:
        if self._client.is_closed:
            raise ModelError(f"{self.model} is closed; use it inside its `async with` block")
        try:
            async with self._client.stream(method, url, **kwargs) as response:
                chunks = response.aiter_bytes()
                try:
                    yield response, chunks
                finally:
                    # httpx nests five generators, and closing the outer one abandons the rest.
                    # A cancelled read ends them all.
                    with anyio.move_on_after(0), suppress(httpx.HTTPError):
                        async for _ in chunks:
                            pass
        except httpx.HTTPError as error:
            raise TransientHttpError(f"gave no answer: {str(error) or type(error).__name__}") from error

    def _error_from_response(self, response: httpx.Response, data: bytearray) -> Exception:
        status, text = response.status_code, data.decode(errors="replace")
        with suppress(ValueError, LookupError, TypeError):
            text = str(json.loads(text)["error"]["message"])
        text = " ".join((text.replace(self._key, "<the key>") if self._key else text).split())
        cause = f"answered {status}: {text:.300}"
        refused = status in _BAD_REQUEST or (status == 500 and _BAD_REQUEST_AS_500.search(text))
        if status in _TRANSIENT_STATUSES and not refused:
            return TransientHttpError(cause, response.headers.get("Retry-After", ""))
        if _TOO_LONG.search(text):
            return TooLong(f"{self.server} {cause}")
        if not refused:
            return ModelError(f"{self.server} {cause}")
        refusal = RequestRejected(f"{self.server} {cause}")
        refusal.server_message = text
        return refusal


async def read_up_to(chunks: AsyncIterator[bytes], limit: int) -> bytearray:
    """Read to the end, or until there are more than `limit` bytes."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > limit:
            break
    return data
