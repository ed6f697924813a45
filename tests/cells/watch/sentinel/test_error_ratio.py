import json
import time

import pytest

from cells.alerts.redaction import redact
from cells.watch.reading.lines import decode
from cells.watch.sentinel.error_ratio import MAX_SITES
from colony.testing import EPOCH
from tests.cells.watch.rig import stamped
from tests.cells.watch.sentinel.following import DAY, HOUR, MINUTE, Followed, every


def _time(at, form):
    return time.strftime(form, time.gmtime(EPOCH + at))


def combined(at, text):
    status, path = text.split()[:2]
    return (
        f'192.0.2.1 - - [{_time(at, "%d/%b/%Y:%H:%M:%S +0000")}] "GET {path} HTTP/1.1" {status} 157 "-" "-"'
    )


def _json(entry):
    return redact(decode(json.dumps(entry, separators=(",", ":")).encode())[0])


def caddy(at, text, agent="curl"):
    status, path, host = [*text.split(), "shop.example"][:3]
    headers = {"User-Agent": [agent], "Cookie": ["REDACTED"]}
    request = {"remote_ip": "192.0.2.1", "method": "GET", "host": host, "uri": path, "headers": headers}
    entry = {"level": "error" if status >= "500" else "info", "ts": EPOCH + at, "logger": "http.log.access"}
    return _json({**entry, "msg": "handled request", "request": request, "size": 0, "status": int(status)})


def long_caddy(at, text):
    return caddy(at, text, 'x "status":200 ' * 300)


def traefik(at, text):
    status, path = text.split()
    entry = {"ClientHost": "192.0.2.1", "DownstreamStatus": int(status), "OriginStatus": 0}
    entry |= {"RequestHost": "shop.example", "RequestPath": path, "RouterName": "shop" * 50}
    return _json({**entry, "level": "info", "msg": "", "time": _time(at, "%Y-%m-%dT%H:%M:%SZ")})


def gin(at, text):
    status, path = text.split()
    return stamped(at, f'api[3]: [GIN] 2026/01/01 - 00:00:00 | {status} | 1.2ms | 192.0.2.1 | GET   "{path}"')


def through_syslog(at, text):
    return stamped(at, f"nginx[3]: {combined(at, text)}")


def site(*spans, step=10):
    """Each span is a length and a status."""
    lines, start = [], 0
    for length, status in spans:
        lines += every(step, start, length, f"{status} /shop/item?id={{n}}") if status else []
        start += length
    return lines


@pytest.mark.parametrize("form", [combined, caddy, long_caddy, traefik, gin, through_syslog])
def test_the_same_outage_twice_in_a_day_is_flagged_twice(form):
    day = site((600, 200), (900, 502), (2100, 200), (900, 502), (900, 200))
    log = Followed().play(day, stamp=form)
    assert log.transitions == [("fault", 13), ("well", 30), ("fault", 63), ("well", 80)]
    assert "100% of requests fail with HTTP 502" in log.alerts[0].summary
    assert {(x.kind, x.lasting) for x in log.alerts} == {("error_ratio", True)}
    assert sum(x.count for x in log.alerts) == 180


def test_a_past_storm_does_not_raise_the_threshold():
    spans = (3 * HOUR, 200), (900, 502), (HOUR, 200), (10 * DAY, None), (4 * HOUR, 502)
    log = Followed().play(site(*spans), stamp=combined)
    assert [word for word, _ in log.transitions] == ["fault", "well", "fault"]
    assert [(x.at - EPOCH) // DAY for x in log.flags if x.kind == "rate_shift"] == [0, 10]


@pytest.mark.parametrize(
    "afterwards",
    [
        [],
        every(10, 900, HOUR, "404 /wp-login.php"),
        every(10, 900, HOUR, "200 /static/logo.png"),
        every(10, 900, HOUR, "301 /shop/item"),
    ],
    ids=["silence", "scanners", "static files", "redirects"],
)
def test_only_success_where_it_failed_is_a_recovery(afterwards):
    log = Followed().play(site((900, 502)), afterwards, stamp=combined).tick(12 * HOUR)
    assert log.transitions == [("fault", 3)]
    log.play(every(10, 13 * HOUR, 120, "200 /shop/cart"), stamp=combined)
    assert log.transitions[1:] == [("well", 13 * 60 + 1)]


@pytest.mark.parametrize(
    "failures",
    [
        every(1, 600, 90, "502 /"),
        every(30, 0, HOUR, "500 /"),
        every(1, 0, HOUR, "404 /x{n}"),
        every(1, 0, 600, "501 /"),
    ],
    ids=["a restart", "a few in a hundred", "scanners", "made-up methods"],
)
def test_failures_below_the_threshold_do_not_alert(failures):
    assert Followed().play(every(1, 0, HOUR, "200 /"), failures, stamp=combined).alerts == []


def test_scanners_do_not_hide_the_outage_of_a_site_with_few_visitors():
    log = Followed().play(
        site((3 * HOUR, 503), step=20 * MINUTE), every(30, 0, 3 * HOUR, "404 /x"), stamp=combined
    )
    assert log.transitions == [("fault", 80)]


def test_each_host_has_its_own_ratio_and_their_number_is_bounded():
    busy, broken = every(0.5, 0, 600, "200 / busy.example"), every(20, 0, 600, "502 / cloud.example")
    log = Followed().play(busy, broken, every(2, 0, 600, "502 / h{n}.example"), stamp=caddy)
    assert {x.subject for x in log.alerts} == {"cloud.example"}
    assert len(log.memory.sites) <= MAX_SITES


def test_the_error_log_joins_the_access_log_and_never_claims_a_recovery():
    text = (
        "[error] 4#4: *{n} connect() failed (111: Connection refused) while connecting to upstream, "
        'client: 203.0.113.9, server: shop, request: "GET / HTTP/1.1", upstream: "http://127.0.0.1:8000/"'
    )
    errors = Followed("/var/log/nginx/error.log").play(
        every(10, 0, 900, text), stamp=lambda at, text: f"{_time(at, '%Y/%m/%d %H:%M:%S')} {text}"
    )
    access = Followed("/var/log/nginx/access.log").play(site((900, 502)), stamp=combined)
    assert {(x.key, x.lasting) for x in errors.alerts} == {(access.alerts[0].key, False)}
    assert [word for word, _ in errors.tick(9 * DAY).transitions] == ["fault"]


@pytest.mark.parametrize(
    ("today", "transitions"), [("a-2026-01-02.log", 2), ("a.log", 2), ("b-2026-01-01.log", 1)]
)
def test_a_site_recovers_in_the_next_days_file_and_not_in_another_sites(today, transitions):
    lines = [combined(*line) for line in site((600, 502), (600, 200))]
    log = Followed("*.log").read(lines[:60], 600, file="a-2026-01-01.log").read(lines[60:], 1200, file=today)
    assert len(log.transitions) == transitions


def test_a_failing_site_that_is_forgotten_for_lack_of_room_is_closed(monkeypatch):
    monkeypatch.setattr("cells.watch.sentinel.error_ratio.MAX_SITES", 1)
    log = Followed().play(every(20, 0, 600, "502 / old.example"), [(601, "502 / new.example")], stamp=caddy)
    closed, flag = log.messages[-1], log.alerts[0]
    assert log.transitions[-1] == ("well", 10)
    assert closed.unproven and closed.key == flag.key and closed.ends(flag)
