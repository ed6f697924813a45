"""Single attempts through the real Apprise. They run in this process, and their patches are undone."""

import html
import logging
import re
import signal
import smtplib
import threading

import apprise
import pytest
import requests
from apprise.plugins import N_MGR
from apprise.plugins.telegram import NotifyTelegram

from cells.alerts.sinks import apprise_process
from cells.alerts.sinks.apprise_job import AppriseJob
from cells.alerts.sinks.priorities import SCALES, params_for
from cells.alerts.sinks.size_limits import MAX_PARTS, messages_for
from tests.server.rig import free_port

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it.

ROWS = [f"{n:>5}  warning: <sd{n}> & диск 💾 has {'many ' * 12}bad sectors" for n in range(50)]


def attempt(url, body="body", kind="critical", **more):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(requests.Session, "send", requests.Session.send)
        patch.setattr(smtplib.SMTP, "sendmail", smtplib.SMTP.sendmail)
        patch.setattr(logging.getLogger("apprise"), "handlers", [])
        patch.setattr(apprise.URLBase, "throttle", lambda *_, **__: None)
        return apprise_process.attempt(AppriseJob(url, "title", body, kind, "key", "colony show 7", **more))


def test_a_long_digest_reaches_telegram_whole_and_silently(web, monkeypatch):
    def plain(body):
        return html.unescape(re.sub("<[^>]*>", "", body["text"]))

    monkeypatch.setattr(NotifyTelegram, "notify_url", f"http://{web.address}/bot")
    web.answer = lambda _, body: 400 if len(plain(body).encode("utf-16-le")) > 2 * 4096 else 200
    assert attempt("tgram://123456789:abcdefg_hijklmnop/1234", "\n".join(ROWS), "digest").outcome == "sent"
    arrived = " ".join(" ".join(map(plain, web.taken)).split())
    assert [row for row in ROWS if " ".join(row.split()) not in arrived] == []
    assert len(web.taken) > 1 and all(each["disable_notification"] for each in web.taken)
    assert len({each["headers"]["Idempotency-Key"] for each in web.taken}) == len(web.taken)


def test_a_real_ntfy_shows_each_priority_and_takes_a_long_text(ntfy):
    for kind in "critical", "warning", "recovered":
        attempt(f"ntfy://{ntfy.address}/loud", kind=kind)
    attempt(f"ntfy://{ntfy.address}/loud?priority=min&tags=mine")
    assert [(x.get("priority", 3), *x["tags"]) for x in ntfy.messages("loud")] == [
        (5, "rotating_light"),
        (3, "warning"),
        (2, "white_check_mark"),
        (1, "mine"),
    ]
    assert attempt(f"ntfy://{ntfy.address}/long", "\n".join(ROWS), "digest").outcome == "sent"
    assert "\n".join(x["message"] for x in ntfy.messages("long")).split() == "\n".join(ROWS).split()


def test_gotify_gets_a_priority_unless_the_url_sets_one(web):
    for query, kind in ("", "critical"), ("", "warning"), ("", "recovered"), ("?Priority=low", "critical"):
        attempt(f"gotify://{web.address}/token{query}", kind=kind)
    assert [each["priority"] for each in web.taken] == [8, 5, 3, 0]


def test_pushover_is_loud_for_a_critical_and_never_rings_until_acknowledged():
    def priority(kind):
        level = params_for("NotifyPushover", kind, set())["priority"]
        return apprise.Apprise.instantiate(f"pover://{'u' * 30}@{'a' * 30}?priority={level}").priority

    assert list(map(priority, ("critical", "warning", "recovered", "digest"))) == [1, 0, -1, -1]


@pytest.mark.parametrize("name", SCALES)
def test_every_priority_is_one_that_apprise_lists(name):
    [plugin] = [each for each in N_MGR.plugins() if each.__name__ == name]
    param, *levels = SCALES[name]
    choices = plugin.template_args[param].get("values", ("yes", "no"))
    assert set(levels) <= {*map(str, choices), *(choices.values() if isinstance(choices, dict) else ())}


@pytest.mark.parametrize(
    ("url", "count"),
    [
        (f"pover://{'u' * 30}@{'a' * 30}", MAX_PARTS),
        (f"discord://{'1' * 24}/{'t' * 64}", MAX_PARTS),
        (f"twilio://AC{'a' * 32}:{'b' * 32}@15555550100/15555550101", 1),
    ],
)
def test_what_a_service_cannot_take_is_cut_with_a_note(url, count):
    service = apprise.Apprise.instantiate(url)
    messages = messages_for(AppriseJob(url, "t" * 215, "\n".join(ROWS * 10), rest="colony show 7"), service)
    assert len(messages) == count and "colony show 7" in messages[-1][1]
    shared = service.overflow_amalgamate_title or not service.title_maxlen
    assert all(len(body) + len(title) * shared <= service.body_maxlen for title, body in messages)


def test_a_retry_goes_on_with_the_part_that_failed(web):
    web.answer = lambda *_: 503 if len(web.seen) == 2 else 200
    url, body = f"ntfy://{web.address}/topic", "\n".join(ROWS * 2)
    first = attempt(url, body)
    assert (first.outcome, len(web.seen)) == ("retry", 2)
    assert attempt(url, body, delivered=first.delivered, notes=["late"]).outcome == "sent"
    assert "\n".join(each["message"] for each in web.taken) == f"{body}\nlate"


@pytest.mark.parametrize(
    ("command", "reply", "outcome", "cause"),
    [
        ("auth", "535 5.7.8 Bad credentials", "refused", "check the user and the password"),
        ("auth", "454 4.7.0 Try later", "retry", "(454) the login"),
        ("mail", "553 Not your address", "refused", "the sender's address"),
        ("rcpt", "550 No such user", "refused", "a recipient's address"),
        ("rcpt", "450 Greylisted", "retry", "(450) a recipient's address"),
        ("data", "552 Too large", "refused", "(552) the message"),
    ],
)
def test_a_mail_servers_refusal_is_named_and_is_final_for_a_5xx(mail, command, reply, outcome, cause):
    mail.refusals[command] = reply
    result = attempt(mail.url)
    assert (result.outcome, cause in result.detail, mail.mails) == (outcome, True, 0)


def test_a_refused_copy_does_not_repeat_the_mail(mail):
    mail.refusals["rcpt to:<b@"] = "450 Mailbox busy"
    result = attempt(f"{mail.url}&cc=b@example.org")
    assert (result.outcome, "the others have it" in result.detail, mail.mails) == ("refused", True, 1)


@pytest.mark.parametrize(("query", "seconds"), [("", (30, 30)), ("?rto=90", (30, 90))])
def test_a_slow_service_gets_half_a_minute_unless_the_url_says_otherwise(web, monkeypatch, query, seconds):
    send, timeouts = requests.Session.send, []

    def spy(*arguments, **options):
        timeouts.append(options["timeout"])
        return send(*arguments, **options)

    monkeypatch.setattr(requests.Session, "send", spy)
    assert (attempt(f"json://{web.address}/{query}").outcome, timeouts) == ("sent", [seconds])


def test_each_failure_to_connect_has_its_own_cause(web):
    over = threading.Event()
    web.answer = lambda *_: over.wait(60) and 200
    assert "Connection refused" in attempt(f"json://127.0.0.1:{free_port()}").detail
    assert "did not answer in time" in attempt(f"json://{web.address}/?rto=0.05").detail
    assert "TLS failed" in attempt(f"jsons://{web.address}/").detail
    over.set()


def test_an_answer_that_may_be_a_success_is_not_repeated_for_ever(web):
    web.answer = lambda *_: 204
    outcomes = [attempt(f"gotify://{web.address}/token", attempt=n).outcome for n in (1, 4, 5)]
    assert outcomes == ["retry", "retry", "refused"]


@pytest.mark.parametrize(
    ("value", "wait"),
    [
        ("120", 120),
        ("Wed, 21 Oct 2015 07:43:00 GMT", 900),
        ("Wednesday, 21-Oct-15 07:43:00 GMT", 900),
        ("Wed Oct 21 07:43:00 2015", 900),
        ("Wed, 21 Oct 2015 07:00:00 GMT", 0),
        ("soon", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date_by_the_servers_clock(web, value, wait):
    web.answer = lambda *_: (429, {"Retry-After": value, "Date": "Wed, 21 Oct 2015 07:28:00 GMT"})
    assert attempt(f"json://{web.address}").wait == wait


def test_an_attempt_that_runs_out_of_time_keeps_what_has_arrived(web):
    def answer(*_):
        if len(web.seen) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            over.wait(60)
        return 200

    over, web.answer = threading.Event(), answer
    before = signal.signal(signal.SIGUSR1, apprise_process._give_up)
    try:
        first = attempt(url := f"ntfy://{web.address}/one/two")
        assert (first.outcome, first.detail) == (
            "retry",
            "no answer within 120 seconds; some of it has arrived",
        )
        assert attempt(url, delivered=first.delivered).outcome == "sent"
        assert sorted(each["topic"] for each in web.taken) == ["one", "two"]
    finally:
        signal.signal(signal.SIGUSR1, before)
        over.set()
