"""The shipped seats.

A small model takes its judgement from examples; these are synthetic and model-labelled.
"""

from typing import NamedTuple

Examples = tuple[tuple[str, bool], ...]
"""Lines, each with whether it is trouble."""


class Role(NamedTuple):
    brief: str
    yes: str
    """The answer that means trouble."""
    no: str
    examples: Examples
    label: str = ""
    """Goes before each quoted line."""


_SERVICES: Examples = (
    ("postfix: connect from localhost[127.0.0.1]", False),
    ("mariadbd: InnoDB: Database page corruption on disk", True),
    ("rsync: sent 812 bytes, 0 errors", False),
    ("sshd: Failed password for invalid user admin from 203.0.113.9", False),
    ("duplicity: backup failed: target is not reachable", True),
    ("gitea died (status 2/INVALIDARGUMENT)", True),
    ("kernel: ACPI: firmware error in _OSC, ignored", False),
    ("dovecot: Fatal: cannot start, mail storage is missing", True),
)
_NOISE: Examples = (
    ("httpd: error: client denied, file does not exist: favicon.ico", False),
    ("kernel: nvme0: controller is down; will reset", True),
    ("vsftpd: authentication failure for user anonymous", False),
    ("cupsd: reloading the configuration", False),
    ("influxd died (out of memory)", True),
    ("wget: attempt 1 failed, attempt 2 succeeded", False),
    ("etcd: failed to write to the database, shutting down", True),
    ("kernel: probe of parport0 failed with error -2", False),
    ("exim: all deliveries are failing, queue frozen", True),
)
_DATA_AND_HARDWARE: Examples = (
    ("mdadm: array md2 is degraded", True),
    ("fstrim: 12 GiB trimmed on /srv", False),
    ("telnetd: connection from 198.51.100.4 refused", False),
    ("apcupsd: battery exhausted, powering off", True),
    ("ntpd: time server did not answer, using the next one", False),
    ("mongod died (signal 6/ABRT)", True),
    ("kernel: usb 1-2: new device found", False),
    ("tar: write error, the archive is incomplete", True),
    ("avahi-daemon: failed to parse a packet, ignoring it", False),
)

ROLES = {
    "operator": Role(
        "You are on call. For each log line answer alert or ignore.",
        "alert",
        "ignore",
        _SERVICES + _DATA_AND_HARDWARE,
    ),
    "skeptic": Role(
        "Classify each log line as failure or normal.",
        "failure",
        "normal",
        _SERVICES + _NOISE + _DATA_AND_HARDWARE,
    ),
    "steward": Role(
        "Label each log line as urgent or routine.",
        "urgent",
        "routine",
        _SERVICES + _DATA_AND_HARDWARE,
        "Log line: ",
    ),
}

YARDSTICKS: Examples = (
    ("slapd: database is damaged, cannot open it", True),
    ("kernel: sdf: unrecovered read error", True),
    ("squid: too many failures, giving up and exiting", True),
    ("sshd: Disconnected from invalid user test", False),
    ("kernel: tsc: marking clock unstable, switching source", False),
    ("colord: failed to get session, skipping", False),
)
"""Each seat scores these once, unprompted by their labels. That sets its scale, whatever the model."""
