"""A client for three methods of the Bot API. The token is in every URL, and must never be in an error."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import msgspec
from msgspec import Struct, field

from cells.host import read_limited
from cells.text import cause, one_line

if TYPE_CHECKING:
    import httpx

POLL_SECONDS = 50
_SECONDS = 20
_MAX_BYTES = 16 << 20

ResultT = TypeVar("ResultT")


class User(Struct, frozen=True):
    id: int
    is_bot: bool = False
    username: str = ""


class TelegramChat(Struct, frozen=True):
    id: int
    type: str


class Post(Struct, frozen=True):
    message_id: int
    date: int
    chat: TelegramChat
    author: User | None = field(name="from", default=None)
    text: str = ""
    caption: str = ""
    message_thread_id: int | None = None
    is_topic_message: bool = False
    forward_origin: dict[str, Any] | None = None


class Update(Struct, frozen=True):
    update_id: int
    message: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def post(self) -> Post | None:
        """Return None for an unknown format, so that one update cannot block the others."""
        try:
            return msgspec.json.decode(self.message, type=Post)
        except ValueError:
            return None


class _ErrorParameters(Struct, frozen=True):
    retry_after: float = 0.0
    migrate_to_chat_id: int | None = None


class _BotResponse(Struct, frozen=True):
    ok: bool
    result: msgspec.Raw = msgspec.Raw(b"null")
    description: str = ""
    parameters: _ErrorParameters = _ErrorParameters()


class ApiError(Exception):
    def __init__(self, why: str, status: int = 0, retry_after: float = 0.0) -> None:
        super().__init__(why)
        self.retry_after = retry_after
        self.final = status in (400, 403)
        """The same request will never succeed. A wrong token can be fixed, so 401 and 404 are not final."""


class Bot:
    def __init__(self, client: "httpx.AsyncClient", api: str, token: str) -> None:
        self._client, self._base, self._token = client, f"{api.rstrip('/')}/bot{token}/", token

    async def me(self) -> User:
        return await self._call("getMe", {}, User)

    async def updates(self, offset: int | None) -> list[Update]:
        """An offset confirms every update before it, and the service then forgets those."""
        payload = {
            "timeout": POLL_SECONDS,
            "allowed_updates": ["message"],
            **({"offset": offset} if offset else {}),
        }
        return await self._call("getUpdates", payload, list[Update], POLL_SECONDS + _SECONDS)

    async def send(self, chat: int, text: str, reply_to: int | None, topic: int | None, silent: bool) -> None:
        """Send without `parse_mode`, so that the text is never read as markup."""
        payload: dict[str, Any] = {
            "chat_id": chat,
            "text": text,
            "link_preview_options": {"is_disabled": True},
        }
        if reply_to is not None:
            payload["reply_parameters"] = {"message_id": reply_to, "allow_sending_without_reply": True}
        if topic is not None:
            payload["message_thread_id"] = topic
        if silent:
            payload["disable_notification"] = True
        await self._call("sendMessage", payload, object)

    async def _call(
        self, method: str, payload: dict[str, Any], result: type[ResultT], seconds: float = _SECONDS
    ) -> ResultT:
        import httpx

        status = 0
        try:
            with anyio.fail_after(seconds):
                async with self._client.stream("POST", self._base + method, json=payload) as response:
                    status, data = (
                        response.status_code,
                        await read_limited(response.aiter_bytes(), _MAX_BYTES),
                    )
            if data is None:
                raise ApiError(f"the answer to {method} is over {_MAX_BYTES:,} bytes")
            answer = msgspec.json.decode(data, type=_BotResponse)
            if answer.ok:
                return msgspec.json.decode(answer.result, type=result)
        except TimeoutError:
            raise ApiError(f"no answer to {method} within {seconds} seconds") from None
        except httpx.HTTPError as error:
            raise ApiError(self._without_token(f"the service cannot be reached: {cause(error)}")) from None
        except ValueError:
            raise ApiError(f"status {status}, and not the Bot API's JSON") from None
        why = f"status {status}: {one_line(self._without_token(answer.description), 200)}"
        if status in (401, 404):
            why += "; check the token"
        if moved := answer.parameters.migrate_to_chat_id:
            why += f"; the chat is now {moved}, so put that in chats"
        raise ApiError(why, status, answer.parameters.retry_after)

    def _without_token(self, text: str) -> str:
        return text.replace(self._token, "[token]")


@asynccontextmanager
async def open_bot(api: str, token: str) -> AsyncIterator[Bot]:
    import httpx

    async with await anyio.to_thread.run_sync(lambda: httpx.AsyncClient(timeout=None)) as client:
        yield Bot(client, api, token)
