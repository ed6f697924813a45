"""Detecting a high share of failed HTTP requests in a site's access log. No I/O.

A site is tracked from its first failure until it has had none for a while, so a healthy one costs nothing.
Client errors (4xx) are not counted at all, so scanners can neither raise the ratio nor dilute it.
"""

import re
import zlib
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePath

from msgspec import Struct

from cells.alerts.incident_keys import service_key, service_name, source_key
from cells.alerts.messages import Flag, Recovered, changed
from cells.text import span
from cells.watch.reading.access_log import AccessLogRequest
from cells.watch.reading.lines import log_name
from cells.watch.reading.records import LogRecord
from cells.watch.sentinel.flags import NO_SERVICE, FlagDetails, flag_of
from cells.watch.sentinel.repeat_limit import is_update_due
from colony.words import counted

MAX_SITES = 64
_MINUTES = 10
"""The ratio covers this many of the most recent minutes that had requests."""
_BAD_RATIO, _BAD_MINUTES, _LEAST_FAILURES = 0.1, 4, 5
_GOOD_RATIO, _GOOD_TIME, _LEAST_SUCCESSES = 0.05, 300.0, 3
_DAY = 86400.0
_MAX_PATHS = 32
_FIRST_SEGMENT = re.compile(r"/?[^/?]*").match


class Minute(Struct, array_like=True):
    number: int
    failed: int = 0
    served: int = 0

    def exceeds(self, ratio: float) -> bool:
        return self.failed >= ratio * (self.failed + self.served)


class Site(Struct):
    key: str
    name: str
    file: str
    record: LogRecord
    """The newest failure."""
    status: int = 0
    minutes: list[Minute] = []
    paths: list[int] = []
    """Hashes of the first segments of the paths that failed."""
    bad: float = 0.0
    """When the failure ratio was last too high."""
    pause: float = 0.0
    """The longest time between two bad minutes."""
    served: int = 0
    """Successes since `bad`."""
    mended: bool = False
    """Since `bad`, a path that had failed has succeeded. A static file that never failed proves nothing."""
    since: float | None = None
    """When the failures that were flagged began."""
    failures: int = 0
    told_failures: int = 0
    told: float = 0.0


def web_key(source: str, record: LogRecord, file: str) -> str:
    """Return one key for a server's access log and error log: they share a folder and the same outage."""
    name = service_name(record.program)
    if name in NO_SERVICE:
        return source_key(str(PurePath(file or source).parent), "http")
    return service_key(record.host, name)


class ErrorRatios:
    def __init__(self, source: str, sites: dict[str, Site], closed: list[Recovered]) -> None:
        """A warning that is evicted can never recover, so its end is added to `closed`."""
        self._closed = closed
        self._source = source
        self._sites = sites

    def note(self, record: LogRecord, request: AccessLogRequest, file: str) -> Flag | None:
        name = f"{log_name(file)}\n{record.host}\n{record.program}\n{request.site}"
        site, failed = self._sites.get(name), request.failed
        if not failed and (site is None or request.status >= 400):
            return None
        site = site or self._add(name, record, request, file)
        number = int(record.at // 60)
        # A server logs a request when it ends, but may log its start time, so times can be out of order.
        if not site.minutes or not 0 <= site.minutes[-1].number - number < _MINUTES:
            recent = [each for each in site.minutes[1 - _MINUTES :] if 0 < number - each.number < _DAY / 60]
            site.minutes = [*recent, Minute(number)]
        minute, found = site.minutes[-1], _FIRST_SEGMENT(request.path)
        path = zlib.crc32(found[0].encode()) if found else 0
        if not failed:
            minute.served += 1
            # Redirects prove nothing: a proxy sends them, to HTTPS or a login, even if the backend is down.
            if request.status < 300 or request.status == 304:
                site.served += 1
                site.mended |= path in site.paths
            return None
        minute.failed += 1
        site.failures += 1
        site.record, site.status, site.file = record, request.status, file
        if path not in site.paths:
            site.paths = [
                *site.paths[: _MAX_PATHS // 2],
                *site.paths[_MAX_PATHS // 2 :][1 - _MAX_PATHS // 2 :],
                path,
            ]
        if _sum(site.minutes[-2:]).exceeds(_GOOD_RATIO):
            if site.since is not None:
                site.pause = max(site.pause, record.at - site.bad)
            site.bad, site.served, site.mended = record.at, 0, False
        if site.since is not None:
            return self._flag(site) if is_update_due(site.since, site.told, site.bad) else None
        bad, total = [each for each in site.minutes if each.exceeds(_BAD_RATIO)], _sum(site.minutes)
        if len(bad) < _BAD_MINUTES or total.failed < _LEAST_FAILURES or not total.exceeds(_BAD_RATIO):
            return None
        site.since, site.failures, site.bad = bad[0].number * 60.0, total.failed, record.at
        site.pause = 60.0 * max(later.number - each.number for each, later in pairwise(bad))
        return self._flag(site)

    def check_recovery(self, at: float) -> Iterator[Flag | Recovered]:
        for name, site in list(self._sites.items()):
            if site.since is None:
                if not any(each.failed for each in site.minutes) or abs(at - site.record.at) > _DAY:
                    del self._sites[name]
                continue
            good_for = at - site.bad
            is_healthy = site.served >= _LEAST_SUCCESSES and (site.mended or good_for >= _DAY)
            has_recovered = is_healthy and good_for >= min(max(_GOOD_TIME, 2 * site.pause), 3600)
            if site.failures > site.told_failures and has_recovered:
                yield self._flag(site)
            if has_recovered:
                del self._sites[name]
                host = f"{site.record.host}: " if site.record.host else ""
                summary = (
                    f"{host}{site.name} answers again, with {counted(site.served, 'good request')} in "
                    f"{span(good_for)}; {site.failures:,} failed in {span(site.bad - site.since)}"
                )
                yield Recovered(site.key, at, summary, facts=[_fact(site)])

    def flush(self, at: float) -> Iterator[Flag]:
        """Update the counts of sites whose failures have paused."""
        for site in self._sites.values():
            if site.since is not None and site.failures > site.told_failures and at - site.record.at >= 60:
                yield self._flag(site)

    def _add(self, name: str, record: LogRecord, request: AccessLogRequest, file: str) -> Site:
        sites = self._sites
        if len(sites) >= MAX_SITES:
            least = min(sites, key=lambda x: (sites[x].since is not None, sites[x].failures, sites[x].bad))
            if (old := sites.pop(least)).since is not None:
                host = f"{old.record.host}: " if old.record.host else ""
                summary = f"{host}{old.name} is no longer tracked (too many other sites fail)"
                self._closed.append(Recovered(old.key, record.at, summary, facts=[_fact(old)], unproven=True))
        program, path = service_name(record.program), PurePath(log_name(file or self._source))
        shown = request.site or (program if program not in NO_SERVICE else "/".join(path.parts[-2:]))
        sites[name] = Site(web_key(self._source, record, file), shown, file, record)
        return sites[name]

    def _flag(self, site: Site) -> Flag:
        assert site.since is not None
        failing = [index for index, each in enumerate(site.minutes) if each.failed]
        total = _sum(site.minutes[failing[0] : failing[-1] + 1] if failing else [])
        share = f"{total.failed / (total.failed + total.served):.0%} of requests" if failing else "requests"
        summary = (
            f"{site.name}: {share} fail with HTTP {site.status} "
            f"({site.failures:,} in {span(site.record.at - site.since)})"
        )
        claim = FlagDetails(
            "error_ratio", site.name, "warning", summary, "alert", fact=_fact(site), lasting=True
        )
        count, site.told_failures, site.told = site.failures - site.told_failures, site.failures, site.bad
        return changed(flag_of(self._source, site.record, site.key, claim), count=count, file=site.file)


def _sum(minutes: list[Minute]) -> Minute:
    return Minute(0, sum(each.failed for each in minutes), sum(each.served for each in minutes))


def _fact(site: Site) -> str:
    return f"error_ratio {site.name}"
