"""Known causes of failures, by topic: which sort of event leads to which sort of failure.

All patterns are searched for in lower-case text, and match from the start of a word.
"""

import re
from functools import cache
from typing import NamedTuple


class Topic(NamedTuple):
    name: str
    effects: str
    causes: str
    weight: float = 1.8
    """Less where its words are common."""


TOPICS = (
    Topic(
        "memory",
        r"out.?of.?memory|oom|cannot allocate|allocation fail|bad_alloc|memoryerror|memory|heap|swap"
        r"|gc overhead",
        r"rss|resident|heap|mem\b|memory|mem(?:used|free|avail|max|limit)|swap|leak|oom|tmpfs|/dev/shm"
        r"|huge.?pages|cache.?size|work_mem|buffer.?pool.?size|shared_buffers|xmx|arc.?(?:size|max)|balloon"
        r"|vram|ctx.?size|loa(?:ded|ding) model|overcommit"
        r"|\d ?gi?b\b|\d{4} ?mi?b\b",
    ),
    Topic(
        "disk space",
        r"no space|enospc|(?:free|disk|enough|insufficient) space|disk.{0,20}full|is full|% full|quota"
        r"|watermark|inodes|sqlite_full",
        r"disk|space|full\b|inodes?|retain|retention|cp\b|rsync|dd\b|tar\b|fallocate|\w*dump|snapshot"
        r"|download|pull(?:ed|ing)|log.?level|debug|verbose|logrotate|rotat|prun|clean.?up|purg|quota|usage"
        r"|wal\b|spool|\d ?[gt]i?b?\b",
    ),
    Topic(
        "storage",
        r"i/o error|input/output|read.?only|ext4|xfs|btrfs|zfs|corrupt|checksum|malformed|blocked for more"
        r"|degraded|raid|fsync|sector|journal abort|disk failure|faulted|slow (?:disk|fdatasync)",
        r"ata\d|sata|scsi|nvme|sector|medium error|i/o error|reallocat|uncorrect|crc|hard resetting|remount"
        r"|raid|usb disconnect|reset .{0,20}usb|over-?current|iscsi|multipath|resync|scrub|data-check|hdparm"
        r"|unclean|power (?:loss|fail)|not (?:properly|cleanly)|thin.?pool|write.?cache|edac",
    ),
    Topic(
        "the network",
        r"unreachable|no route|timed.?out|timeout|not responding|(?:lost|broken|closed) (?:connection|pipe)"
        r"|offline|connection (?:lost|reset)|disconnect|dial tcp|deadline exceeded|no (?:answer|response"
        r"|reply)|stale|(?:can.?t|cannot|unable to|could not|failed to) (?:connect|reach|contact)"
        r"|packet loss|handshake did not",
        r"link (?:is )?down|carrier|link.{0,12}(?:lost|fail)|ufw(?! block)|iptables|nft|firewall|routes?\b"
        r"|gateway|mtu|lease (?:lost|expired)|dhcpnak|(?:new|changed|duplicate) (?:ip|address)"
        r"|address (?:conflict|changed)|vpn|wireguard|wg-quick|wg\d|tunnel|netplan|ifdown|ip link|vlan"
        r"|bond\d|conntrack|deauth|unit hang|ban\b|proxy|ppp|deny\b|forward",
    ),
    Topic(
        "name lookup",
        r"no such host|resolv|name resolution|name or service|nxdomain|servfail|getaddrinfo|enotfound"
        r"|eai_again|unknown.?host|host not found|dns|lookup ",
        r"dns|resolv\.conf|resolv(?:er|conf|ectl)|nameserver|unbound|named\b|bind9|pihole|/etc/hosts|zone\b"
        r"|nsswitch",
    ),
    Topic(
        "certificates",
        r"certificate|x509|tls|ssl|handshake|unknown (?:ca|authority)|pkix|ldaps?\b|https",
        r"cert(?!.{0,60}not (?:yet )?due)|acme|letsencrypt|\.(?:crt|pem)\b|openssl|libssl|cipher"
        r"|crypto.?polic|trust.?store|keystore|renew(?!al in)",
    ),
    Topic(
        "credentials",
        r"authenticat|unauthori[sz]ed|access.?denied|credential|login fail|40[13]\b|forbidden|publickey"
        r"|password|invalid.{0,12}(?:token|key|grant)|noauth|wrongpass|sasl|host key",
        r"alter (?:role|user)|drop (?:role|user)|revok|rotat\w+ .{0,30}(?:key|secret|token|credential)"
        r"|passw(?:or)?d|secret|token|credential|api.?key|access.?key|authorized_keys|keygen|keytab|pg_hba"
        r"|usermod|userdel|vault|account.{0,20}(?:lock|expir|disabl)|acl\b",
    ),
    Topic(
        "permissions",
        r"permission|not permitted|eacces|eperm|access.?denied|forbidden|ownership|bad owner|not writable",
        r"chown|chmod|chgrp|setfacl|chattr|umask|usermod|gpasswd|deluser|from group|apparmor|selinux|avc\b"
        r"|setenforce|restorecon|setsebool|owner|mode=|revoke|protect(?:system|home)|seccomp",
    ),
    Topic(
        "the clock",
        r"clock|skew|not yet valid|not valid (?:yet|before|until)|in the future|totp|otp\b|expired"
        r"|before issued|timestamp|signature|kerberos|krb5|nonce|too (?:old|far)|out of (?:order|bounds)",
        r"clock(?! thrott)|ntp|chrony|time.?sync|timedatectl|time (?:has been |was )?(?:chang|jump|set|step)"
        r"|stepped|date -s|rtc\b|time.?zone",
    ),
    Topic(
        "heat",
        r"temperature|thermal|overheat|throttl|too hot|fallen off the bus",
        r"fan|rpm\b|cool|pump|pwm|airflow|ambient|inlet|hvac|air.?con|temp\b|temperature|overclock"
        r"|power.?limit",
    ),
    Topic(
        "power",
        r"power|voltage|battery|unclean|not (?:properly|cleanly)|unexpected(?:ly)? (?:shut|reboot)"
        r"|was interrupted|shutting down|usb disconnect|recover",
        r"ups\b|upsmon|apcupsd|battery|mains|power (?:fail|loss|lost|supply)|psu|(?:under.?)?voltage"
        r"|over-?current",
    ),
    Topic(
        "a port",
        r"already in use|eaddrinuse|already allocated|bind\b|cannot assign",
        r"listen|bound to \S+:\d|serving|binding|running (?:on|at)|publish|docker-proxy|started .{0,30}port",
        weight=2.4,
    ),
    Topic(
        "a service that it may need",
        r"refused|econnrefused|upstream|bad gateway|50[234]\b|unavailable|gone away|no server|backend"
        r"|dependency|(?:can.?t|cannot|unable to|could not|failed to) (?:connect|reach|contact)"
        r"|lost connection|is down|not running|requests fail",
        r"stop(?:ped|ping)?\b|shut(?:ting)? ?down|killed|sigterm|exited|terminat|mask|disabl|segfault|listen"
        r"|dumped|max_children",
        weight=1.2,
    ),
    Topic(
        "software",
        r"import.?error|cannot import|no module|modulenotfound|symbol|shared (?:object|librar)|segfault|segv"
        r"|abi\b|version|incompatible|mismatch|attributeerror|typeerror|keyerror|nosuchmethod|classnotfound"
        r"|noclassdef|illegal instruction|unsupported|dumped|exec format|cannot find module|traceback|panic"
        r"|exception|module.{0,30}not found|undefined",
        r"upgrad|install|updated|deploy|pip\b|npm\b|dkms|pulled|new(?:er)? (?:image|version|release)"
        r"|git (?:pull|checkout)|alternatives|autoremove|rollout|released?\b|plugin",
    ),
    Topic(
        "configuration",
        r"config|syntax|pars(?:e|ing)|directive|(?:unknown|invalid|unrecogni[sz]ed) (?:option|key|value"
        r"|field|argument)|yaml|toml|unexpected (?:token|end|\W)|environment variable|not set",
        r"(?:vim?|nano|sed|tee|sudoedit|emacs)\b|edit|\.(?:conf|ya?ml|toml|ini|env|cfg)\b|ansible|puppet"
        r"|salt|etckeeper|config\w* .{0,20}(?:chang|updat|writ)",
    ),
    Topic(
        "a missing file",
        r"no such (?:file|dir|device)|not found|enoent|does not exist|missing|not mounted|filenotfound"
        r"|cannot (?:open|stat)|not a (?:valid )?(?:directory|repository|mount)|not connected|203/exec",
        r"rm\b|mv\b|remov(?!ed session)|delet|u?n?mount|renam|purg|prun|tmpfiles|clean|unlink|disconnect"
        r"|fstab|moved",
    ),
    Topic(
        "the schema",
        r"column|relation|no such table|schema|table .{0,40}exist|constraint",
        r"migrat|alter table|drop\b|schema|restore|deploy",
    ),
    Topic(
        "load",
        r"too many|exhausted|pool\b|max_(?:children|connections|clients)|limit (?:reached|exceeded)|slots"
        r"|overload|queue|slow|timed.?out|timeout|load ?av|429|rate.?limit|table full|backlog"
        r"|temporarily unavailable|fork|watchdog|emfile|not enough|lag",
        r"connections|clients|open (?:files|sockets)|descriptors|fds?\b|handles|threads|processes|queue"
        r"|backlog|pending|idle in trans|bot\b|crawl|flood|export|import|bulk|reindex|rebuild|scrub"
        r"|concurren|parallel|ulimit|nofile|tasksmax|pool.?size|max_\w+|close.wait|stress|latency|slow query",
        weight=1.5,
    ),
    Topic(
        "a lock",
        r"lock(?:ed|s|file)?\b|deadlock|already running|busy|another (?:process|instance)",
        r"lock(?:ed|s|file|ing)?\b|idle in trans|alter table|vacuum full|still running|killed|interrupted"
        r"|sigkill|begin\b",
    ),
    Topic(
        "the GPU",
        r"cuda|nvrm|nvml|gpu|xid\b|vram|nvidia",
        r"cuda|nvrm|gpu|xid\b|vram|nvidia|dkms|pcie|linux-image|offload",
    ),
)

SERVICES_BY_PORT = {
    25: "postfix exim smtp",
    53: "dnsmasq unbound named",
    389: "slapd ldap",
    445: "smbd samba",
    636: "slapd ldap",
    1883: "mosquitto mqtt",
    2049: "nfs",
    2379: "etcd",
    3306: "mysql mariadb",
    5432: "postgres",
    5672: "rabbitmq",
    6379: "redis valkey",
    6432: "pgbouncer",
    8086: "influxdb",
    8883: "mosquitto mqtt",
    9092: "kafka",
    9200: "elasticsearch opensearch",
    11211: "memcached",
    11434: "ollama",
    27017: "mongod",
}

CHANGE = (
    r"upgrad|(?:un|re)?install|updat(?:ed|ing)|deploy|reload|reconfigur|appl(?:ied|ying)|changed|changing"
    r"|modified|edit|replace|rewr[io]t|overwr|remov(?:e|ing|ed(?! session))|delet|renam|moved|migrat|rotat"
    r"|revok|disabl|enabl|switch|set(?:ting)?\b|alter\b|drop\b|command=|invoked with|pulled|stopp(?:ed|ing)"
    r"|u(?:n)?mount|added|imported|restor|resiz|purg|prun|now\b|no longer|expired"
    r"|suspend|resum|reboot|turned o(?:n|ff)"
)
"""Something was changed on the machine, or expired."""

FAULT = (
    r"out of memory|oom.?kill|no space|is full|i/o error|medium error|read-only|link is down|lost carrier"
    r"|segfault|killed|on battery|power fail|under.?voltage|uncorrect|non-recoverable|unit hang|fallen off"
    r"|table full|fatal:|usb disconnect|expired|no longer|corrupt|panic|offline|too many|exhausted"
    r"|hard resetting"
)
"""A fault that can break any other service."""

HARMLESS = (
    r"deprecat|ignor(?:ed|ing)|skipping|not (?:yet )?(?:due|needed|supported)|does not need|nothing to"
    r"|no (?:updates|changes)|up.to.date|unchanged|will be|0 errors|dry.run|preauth|invalid user|ufw block"
    r"|veth\w+|session (?:opened|closed)|command=\S*/(?:ls|cat|less|tail|head|grep|df|du|ps|h?top|journalctl"
    r"|dmesg|ss|id|true)\b|oom killer (?:en|dis)abled|command=.* (?:status|list|show|ps|logs|--version)\b"
)
"""The line says that nothing happened, or is about an outsider's attempt or a read-only command."""


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:(?<![a-z])|(?![a-z]))(?:{pattern})")


def matches(pattern: str, lowered: str) -> int:
    """Return how many different parts of the text match."""
    return len(set(_compiled(pattern).findall(lowered)))


def topics_of(lowered: str) -> list[Topic]:
    return [topic for topic in TOPICS if matches(topic.effects, lowered)]
