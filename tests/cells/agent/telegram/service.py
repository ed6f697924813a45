"""The Bot API as its documentation describes it: getMe, getUpdates and sendMessage."""

import json
import threading
from typing import Any

from tests.cells.agent.server import Response

TOKEN = "123456:test-secret_token"
USERNAME = "HomeBot"


def failure(code: int, description: str, **parameters: int) -> Response:
    body = {"ok": False, "error_code": code, "description": description}
    return code, {}, json.dumps(body | ({"parameters": parameters} if parameters else {})).encode()


class Service:
    def __init__(self) -> None:
        self.sent: list[dict[str, Any]] = []
        self.attempts = 0
        self.failures: list[Response] = []
        """What the next calls of sendMessage get."""
        self.pending: list[dict[str, Any]] = []
        self.offsets: list[int | None] = []
        self.next_id = 500
        self._posts = 0
        self._news = threading.Condition()

    def post(self, chat: int, text: str, author: int | None = None, **more: Any) -> dict[str, Any]:
        """A group's id is negative."""
        self._posts += 1
        message = {
            "message_id": self._posts,
            "date": 1767225600,
            "chat": {"id": chat, "type": "private" if chat > 0 else "supergroup"},
            "from": {"id": author or chat, "is_bot": False, "first_name": "Test"},
            "text": text,
        }
        return self.update(message=message | more)

    def update(self, **fields: Any) -> dict[str, Any]:
        with self._news:
            self.next_id += 1
            self.pending.append(update := {"update_id": self.next_id, **fields})
            self._news.notify_all()
        return update

    def __call__(self, path: str, _: dict[str, str], body: bytes) -> Response:
        bot, _, method = path[1:].partition("/")
        asked = json.loads(body)
        result: Any
        if bot != f"bot{TOKEN}":
            return failure(401, "Unauthorized")
        if method == "getMe":
            result = {"id": 123456, "is_bot": True, "first_name": "Home", "username": USERNAME}
        elif method == "getUpdates":
            self.offsets.append(asked.get("offset"))
            with self._news:
                # "An update is considered confirmed as soon as getUpdates is called with an offset higher".
                self.pending[:] = [x for x in self.pending if x["update_id"] >= asked.get("offset", 0)]
                self._news.wait_for(lambda: self.pending, min(asked.get("timeout", 0), 1))
                result = self.pending[: asked.get("limit", 100)]
        elif method == "sendMessage":
            self.attempts += 1
            if self.failures:
                return self.failures.pop(0)
            if not asked["text"].strip():
                return failure(400, "Bad Request: message text is empty")
            if len(asked["text"].encode("utf-16-le")) > 2 * 4096:
                return failure(400, "Bad Request: message is too long")
            self.sent.append(asked)
            result = {"message_id": 10_000 + len(self.sent), "date": 0, "chat": {"id": asked["chat_id"]}}
        else:
            return failure(404, "Not Found")
        return 200, {}, json.dumps({"ok": True, "result": result}).encode()
