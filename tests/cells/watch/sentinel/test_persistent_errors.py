import random
import string

import pytest
from msgspec import msgpack

from cells.alerts.messages import Recovered
from cells.watch.sentinel.persistent_errors import MAX_RUNS
from tests.cells.watch.rig import stamped
from tests.cells.watch.sentinel.following import DAY, HOUR, MINUTE, Followed, every

ERROR = "shop[7]: ERROR cannot reach the payment service, request {n}"
WELL = "shop[7]: served order {n}"
OTHERS = "mail[9]: queue run {n}"


@pytest.mark.parametrize(
    ("step", "text", "minute"),
    [
        (5, ERROR, 3),
        (5 * MINUTE, ERROR, 15),
        (HOUR, ERROR, 4 * 60),
        (6, "redis[3]: # Background saving error", 4),
        (10, "kernel: xyz 1-1: the device is not responding", 4),
        (10, "postgres[{n}]: [5-1] FATAL:  sorry, too many clients already", 4),
        (10, "web[2]: ERROR could not connect: password authentication failed for user web", 4),
        (10, "web[2]: ERROR Redis authentication failed: WRONGPASS", 4),
        (10, "web[2]: ERROR TLS handshake failed with the payment service", 4),
        (10, "kernel: xyz 0000:01:00.0: uncorrectable error in the cache", 4),
        (30, "sync[2]: WARN cannot open a channel to the leader", 59),
    ],
)
def test_an_error_that_keeps_coming_is_a_lasting_warning(step, text, minute):
    log = Followed().play(every(step, 3 * HOUR, max(70 * MINUTE, 6 * step), text), [(0, OTHERS)])
    assert log.transitions == [("fault", 180 + minute)]
    assert {(x.kind, x.severity, x.lasting) for x in log.alerts} == {("persistent_error", "warning", True)}


@pytest.mark.parametrize(
    "lines",
    [
        every(0.1, 0, 2 * MINUTE, ERROR),
        every(10 * MINUTE, 0, 30 * MINUTE, ERROR),
        every(2 * DAY, 0, 20 * DAY, ERROR),
        every(MINUTE, 0, 3 * HOUR, "shop[7]: WARN the old API was used"),
        every(MINUTE, 0, 3 * HOUR, "shop[7]: INFO retried after an error"),
        every(MINUTE, 0, 3 * HOUR, "backup[7]: finished with 0 errors"),
        every(MINUTE, 0, 3 * HOUR, "CRON[7]: (root) CMD (check --fail-fast || echo failed)"),
        every(MINUTE, 0, 3 * HOUR, "rotate[7]: moved /var/log/error.log, error=<nil>"),
    ],
    ids=["a burst", "three times", "seldom", "a mere warning", "routine", "no errors", "a command", "a path"],
)
def test_an_error_below_the_persistence_threshold_does_not_alert(lines):
    assert Followed().play(lines).alerts == []


NOISE = """
kernel: [UFW BLOCK] IN=eth0 OUT= SRC=203.0.113.{n} DST=192.0.2.1 PROTO=TCP DPT=23
kernel: denied: IN=eth0 OUT= SRC=203.0.113.{n} DST=192.0.2.1 PROTO=TCP DPT=23
sshd[{n}]: Failed password for root from 203.0.113.9 port 4{n} ssh2
sshd[{n}]: error: kex_exchange_identification: Connection closed by remote host
sshd[{n}]: fatal: Timeout before authentication for 203.0.113.9 port {n}
postfix/smtpd[{n}]: warning: unknown[203.0.113.9]: SASL LOGIN authentication failed
dovecot[4]: imap-login: Disconnected: Connection closed: SSL_accept() failed: error:0A000102
postgres[{n}]: FATAL:  password authentication failed for user "postgres"
vaultwarden[4]: [ERROR] Username or password is incorrect. Try again. IP: 203.0.113.9.
nginx[4]: [error] 4#4: *{n} open() "/www/.env" failed (2: No such file or directory), client: 10.0.0.2
nginx[4]: [crit] 4#4: *{n} SSL_do_handshake() failed (SSL: bad key) while SSL handshaking, client: 10.0.0.2
traefik[4]: level=error msg="http: TLS handshake error from 203.0.113.9:{n}: EOF"
apache2[4]: [core:error] [client 203.0.113.9:{n}] AH10244: some wording that no list has
kernel: pcieport 0000:00:1d.0: AER: Correctable error message received from 0000:07:00.0
kernel: nvme 0000:07:00.0:   device [144d:a808] error status/mask=00000001/0000e000
kernel: ACPI Error: Aborting method \\_SB.PCI0.LPCB.EC._Q66 due to previous error (AE_NOT_FOUND)
haproxy[4]: 203.0.113.9:{n} [01/Jan/2026:00:00:00.000] https/1: SSL handshake failure
nginx[4]: 10.0.0.2 - - [01/Jan/2026:00:00:00 +0000] "\\x16\\x03 error" 400 157 "-" "-"
systemd-udevd[4]: veth1a2b3c4: Failed to get link config: No such device
named[4]: error (network unreachable) resolving 'example.org/A/IN': 2001:db8::1#53
"""


@pytest.mark.parametrize("text", NOISE.strip().splitlines())
def test_noise_never_alerts_however_long_it_lasts(text):
    log = Followed().play(every(20, 0, 3 * HOUR, text), stamp=lambda *x: f"<3>{stamped(*x)}")
    assert log.alerts == []


def test_an_error_during_boot_is_not_a_fault_unless_it_continues():
    error = "kernel: xyz 1-1: ERROR no descriptor"
    boots = [(at, "kernel: Linux version 6.8.0") for at in range(0, 10 * HOUR, HOUR)]
    assert Followed().play(boots, every(HOUR, 2, 10 * HOUR, error)).alerts == []
    assert Followed().play(every(HOUR, 2, 10 * HOUR, error)).alerts
    assert Followed().play(boots[:1], every(5, 2, 20 * MINUTE, error)).transitions == [("fault", 8)]


@pytest.mark.parametrize(
    ("text", "values", "grows"),
    [
        ("raid[1]: WARN the card has {} remapped blocks", (8, 16, 24), True),
        ("raid[1]: check failed, errors={}", (2, 3, 9), True),
        ("db[1]: WARN replication lag {} s", (30, 300, 900), True),
        ("raid[1]: WARN the card has {} remapped blocks", (8, 8, 8), False),
        ("raid[1]: WARN the card has {} remapped blocks", (800, 801, 802), False),
        ("raid[1]: WARN dropped {} stale items", (8, 3, 5, 9, 20), False),
        ("app[1]: ERROR job {} failed", (8, 16, 24), False),
        ("app[1]: ERROR failed after {} ms", (8, 16, 24), False),
        ("app[1]: ERROR failed after {} retries", (1, 2, 3), False),
    ],
)
def test_an_amount_that_grows_is_a_warning(text, values, grows):
    log = Followed().play((n * 3 * HOUR, text.format(value)) for n, value in enumerate(values))
    assert [f"up from {values[0]} to {values[-1]}" in x.summary for x in log.alerts] == [True] * grows


def test_an_error_recovers_when_its_program_runs_without_it_and_may_return():
    outages = every(5, HOUR, 30 * MINUTE, ERROR), every(5, 5 * HOUR, 30 * MINUTE, ERROR)
    log = Followed().play(every(MINUTE, 0, 7 * HOUR, WELL), *outages)
    assert log.transitions == [("fault", 63), ("well", 105), ("fault", 303), ("well", 360)]
    assert sum(x.count for x in log.alerts) == 720
    [fact] = {x.fact for x in log.alerts}
    assert [(x.key, x.facts) for x in log.messages if isinstance(x, Recovered)] == [("box/shop", [fact])] * 2


def test_silence_is_slow_to_count_as_a_recovery():
    outage = every(5, 0, 30 * MINUTE, ERROR)
    assert Followed().play(outage, every(MINUTE, 0, 3 * HOUR, OTHERS)).transitions[1:] == [("well", 150)]
    silent = Followed().play(outage).tick(31 * MINUTE).tick(20 * HOUR)
    assert len(silent.transitions) == 1
    assert silent.alerts[-1].count == 0
    assert "none for 20 hours" in silent.alerts[-1].summary
    assert silent.tick(25 * HOUR).transitions[1:] == [("well", 25 * 60)]


def test_a_program_that_died_has_not_recovered():
    death = [
        (601, "shop[7]: shutting down"),
        (602, "systemd[1]: shop.service: Main process exited, code=exited, status=1/FAILURE"),
    ]
    log = Followed().play(every(5, 0, 600, ERROR), death, every(10 * MINUTE, 0, 2 * DAY, OTHERS))
    assert log.transitions == [("fault", 3)]


def test_the_time_that_a_machine_was_off_is_no_recovery():
    log = Followed().play(every(5, 0, 600, ERROR))
    log.read([stamped(2 * DAY, "kernel: Linux version 6.8.0"), stamped(2 * DAY + 70, WELL)], 2 * DAY)
    assert log.transitions == [("fault", 3)]


def test_a_new_nightly_error_is_lasting_but_a_possibly_chronic_one_is_flagged_once():
    nights = every(DAY, 2 * DAY, 10 * DAY, ERROR)
    new = Followed().play([(0, WELL)], nights).alerts
    assert (len(new), new[0].lasting) == (7, True)
    assert [x.lasting for x in Followed().play(nights).alerts] == [False]
    assert Followed().play(nights, every(5, 12 * DAY, 600, ERROR)).alerts[-1].lasting


def test_an_error_that_was_there_days_before_the_watch_goes_to_the_digest():
    old = [stamped(*line) for line in every(5 * MINUTE, 0, 3 * DAY, ERROR)]
    log = Followed().read(old, 3 * DAY, backlog=True).play(every(5 * MINUTE, 3 * DAY, 5 * HOUR, ERROR))
    assert [(x.kind, x.floor) for x in log.flags] == [("persistent_error", "digest")]
    assert Followed().read(old[-60:], 3 * DAY, backlog=True).alerts


def test_errors_that_begin_together_in_a_plain_file_are_one_incident():
    texts = "ERROR the pool is empty", "ERROR cannot save the order"
    log = Followed("/srv/shop.log").play(
        *(every(5, 0, 600, text) for text in texts), stamp=lambda at, text: stamped(at, text, host="")
    )
    assert (len({x.key for x in log.alerts}), len({x.fact for x in log.alerts})) == (1, 2)
    assert log.alerts[0].summary == "shop.log: ERROR the pool is empty (45 times in 4 minutes)"


def test_endless_other_errors_neither_fill_the_memory_nor_hide_it():
    dice = random.Random(1)
    words = ["".join(dice.choices(string.ascii_lowercase, k=8)) for _ in range(3000)]
    others = [(n / 2, f"app[1]: ERROR {word} {word[::-1]}") for n, word in enumerate(words)]
    log = Followed().play(others, every(20, 0, 1500, ERROR))
    assert [x.subject for x in log.alerts[:1]] == ["shop"]
    assert len(log.memory.runs.runs) <= MAX_RUNS
    assert len(msgpack.encode(log.memory)) < 100_000


def test_an_error_that_ended_before_the_watch_began_is_not_reported():
    lines = [*every(5, 0, HOUR, ERROR), *every(5, 0, HOUR, 'web[1]: "GET / HTTP/1.1" 502 0')]
    log = Followed().read([stamped(*line) for line in sorted(lines)], 5 * HOUR, backlog=True)
    assert log.tick(5 * HOUR).tick(2 * DAY).messages == []


def test_lines_with_no_time_persist_in_a_log_that_once_gave_one():
    log = Followed().read([stamped(0, "app[1]: starting")])
    for at, text in every(10, 10, 600, "ERROR no index"):
        log.read([text], at)
    assert log.transitions == [("fault", 4)]


def test_a_warning_that_is_forgotten_for_lack_of_room_is_closed(monkeypatch):
    monkeypatch.setattr("cells.watch.sentinel.persistent_errors.MAX_RUNS", 4)
    names = "shop", "mail", "wiki", "chat"
    errors = [every(10, 0, 600, ERROR.replace("shop", name)) for name in names]
    log = Followed().play(*errors, [(601, "blog[1]: ERROR the pool is empty")])
    [closed] = [x for x in log.messages if isinstance(x, Recovered)]
    assert closed.unproven and "no longer tracked" in closed.summary
    log.tick(9 * DAY)
    ends = [x for x in log.messages if isinstance(x, Recovered)]
    assert len(ends) == 4 and all(any(x.key == y.key and x.ends(y) for x in ends) for y in log.alerts)
