import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cells.agent.telegram.api import Post, TelegramChat, User
from cells.agent.telegram.commands import HELP, CommandHelp, Rate, addressed, parse_command
from cells.agent.telegram.long_text import split
from cells.alerts.gate.cell import Ack, Mute, Show


@pytest.mark.parametrize(
    ("text", "heard"),
    [
        ("@HomeBot hello", "hello"),
        ("\U0001f600 @homebot, hello", "\U0001f600 hello"),
        ("what now (@HOMEBOT)?", "what now ()?"),
        ("/show@homebot 3", "/show 3"),
        ("hello HomeBot", None),
        ("/show 3", None),
        ("/show@OtherBot 3", None),
        ("@HomeBot2 hello", None),
        ("@HomeBot_dev hello", None),
        ("@Home hello", None),
        ("write to me@homebot.example", None),
        ("https://example.org/@homebot", None),
    ],
)
def test_in_a_group_only_the_whole_username_counts(text: str, heard: str | None) -> None:
    assert addressed(Post(1, 0, TelegramChat(-5, "group"), User(7), text), "HomeBot") == heard


def test_another_bot_is_never_heard() -> None:
    assert addressed(Post(1, 0, TelegramChat(-5, "group"), User(7, True), "@HomeBot hi"), "HomeBot") is None


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("/show 12", Show(12)),
        ("Ack #3", Ack(3)),
        ("mute nginx 2H", Mute("nginx", 7200)),
        ("/mute my disk", Mute("my disk", 86400)),
        ("/unmute nginx", Mute("nginx", 0)),
        ("/ack 3 wrong", Ack(3, "wrong")),
        ("/good", Rate(True)),
        ("/Bad", Rate(False)),
        ("good", None),
        ("/ack twelve", CommandHelp(HELP)),
        ("/start", CommandHelp(HELP)),
        ("show me the news", None),
        ("mute is a word", None),
        ("/etc/hosts is wrong", None),
        ("", None),
    ],
)
def test_commands_are_distinguished_from_ordinary_messages(text: str, order: object) -> None:
    assert parse_command(text) == order


@settings(max_examples=50, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", " ", "\n", "\U0001f600", "word "]), st.integers(1, 2100)), max_size=4
    )
)
def test_a_split_loses_no_word_and_no_part_is_too_long(runs: list[tuple[str, int]]) -> None:
    text = "".join(piece * count for piece, count in runs)[:20_000]
    parts = split(text)
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(part.strip() and len(part.encode("utf-16-le")) <= 2 * 4096 for part in parts)


def test_a_text_that_would_flood_the_chat_says_what_was_left() -> None:
    *parts, last = split("x" * 50_000)
    sent, note = last.splitlines()
    assert (len(parts), len(last) <= 4096) == (9, True)
    assert note == f"({50_000 - len(''.join(parts) + sent):,} more characters were not sent.)"
