import json
import time

import pytest

from cells.alerts.redaction import redact
from cells.watch.messages import Lines
from cells.watch.reading.lines import Splitter, decode
from cells.watch.reading.records import ParserState, read_records

NOON = 1_767_268_800  # 2026-01-01 12:00 UTC
LOCAL_NOON = time.mktime((2026, 1, 1, 12, 0, 0, 0, 0, -1))


def read(*texts):
    return read_records(ParserState(), Lines("log", 1, list(texts), NOON + 86400, live=False))


@pytest.mark.parametrize(
    ("text", "at", "host", "program"),
    [
        ("2026-01-01T13:00:00.000+01:00 box app[7]: hello", NOON, "box", "app"),
        ("2026-01-01T12:00:00+0000 box app[7]: hello", NOON, "box", "app"),
        ("Jan  1 12:00:00 box app: hello", LOCAL_NOON, "box", "app"),
        ("janv. 01 12:00:00 box app: hello", LOCAL_NOON, "box", "app"),
        ("Dez 31 12:00:00 box app[7]: hello", LOCAL_NOON - 86400, "box", "app"),
        ("<14>1 2026-01-01T12:00:00Z box app 7 - - hello", NOON, "box", "app"),
        ("[Thu Jan 01 12:00:00 2026] hello", LOCAL_NOON, "", ""),
        ("2026-01-01 12:00:00,000 hello", LOCAL_NOON, "", ""),
        (f"{NOON} hello", NOON, "", ""),
    ],
)
def test_stamps_and_headers(text, at, host, program):
    [record] = read(text)
    assert (record.at, record.host, record.program, record.message) == (at, host, program, "hello")


def test_dmesg_counts_seconds_since_boot():
    first, second = read("[   10.000000] a", "[ 1810.500000] b")
    assert (second.at - first.at, second.program) == (1800.5, "kernel")


def test_syslog_crosses_the_new_year():
    first, second = read("Dec 31 23:59:00 box a: x", "Jan  1 00:01:00 box a: y")
    assert second.at - first.at == 120


@pytest.mark.parametrize(
    ("message", "read_as"),
    [("hi", "hi"), ([104, 105, 255], "hi\ufffd"), ("", "(no message)"), (["a", "b"], "a b")],
)
def test_a_journal_entry_is_a_line_whatever_its_message(message, read_as):
    entry = {"__REALTIME_TIMESTAMP": f"{NOON}000000", "MESSAGE": message, "_COMM": "app", "PRIORITY": "3"}
    [record] = read(*decode(json.dumps(entry).encode()))
    assert (record.at, record.program, record.priority, record.message) == (NOON, "app", 3, read_as)


def test_lines_are_physical_whatever_is_in_them():
    splitter = Splitter()
    lines = splitter.feed(b"\xef\xbb\xbfa\r\nb\x0c\xff\x00c\n\nha") + splitter.feed(b"lf") + splitter.finish()
    assert lines == ["a", "b\x0c\ufffdc", "", "half"]


@pytest.mark.parametrize(
    "text",
    [
        "connecting to postgres://app:{}@db/main",
        "Authorization: Basic {}",
        'config {{"api_key": "{}"}}',
        "DB_PASSWORD={} started",
        "run --token {} now",
        "GET /hook?key={}&x=1",
        "using hf_{}",
    ],
)
def test_secrets_are_redacted(text):
    secret = "abcDEF123abcDEF123abc"
    assert secret not in redact(text.format(secret))
    assert "[redacted]" in redact(text.format(secret))


def test_the_word_password_alone_is_not_redacted():
    assert redact("Failed password for root from 192.0.2.1") == "Failed password for root from 192.0.2.1"
