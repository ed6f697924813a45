"""The shipped seats. A small model takes its judgement from examples, so each role has its own."""

from typing import NamedTuple


class Role(NamedTuple):
    brief: str
    question: str
    yes: str
    """The answer that means trouble."""
    no: str
    examples: tuple[tuple[str, bool], ...]


ROLES = {
    "operator": Role(
        "You run a home server. Decide whether a log line shows something broken that needs repair.",
        "Broken or fine?",
        "broken",
        "fine",
        (
            ("postfix: connect from localhost[127.0.0.1]", False),
            ("mariadbd: InnoDB: Database page corruption on disk", True),
            ("rsync: sent 812 bytes, 0 errors", False),
            ("sshd: Failed password for invalid user admin from 203.0.113.9", False),
            ("duplicity: backup failed: target is not reachable", True),
            ("gitea died (status 2/INVALIDARGUMENT)", True),
            ("kernel: ACPI: firmware error in _OSC, ignored", False),
            ("dovecot: Fatal: cannot start, mail storage is missing", True),
        ),
    ),
    "skeptic": Role(
        "Many log lines sound alarming and are only noise. Decide whether a line is serious or just noise.",
        "Serious or noise?",
        "serious",
        "noise",
        (
            ("httpd: error: client denied, file does not exist: favicon.ico", False),
            ("kernel: nvme0: controller is down; will reset", True),
            ("vsftpd: authentication failure for user anonymous", False),
            ("cupsd: reloading the configuration", False),
            ("influxd died (out of memory)", True),
            ("wget: attempt 1 failed, attempt 2 succeeded", False),
            ("etcd: failed to write to the database, shutting down", True),
            ("kernel: probe of parport0 failed with error -2", False),
            ("exim: all deliveries are failing, queue frozen", True),
        ),
    ),
    "steward": Role(
        "You guard the owner's data and hardware. Decide whether a log line puts data, hardware or a service in danger.",
        "Danger or safe?",
        "danger",
        "safe",
        (
            ("mdadm: array md2 is degraded", True),
            ("fstrim: 12 GiB trimmed on /srv", False),
            ("telnetd: connection from 198.51.100.4 refused", False),
            ("apcupsd: battery exhausted, powering off", True),
            ("ntpd: time server did not answer, using the next one", False),
            ("mongod died (signal 6/ABRT)", True),
            ("kernel: usb 1-2: new device found", False),
            ("tar: write error, the archive is incomplete", True),
            ("avahi-daemon: failed to parse a packet, ignoring it", False),
        ),
    ),
}
