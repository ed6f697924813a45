"""Parsing HTTP access logs: the common and combined formats, Gin's, and Caddy's and Traefik's JSON."""

import re
from typing import NamedTuple

_COMMON = re.compile(r'"[A-Z]{3,7} (?P<path>\S+) HTTP/[\d.]+" (?P<status>\d{3})(?!\S)').search
_GIN = re.compile(r'\[GIN\] [^|]+\| (?P<status>\d{3}) \|[^|]+\|[^|]+\| [A-Z]+ +"(?P<path>[^"]*)"').match
# A quote inside a JSON string is escaped, so a client cannot forge these fields.
_STATUS = re.compile(r'[{,] ?"(?:DownstreamStatus|status)": ?"?(\d{3})\b').search
_PATH = re.compile(r'[{,] ?"(?:RequestPath|uri|request_uri|request)": ?"(?:[A-Z]{3,7} )?(/[^" ]*)').search
_SITE = re.compile(r'[{,] ?"(?:RequestHost|host)": ?"([\w.:-]{1,100})"').search
_FOR_A_CLIENT = re.compile(r', client: \S+, server: |\[client \S+\] |"logger":"http\.log\.error').search


class AccessLogRequest(NamedTuple):
    status: int
    path: str
    site: str = ""
    """The requested host, if the log has it."""

    @property
    def failed(self) -> bool:
        """A 5xx status, except 501 and 505, which mean that the client sent an unknown method or version."""
        return self.status >= 500 and self.status not in (501, 505)


def request_in(message: str) -> AccessLogRequest | None:
    if message[:1] == "{":
        if (status := _STATUS(message)) and (path := _PATH(message)) and not is_about_a_request(message):
            site = _SITE(message)
            return AccessLogRequest(int(status[1]), path[1], site[1] if site else "")
        return None
    found = _COMMON(message) if " HTTP/" in message else _GIN(message)
    return AccessLogRequest(int(found["status"]), found["path"]) if found else None


def is_about_a_request(message: str) -> bool:
    """Whether it is from the error log of nginx, Apache or Caddy, and was caused by a request."""
    return bool(_FOR_A_CLIENT(message))
