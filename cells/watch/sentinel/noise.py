"""Recognising noise: errors that repeat on a healthy machine, and so are no evidence of a fault.

They still reach the council and the digest once, as any new error does.
"""

import re
from ipaddress import ip_address, ip_network

from cells.alerts.incident_keys import service_name
from cells.watch.reading.records import LogRecord

# These programs only log about outside clients, or about blocking them.
_BLOCKERS = frozenset(("sshguard", "fail2ban", "crowdsec", "endlessh", "postfix/postscreen", "audit"))
_SSH = frozenset(("sshd", "sshd-session", "sshd-auth", "dropbear"))
_MAIL = re.compile(r"postfix\S*/smtpd|(?:imap|pop3)-login").search

_KINDS = {
    "blocked packets": (
        r"\bin=\S* out=|\[ufw |martian (?:source|destination)|possible syn flood|bad (?:udp )?checksum",
        r"apparmor=\"?(?:denied|allowed)|avc: +denied",
    ),
    "scanners": (
        r"(?:open|stat)\(\) \".*\" failed \((?:2|20|36): |\" is (?:not found|forbidden)|ah00128|ah01276",
        r"(?:index|access) forbidden|client denied by server|script .*not found or unable to stat",
        r"primary script unknown|invalid (?:uri|method|http_host|host header|http request)|disallowedhost",
        r"client sent (?:invalid|plain|an http|too long|unknown)|limiting (?:requests|connections)",
        r"modsecurity|code 400, message|no route (?:matches|found)|\b404\b.{0,12}not found|not found: /",
        r"(?:invalid length of|incomplete) startup packet|unsupported frontend protocol|\] file does not",
        r"\] \"[^\"]*\" 4\d\d \d|client <unknown>|on connection from|lost connection after",
        r"relay access denied|noqueue: reject|client .* query.* denied|lame server",
        r"(?:refused|servfail|formerr|network unreachable).* resolving",
    ),
    "bad handshakes": (
        r"tls handshake error|ssl_accept\W* ?(?:error|fail)|while ssl handshaking, client|invalid handshake",
        r"could not accept ssl connection|tls error: .*(?:hmac|key negotiation|handshake|incoming packet)",
        r"ssl_read\(\) failed.* while (?:waiting for request|processing http|keepalive)",
    ),
    "clients that leave": (
        r"client (?:prematurely closed|closed|disconnected|timed out|abort)|clientabort|context canceled",
        r"could not (?:receive data from|send data to) client|connection to client lost",
        r"aborted connection \d|unexpected eof on client",
    ),
    "corrected hardware errors": (
        r"\b(?<!not )(?<!not be )correct(?:ed|able)\b|\bce (?:memory|error)|\b\d+ ce\b|attempting to correct",
        r"aer: +(?:device \[|\[ ?\d+\]|error of this agent|can't find device)|error status/mask=",
        r"\[ ?\d+\] (?:rxerr|bad[dt]l|timeout)|\[hardware error\]: +(?!.*fatal)",
    ),
    "firmware and absent devices": (
        r"acpi (?:bios )?(?:error|warning|exception)|\[firmware (?:bug|warn)\]|\bdev (?:fd|sr)\d|\[sr\d\]",
    ),
    "containers that come and go": (
        r"\bveth[0-9a-f]{5,}|unknown interface index|reading from a closed fifo|overlayfs: failed to resolve",
    ),
    "routine news that sounds like trouble": (
        r"using degraded feature set|mitigating potential dns violation|no updates available",
    ),
}
_NOISE = "|".join(pattern for patterns in _KINDS.values() for pattern in patterns)
_FAILED_LOGIN = (
    r"(?:auth\w*|log ?in|log ?on|password)(?: \w+){0,2} (?:fail|denied|error|rejected)"
    r"|fail\w* (?:to )?(?:password|log ?in|auth)|(?:invalid|illegal|unknown) (?:user|login|auth)"
    r"|(?:invalid|wrong|incorrect|bad) (?:user\w* or )?(?:password|credentials)|user unknown"
    r"|password (?:mismatch|is incorrect)|access denied for user|no pg_hba\.conf entry|no matching peer"
    r"|authentication request .* denied|auth\w* attempts|user \S+ (?:was )?not found|\[preauth\]"
)
# A server names the client that it rejected. A client that was itself rejected does not.
_NAMES_CLIENT = (
    r"\d\.\d+\.\d+\.\d|::|(?:[0-9a-f]{1,4}:){4}|\bfor \S|\buser(?:name)?(?:[=:]| ['\"]| unknown)|rhost|pam_"
)
_HANDSHAKE = r"(?:tls|ssl)\b.*handshake|handshake.*(?:tls|ssl)\b"
# Not noise: the same words from a local program that was itself rejected or has run out of a resource.
_LOCAL_FAULT = re.compile(
    r"(?:could not|cannot|can't|unable to|failed to|error) (?:connect|bind|fork)|connection to server"
    r"|operationalerror|sqlstate|sqlexception|too many open files|cannot allocate|out of memory|no space left"
    r"|(?:connecting|handshaking) to upstream|uncorrect|certificate has expired"
).search
_SERVER_SIDE = re.compile(r"upstream|proxy|cgi|php|backend|permission denied|not enough|exception").search
_CLIENT = re.compile(
    r"\b(?:client|rhost|remote_\w+|src|(?:connection|request) from)\W{1,3}([0-9a-f.:]{7,45})"
)
_LOCAL = [
    ip_network(each)
    for each in (
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
        *("::1/128", "fc00::/7", "fe80::/10"),
    )
]


def is_noise(record: LogRecord) -> bool:
    message, name = record.message.lower(), service_name(record.program)
    if _LOCAL_FAULT(message) and "[preauth]" not in message and "invalid user" not in message:
        return False
    if name == "systemd":  # The rules that count exits decide what a unit's failures mean.
        return message.startswith(("failed to start ", "dependency failed for ")) or " skipped" in message
    if name in _SSH or name.partition(".")[0] in _BLOCKERS or _MAIL(f"{name} {message[:20]}"):
        return not message.startswith(("fatal: ", "error: bind")) or "auth" in message
    if re.search(_FAILED_LOGIN, message) and re.search(_NAMES_CLIENT, message):
        return True
    if re.search(_HANDSHAKE, message) and _is_public_address(message.partition(" ")[0]):
        return True
    return bool(re.search(_NOISE, message)) or (_names_public_client(message) and not _SERVER_SIDE(message))


def _names_public_client(message: str) -> bool:
    found = _CLIENT.search(message)
    return found is not None and _is_public_address(found[1])


def _is_public_address(peer: str) -> bool:
    """`peer` may end in a port."""
    for text in peer, peer.rpartition(":")[0]:
        try:
            address = ip_address(text)
        except ValueError:
            continue
        return not any(address in network for network in _LOCAL)
    return False
