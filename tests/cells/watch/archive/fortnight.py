"""A healthy machine, with daily and weekly rhythms, jitter, strangers, reboots and a night switched off."""

import math
import random

from tests.cells.watch.archive.feeding import DAY, HOUR, MINUTE


def healthy(seed, days=14):
    """Return its lines, and its gauges by source and name."""
    rng, rows = random.Random(seed), []
    start = rng.randrange(7) * DAY + rng.randrange(DAY)
    end = start + days * DAY

    def is_workday(at):
        return at // DAY % 7 < 5

    def busy(at):
        return (1 if is_workday(at) else 0.15) * (1.1 - math.cos(2 * math.pi * at / DAY))

    def timer(period, text, phase=0, jitter=0, when=lambda at: True):
        times = (at + rng.uniform(0, jitter) for at in range(phase, end, period) if when(at))
        rows.extend((at, text(at) if callable(text) else text) for at in times)

    def at_random(mean, text, rate=lambda at: 1.0, since=start, until=end):
        while (since := since + rng.expovariate(2.1 / mean)) < until:
            if rng.random() < rate(since) / 2.1:
                rows.append((since, text(since) if callable(text) else text))

    timer(10 * MINUTE, "CRON[1]: (root) CMD (/usr/lib/sysstat/collect)")
    timer(HOUR, "CRON[1]: (root) CMD (run-parts /etc/cron.hourly)", 17 * MINUTE)
    timer(DAY, lambda at: f"backup[2]: wrote {rng.randint(200, 900)} MB", 3 * HOUR - 300, 600)
    timer(DAY, "report[3]: sent the morning report", 7 * HOUR, when=is_workday)
    timer(DAY, "systemd[1]: Starting apt-daily.service - Daily apt download", 6 * HOUR, 12 * HOUR)
    timer(7 * DAY, "systemd[1]: Starting fstrim.service - Discard unused blocks", 0, 100 * MINUTE)
    timer(6 * HOUR, lambda at: f"certs[4]: certificate has {80 - at // DAY} days left", HOUR, 900)
    timer(
        900, "sync[5]: office calendar synced", when=lambda at: is_workday(at) and 9 <= at % DAY / HOUR < 17
    )
    timer(1800, "pos[6]: till is connected", when=is_workday)
    timer(HOUR, lambda at: f"db[7]: commits={int(at * 3)} cache size {int(at % (7 * DAY) / 900) + 50} MB")
    timer(2 * HOUR, "train[8]: saved a checkpoint", when=lambda at: 3 * DAY < at - start < 6 * DAY)
    at_random(240, lambda at: f'nginx[9]: 192.0.2.4 "GET / HTTP/1.1" 200 {rng.randint(90, 9000)}', busy)
    at_random(120, "sshd[10]: Failed password for root from 203.0.113.9 port 4 ssh2", until=start + 9 * DAY)
    for number in range(4):
        at_random(900, lambda at, n=number: f"worker@{n}[11]: job done in {rng.randint(5, 900)} ms", busy)
        at_random(8 * HOUR, f"worker@{number}[11]: ERROR job failed, will retry", busy)
    for name in "abcdefghijklmnopqrst":
        mean = rng.choice((2, 6, 12, 24, 48)) * HOUR
        at_random(mean, lambda at, name=name: f"app{name}[12]: used {rng.randint(1, 99)}% of its cache")
    boots = [start + rng.uniform(1, days - 1) * DAY for _ in range(3)]
    offs = [(at - length, at) for at, length in zip(boots, (180, 1200, 14 * HOUR), strict=True)]
    rows += [(at, "kernel: Linux version 6.8.0 (builder@host)") for at in boots]

    def is_on(at):
        return start <= at < end and not any(low <= at < high for low, high in offs)

    times = [at for at in range(start, end, 900) if is_on(at)]
    gauges = {
        ("memory", "memory used, in percent,"): [(x, 35 + 12 * busy(x) + rng.gauss(0, 2)) for x in times],
        ("disk:/", "/ used, in percent,"): [(x, 40 + 0.15 * x / DAY) for x in times],
        ("disk:/srv", "/srv used, in percent,"): [(x, 50 + 1.5 * (x % (7 * DAY)) / DAY) for x in times],
        ("app", "requests"): [(x, 20 * busy(x) * rng.uniform(0.5, 1.5)) for x in times],
    }
    return [row for row in rows if is_on(row[0])], gauges, start
