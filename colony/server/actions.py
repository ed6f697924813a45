"""`POST /act`: running the command of a button."""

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

ACT = "/act"
SECONDS_TO_ACT = 30.0


class _Pressed(Strict, frozen=True):
    command: str
    arguments: dict[str, Any]


class Actions:
    def __init__(self, admin: Admin, extensions: Sequence[Extension]) -> None:
        self._admin = admin
        self._colony = Remote(partial(respond, admin))  # What a command gets from the socket.
        self._commands = {_name_of(x): x for extension in extensions for x in extension.commands}

    async def act(self, request: Request) -> Response:
        command = self._decode(await body_of(request))
        line = command_line(command.words(), self._admin.path)
        logger.info("the page runs: %s", printable(line))
        try:
            with anyio.fail_after(SECONDS_TO_ACT):
                return reply({"message": await command.run(self._colony, self._admin.ledger)})
        except TimeoutError:
            why = f"no answer within {SECONDS_TO_ACT:g} s; the order waits behind its cell's other mail"
            raise HttpFailure(504, "timeout", why) from None
        except Undeliverable as error:
            raise HttpFailure(409, error.code, without_traceback(error.detail)) from None
        except ColonyError as error:
            raise HttpFailure(409, "refused", str(error)) from None

    def _decode(self, body: bytes) -> Command:
        try:
            pressed = msgspec.json.decode(body, type=_Pressed)
            if pressed.command not in self._commands:
                raise HttpFailure(400, "bad_request", f"there is no command {pressed.command!r:.120}")
            return msgspec.convert(pressed.arguments, self._commands[pressed.command])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise HttpFailure(400, "bad_request", f"this is no button's command: {error}") from None


def as_request(command: Command) -> str:
    """Return the body that runs a command. It is ASCII, so that the page's escaping cannot alter it."""
    return json.dumps({"command": _name_of(type(command)), "arguments": msgspec.to_builtins(command)})


def command_line(arguments: Sequence[str], database: Path | None) -> str:
    """Return what to type in the folder of the colony.db."""
    words = ["colony", *arguments]
    if database and database.name != DEFAULT_DB.name:
        words.insert(words.index("--") if "--" in words else len(words), f"--db={database.name}")
    return shlex.join(words)


def _name_of(command: type[Command]) -> str:
    return f"{command.__module__}:{command.__qualname__}"
