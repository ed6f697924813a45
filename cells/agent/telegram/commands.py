"""Which posts are for the bot, and how commands are parsed. No I/O."""

import re
from collections.abc import Collection

from msgspec import Struct

from cells.agent.telegram.api import Post
from cells.alerts.gate.cell import Ack, Mute, Show
from colony import seconds

HELP = """/show 12: the full text of incident 12
/ack 12: I know of it
/ack 12 right, /ack 12 wrong: and its cause is right, or wrong
/mute PATTERN 2h: hold what matches (for a day if you give no time)
/unmute PATTERN
/good, /bad: rate the last answer that an agent gave me"""
_DAY = 86400.0


class CommandHelp(Struct, frozen=True):
    text: str


class Rate(Struct, frozen=True):
    good: bool


def addressed(post: Post, username: str) -> str | None:
    """Return what a post says to the bot, or None if it is not for the bot."""
    if post.author is None or post.author.is_bot:
        return None
    # Not the start of a longer name, nor part of a mail address or a URL.
    name = rf"(?a:@(?i:{re.escape(username)}))(?!\w)"
    text, mentions = re.subn(
        rf"^(/[A-Za-z]+){name}|(?<![\w@/]){name}[,:]? ?", r"\1", post.text or post.caption
    )
    return text.strip() if mentions or post.chat.type == "private" else None


def may_give_commands(post: Post, chats: Collection[int]) -> bool:
    """Only an owner, whose id is that of an allowed private chat, may give commands.

    Being in an allowed group is not enough, since anyone can be added. Forwarded posts do not count.
    """
    return post.author is not None and post.author.id in chats and post.forward_origin is None


def parse_command(text: str) -> Show | Ack | Mute | Rate | CommandHelp | None:
    """Parse a command. Without a slash, only `show 12`, `ack 12` and a mute with a time are commands."""
    slash, (verb, *rest) = text.startswith("/"), text.removeprefix("/").split() or [""]
    match verb.lower(), rest:
        case "show" | "ack" as word, [number] if re.fullmatch("#?[0-9]{1,15}", number):
            return (Show if word == "show" else Ack)(int(number.lstrip("#")))
        case "ack", [number, "right" | "wrong" as cause] if slash and re.fullmatch("#?[0-9]{1,15}", number):
            return Ack(int(number.lstrip("#")), "right" if cause == "right" else "wrong")
        case "good" | "bad" as word, [] if slash:
            return Rate(word == "good")
        case "mute", [_, *_, last] if (length := _parse_duration(last)) is not None:
            return Mute(" ".join(rest[:-1]), length)
        case "mute", [_, *_] if slash:
            return Mute(" ".join(rest), _DAY)
        case "unmute", [_, *_] if slash:
            return Mute(" ".join(rest), 0)
    return CommandHelp(HELP) if slash and re.fullmatch(r"\w+", verb) else None


def _parse_duration(text: str) -> float | None:
    try:
        return seconds(text.lower())
    except ValueError:
        return None
