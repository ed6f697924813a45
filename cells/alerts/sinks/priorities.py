"""Maps a push's severity to each service's priority. A param that the user's URL sets is left as it is."""

from typing import NamedTuple

from cells.alerts.sinks.apprise_job import AlertKind


class Scale(NamedTuple):
    param: str
    critical: str
    normal: str
    quiet: str


# No level that rings until it is acknowledged, such as Pushover's emergency, is used by default.
_FIVE_LEVELS = Scale("priority", "high", "normal", "moderate")
_TWO_LEVELS = Scale("priority", "high", "normal", "normal")
_DESKTOP = Scale("urgency", "high", "normal", "low")
_IOS = Scale("level", "timeSensitive", "active", "passive")
_SILENT = Scale("silent", "no", "no", "yes")
_P1_TO_P5 = Scale("priority", "1", "3", "5")

SCALES = {
    "NotifyAnypush": Scale("priority", "high", "normal", "low"),
    "NotifyBark": _IOS,
    "NotifyDBus": _DESKTOP,
    "NotifyFCM": _TWO_LEVELS,
    "NotifyGLib": _DESKTOP,
    "NotifyGnome": _DESKTOP,
    "NotifyGorush": _TWO_LEVELS,
    "NotifyGotify": _FIVE_LEVELS,
    "NotifyGrowl": _FIVE_LEVELS,
    "NotifyJira": _P1_TO_P5,
    "NotifyJoin": _FIVE_LEVELS,
    "NotifyLametric": Scale("priority", "critical", "warning", "info"),
    "NotifyLauther": Scale("priority", "high", "normal", "low"),
    "NotifyMax": _SILENT,
    "NotifyNextcloudTalk": _SILENT,
    "NotifyNtfy": Scale("priority", "max", "default", "low"),
    "NotifyOpsgenie": _P1_TO_P5,
    "NotifyOpush": _IOS,
    "NotifyPagerTree": Scale("urgency", "critical", "medium", "silent"),
    "NotifyPinglet": Scale("priority", "urgent", "normal", "silent"),
    "NotifyProwl": _FIVE_LEVELS,
    "NotifyPushSafer": Scale("priority", "1", "0", "-1"),
    "NotifyPushWard": Scale("level", "time-sensitive", "active", "passive"),
    "NotifyPushover": _FIVE_LEVELS,
    "NotifyTelegram": _SILENT,
    "NotifyTrigv": Scale("urgency", "time_sensitive", "standard", "standard"),
    "NotifyYouLMK": Scale("priority", "high", "normal", "low"),
}
"""By the name of Apprise's class."""

_SYNONYMS = {"urgency": "priority", "xtags": "tags"}
# ntfy shows a tag that names an emoji before the title.
_NTFY_TAGS = {"critical": "rotating_light", "warning": "warning", "recovered": "white_check_mark"}


def params_for(service: str, kind: AlertKind, given: set[str]) -> dict[str, str]:
    """Return what to add to a URL that has the params `given`."""
    params = {}
    if scale := SCALES.get(service):
        quiet = kind in ("recovered", "digest")
        params[scale.param] = scale.critical if kind == "critical" else scale.quiet if quiet else scale.normal
    if service == "NotifyNtfy" and kind in _NTFY_TAGS:
        params["xtags"] = _NTFY_TAGS[kind]
    return {name: value for name, value in params.items() if given.isdisjoint((name, _SYNONYMS.get(name)))}
