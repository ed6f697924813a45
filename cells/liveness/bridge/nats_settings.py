"""A bridge's NATS settings: servers, credentials and TLS."""

import re
import ssl
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

_SERVER = re.compile(r"(nats|tls)://([\w.-]+|\[[0-9a-fA-F:]+\])(:(?P<port>[0-9]{1,5}))?")


class NatsSettings(Struct, frozen=True, forbid_unknown_fields=True):
    servers: Annotated[list[str], Meta(min_length=1, max_length=16)] = field(
        default_factory=lambda: ["nats://127.0.0.1:4222"]
    )
    user: str | None = None
    password: str | None = None
    token: str | None = None
    credentials: str | None = None
    """A `.creds` file, as `nsc` writes."""
    nkey: str | None = None
    """A file with an NKey's seed."""
    ca: str | None = None
    """A PEM file. The default is the system's authorities."""
    certificate: str | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        for server in self.servers:
            # The error does not repeat the URL, which may hold a secret.
            if not (found := _SERVER.fullmatch(server)) or not 0 < int(found["port"] or 4222) < 65536:
                raise ValueError("a server is nats://HOST:PORT or tls://HOST:PORT, with no user or password")
        if (self.user is None) != (self.password is None):
            raise ValueError("user and password go together")
        if sum(way is not None for way in (self.user, self.token, self.credentials, self.nkey)) > 1:
            raise ValueError("give one of user, token, credentials and nkey")
        if self.key and not self.certificate:
            raise ValueError("key goes with certificate")

    def options(self) -> dict[str, Any]:
        """Return the arguments of nats-py's `connect`. It reads files, and raises `OSError`."""
        creds, nkey, ca, certificate, key = map(
            _readable, (self.credentials, self.nkey, self.ca, self.certificate, self.key)
        )
        tls = None
        if ca or certificate or any(server.startswith("tls:") for server in self.servers):
            tls = ssl.create_default_context(cafile=ca)
            if certificate:
                tls.load_cert_chain(certificate, key, password="")  # With None it would ask the terminal.
        return {
            "servers": list(self.servers),
            "user": self.user,
            "password": self.password,
            "token": self.token,
            "user_credentials": creds,
            "nkeys_seed_str": nkey and Path(nkey).read_text().strip(),
            "tls": tls,
        }


def _readable(name: str | None) -> str | None:
    """The errors of `ssl` and nats-py do not say which file is missing."""
    if name is None:
        return None
    with (path := Path(name).expanduser()).open("rb"):
        return str(path)
