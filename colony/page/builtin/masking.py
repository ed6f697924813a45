"""Hide secrets in params. A secret is recognized by its param's name or by its format. No I/O.

A `${VAR}` placeholder is not a secret, and is shown. When in doubt, a value is hidden.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from colony.door.secrets import SHORTEST_SECRET

HIDDEN = "•••"

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r"\w*(?:token|password|passwd|passphrase|secret|credential|cookie)s?|(?:api|n)?keys?"
    r"|pass|pwd|pin|auth|authorization|bearer|signature|dsn|webhooks?|headers|env|environment"
)
_LOCATION_SUFFIX = re.compile(r"(?i).[_-](?:env|file|path|dir)$")
_PLACEHOLDER = re.compile(r"((?<!\$)\$\{\w+(?=\}|:-)\}?)")
_URL = re.compile(r"(?i)(?<![a-z0-9+.-])([a-z][a-z0-9+.-]{0,30})://(\S+)")
_HOST_AND_REST = re.compile(r"((?:[^/?#@]*+@)*+)([^/?#@]*+)([^@]*+)")
_SCHEMES_WITH_A_HOST = {"http", "https", "ws", "wss", "nats", "tls", "tcp", "udp"}
_COMMON_PATH = re.compile(
    r"(?:/(?:v\d|api|health|healthz|ready|readyz|metrics|status|ping|mcp|-|healthy))*/?"
)
_SECRET_ASSIGNMENT = re.compile(
    r"""(?i)((?:token|password|passwd|secret|api[_-]?key|authorization)["']? ?[=:] ?(?:bearer |basic )?"""
    r"""|\bbearer |(?<!\S)(?:-u|--user|--[\w-]{0,30}(?:token|password|secret|key)) )("[^"]*"|'[^']*'|\S+)"""
)
_QUOTED_ASSIGNMENT = re.compile(r"""((?<![\w-])([\w-]++)["']? *+[=:] *+)("[^"]*+"?|'[^']*+'?)""")
_KNOWN_FORMAT = re.compile(
    r"(?<![\w-])(?:(?:sk-|sk_live_|gh[pos]_|github_pat_|hf_|xox[abpr]-|glpat-|tk_)[\w-]{16,}"
    r"|\d{6,12}:[\w-]{30,}|eyJ[\w.-]{20,}|A[KS]IA[A-Z0-9]{16})"
    r"|(?<![^\W_])(?<!\$\{)(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{24,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\s\S]*"
)


class Mask:
    """Hides secrets and remembers them, because a traceback or a cell's state may repeat them."""

    def __init__(self) -> None:
        self.hidden: set[str] = set()

    def params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._value(value, _is_secret(name, value)) for name, value in params.items()}

    def value(self, value: Any) -> Any:
        return self._value(value, False)

    def text(self, text: str) -> str:
        """Hide text that looks like a secret: a token, or the parts of a URL that may hold one."""
        text = _URL.sub(self._url, text)
        text = _SECRET_ASSIGNMENT.sub(lambda found: found[1] + self._hide(found[2]), text)
        return _KNOWN_FORMAT.sub(lambda found: self._hide(found[0]), text)

    def unreadable(self, document: str) -> str:
        """Like `value`, for a document that does not parse. The ends of its values have to be guessed."""

        def mask_match(found: re.Match[str]) -> str:
            return found[1] + (self._hide(found[3]) if _is_secret(found[2], found[3]) else found[3])

        return self.text(_QUOTED_ASSIGNMENT.sub(mask_match, document))

    def scrub(self, text: str) -> str:
        """Hide the secrets that this mask has already seen, except short ones."""
        for secret in sorted(self.hidden, key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                in_json = json.dumps(secret, ensure_ascii=False)[1:-1]
                text = text.replace(secret, HIDDEN).replace(in_json, HIDDEN)
        return text

    def _value(self, value: Any, is_secret: bool) -> Any:
        match value:
            case str():
                return self._hide(value) if is_secret else self.text(value)
            case dict():
                masked: dict[str, Any] = {}
                for name, x in value.items():
                    shown = self.text(str(name))
                    shown += f" ({len(masked) + 1})" * (shown in masked)
                    masked[shown] = self._value(x, is_secret or _is_secret(str(name), x))
                return masked
            case list() | tuple():
                pairs = zip([None, *value], value, strict=False)
                return [self._value(x, is_secret or _takes_a_secret(before)) for before, x in pairs]
        return self._hide(str(value)) if is_secret and type(value) is int else value

    def _url(self, found: re.Match[str]) -> str:
        scheme, rest = found.groups()
        # In a push URL such as tgram://TOKEN/CHAT, the secret is where a host would be.
        if scheme.lower() not in _SCHEMES_WITH_A_HOST or not (parts := _HOST_AND_REST.fullmatch(rest)):
            return f"{scheme}://{self._hide(rest)}"
        login, host, path = parts.groups()
        path = path if _COMMON_PATH.fullmatch(path) else path[0] + self._hide(path[1:])
        return f"{scheme}://{f'{self._hide(login[:-1])}@' if login else ''}{host}{path}"

    def _hide(self, text: str) -> str:
        parts = _PLACEHOLDER.split(text)
        for index in range(0, len(parts), 2):
            is_fallback = index and parts[index].startswith(":-")
            if secret := parts[index].strip(" :-/}\"'@?&="):
                self.hidden |= {secret, *re.split(r"[/@?&= ]", secret)}
                parts[index] = f":-{HIDDEN}}}" if is_fallback else HIDDEN
        return "".join(parts)


def _is_secret(name: str, value: object) -> bool:
    if _LOCATION_SUFFIX.search(name) and not isinstance(value, dict):
        return False
    if name == "key" and re.search(r"[/*]", str(value)):  # A file, or a pattern of incidents.
        return False
    words = [x.lower() for x in _WORDS.findall(name)]
    if isinstance(value, int):  # As in max_tokens.
        return bool({"password", "pin", "secret"}.intersection(words[-1:]))
    return any(map(_SECRET_WORD.fullmatch, words))


def _takes_a_secret(argument: object) -> bool:
    """Whether an argument of a command is an option, such as `--token`, whose value is secret."""
    if not isinstance(argument, str) or not re.fullmatch(r"--?[\w-]+", argument):
        return False
    return argument in ("-u", "--user", "-H", "--header") or _is_secret(argument, "")
