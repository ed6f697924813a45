"""`POST /act`: run the command of a button."""

import json
import logging
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import msgspec
from starlette.requests import Request
from starlette.responses import Response

from colony.admin import Admin
from colony.diff import Strict
from colony.errors import ColonyError, Undeliverable, without_traceback
from colony.local.listener import respond
from colony.page import Command, Extension
from colony.remote import Remote
from colony.server.api import body_of
from colony.server.errors import HttpFailure
from colony.server.responses import reply
from colony.terminal import DEFAULT_DB, printable

logger = logging.getLogger("colony.actions")

ACT_PATH = "/act"
ACTION_TIMEOUT_SECONDS = 30.0


class _ActionRequest(Strict, frozen=True):
    command: str
    arguments: dict[str, Any]


class Actions:
    def __init__(self, admin: Admin, extensions: Sequence[Extension]) -> None:
        self._admin = admin
        # The same interface that the CLI gets over the socket.
        self._colony = Remote(partial(respond, admin))
        self._commands = {_name_of(x): x for extension in extensions for x in extension.commands}

    async def act(self, request: Request) -> Response:
        command = self._decode(await body_of(request))
        line = command_line(command.words(), self._admin.path)
        logger.info("the page runs: %s", printable(line))
        try:
            with anyio.fail_after(ACTION_TIMEOUT_SECONDS):
                return reply({"message": await command.run(self._colony, self._admin.ledger)})
        except TimeoutError:
            why = f"no answer within {ACTION_TIMEOUT_SECONDS:g} s; the command is queued behind other mail"
            raise HttpFailure(504, "timeout", why) from None
        except Undeliverable as error:
            raise HttpFailure(409, error.code, without_traceback(error.detail)) from None
        except ColonyError as error:
            raise HttpFailure(409, "refused", str(error)) from None

    def _decode(self, body: bytes) -> Command:
        try:
            action = msgspec.json.decode(body, type=_ActionRequest)
            if action.command not in self._commands:
                raise HttpFailure(400, "bad_request", f"there is no command {action.command!r:.120}")
            return msgspec.convert(action.arguments, self._commands[action.command])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise HttpFailure(400, "bad_request", f"this is not a valid command: {error}") from None


def as_request(command: Command) -> str:
    """Return the body that runs a command. It is ASCII, so that the page's escaping cannot alter it."""
    return json.dumps({"command": _name_of(type(command)), "arguments": msgspec.to_builtins(command)})


def command_line(arguments: Sequence[str], database: Path | None) -> str:
    """Return the shell command, to be run in the database's folder."""
    words = ["colony", *arguments]
    if database and database.name != DEFAULT_DB.name:
        words.insert(words.index("--") if "--" in words else len(words), f"--db={database.name}")
    return shlex.join(words)


def _name_of(command: type[Command]) -> str:
    return f"{command.__module__}:{command.__qualname__}"
