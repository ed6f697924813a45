"""Redacts secrets from text, before it is stored, shown to a model or sent.

Every pattern takes linear time: a part that can fail is bounded in length, and a part that is not bounded
is consumed by the match. Where the end of a secret is in doubt, more is hidden.
"""

import re
from functools import cache

HIDDEN = "[redacted]"

# White space, also as JSON, rsyslog and URLs write it.
_SPACE = r"(?:\s|\\{1,4}[nrt]|#0(?:1[125]|40)|%20){1,80}"
_QUOTE = r"""\\{0,7}["']"""
# What lies between two arguments, in a shell's line, a list or an audit record.
_NEXT = rf"""(?:{_QUOTE}(?:, ?| a\d{{1,3}}=| )(?:b(?=["']))?|{_SPACE})"""
_START = r"""(?<![^\s"'\[(=])"""

# A single quote, as a shell writes it between single quotes: '\'' or '"'"'.
_SHELL_QUOTE = r"""\\{0,7}'(?:\\{0,3}"\\?'\\{0,3}"|\\{1,3}')\\?'"""
# A string inside another has its quotes escaped, doubled or encoded.
_INNER_QUOTE = (
    rf"""{_SHELL_QUOTE}|"""
    r"""\\{1,7}["']|''(?=[^\s'",;)\]}]|(?!'(?:''){0,9}[^']).{1,200}?'')|""(?=[^\s'",;)\]}])"""
    r"|%2[27]|&quot;|&#(?:39|x27);|\\{1,2}(?:x|u00)2[27]"
)
_STRING = (
    rf"(?:(?P<inner>{_INNER_QUOTE})(?:(?P=inner){{2}}|(?=\\){_SHELL_QUOTE}|\\\\(?P=inner)(?!(?P=inner))|(?!(?P=inner)).)*(?P=inner)?"
    rf"""|(?P<quote>["'`])(?:{_SHELL_QUOTE}|\\\\(?P=quote)(?![\s,;)\]'])|\\.|(?P=quote){{2}}|(?P=quote)(?=[\w\\])|(?!(?P=quote)).)*(?P=quote)?"""
    r"|(?P<dollars>\$\w{0,20}\$)(?=\S{0,200}(?P=dollars)|(?<=\$\$)).*?(?:(?P=dollars)|$)"
    r"|[\u2018\u201c][^\u2019\u201d\n]*[\u2019\u201d]?)"
)
_LITERAL = rf"(?:(?:[ENbu$]|U&)(?={_QUOTE}))?{_STRING}"
# It ends at white space, at a closing quote, or where the next `name=` begins.
_WORD = (
    r"""(?:[^\s"'&;,\\]|\\ |\\(?!\\{0,6}["'])|[&;,](?![\s"']|$|\\{1,7}["']|[\w.-]{1,40}=)"""
    r"""|\\{0,7}["'](?=\w)[^"'\n]*["']?)+"""
)
_VALUE = rf"(?:{_LITERAL}|{_WORD})"
_NO_OPTION = r"""(?!["']?--?[a-z][a-z-]{0,40}(?:[\s"'=]|$))"""
# The rest of an argument that is quoted as a whole, as in '--password=two words'.
_TO_QUOTE = rf"""(?:{_SHELL_QUOTE}|(?P=open){{2}}|\\{{1,2}}(?P=open)|(?P=open)(?=\w)|(?!(?P=open)).)+"""
_OPEN = rf"""(?<![^\s\[(,=b])(?<!-c )(?<!-c["'], )(?<!-c["'],)(?P<open>{_QUOTE})"""

_NAME = (
    r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|private|secret)[_-]?key|credentials?|signature)"
)
_OPTION = rf"--?(?!-|no-|ask-)(?:[a-z0-9-]{{0,30}}{_NAME}|(?:[a-z]{{1,20}}-|store|key|require)?pass|pwd?)"
_VARIABLE = r"(?-i:[A-Z0-9_]{0,40}(?:PASS(?:WORD|WD|PHRASE)?|SECRET|TOKEN|_KEY|_PWD))"
_UNQUOTED = rf"""(?![\s>]|\[redacted\]|{_QUOTE})"""
_OLD_PASSWORD = rf"(?:{_SPACE}replace{_SPACE}.*)?"
_NAMED = ("pass", "secret", "token", "key", "credential", "signature", "pw")


def _hiding(kept: str, secret: str, *, any_case: bool = True) -> str:
    return f"{'(?i)' * any_case}(?P<kept>{kept})(?:{secret})"


# Each pattern comes with lower-case keywords, and is tried only on a line that contains one of them.
_PATTERNS = [
    (("://",), _hiding(r"://[^\s/:@]{0,200}:", r"[^\s/]{1,500}(?=@)")),
    (
        ("authorization", "cookie"),
        _hiding(r"""(?:authorization|cookie)\\?["']?[:=] {0,80}\\?["']?""", r"""[^"'\n]+"""),
    ),
    (("bearer ",), _hiding(r"\bbearer ", r"[\w.~+/=-]{8,}")),
    # SQL, as PostgreSQL, MySQL, MariaDB, SQL Server, Oracle and SQLCipher take it.
    (
        ("identified",),
        _hiding(
            rf"identified{_SPACE}(?:(?:with|via){_SPACE}\S{{1,60}}{_SPACE})?(?:by|as|using)"
            rf"(?:{_SPACE}(?:password|values))?(?:{_SPACE})?\(?",
            _LITERAL + _OLD_PASSWORD,
        ),
    ),
    (
        ("password",),
        _hiding(
            rf"password ?\( ?|set{_SPACE}password{_SPACE}for{_SPACE}[^=]{{1,200}}= ?(?!\s|\w*password ?\()"
            rf"|password{_SPACE}(?!\\?\"(?:[\s,]|$))",
            _LITERAL + _OLD_PASSWORD,
        ),
    ),
    (("pragma", "crypt("), _hiding(r"pragma (?:re)?key ?[=(] ?|\bcrypt\(", _LITERAL)),
    # PostgreSQL quotes the literal at which a statement went wrong.
    (("at or near \"'",), _hiding('at or near "', r"""'.*(?=")|'.*""")),
    # A password may have unquoted spaces in a connection string, and in a line of a configuration file.
    (("password=", "pwd="), _hiding(r";(?:password|pwd)=", rf"""{_UNQUOTED}[^;"'\n]{{1,200}}(?=;)""")),
    (
        ("pass",),
        _hiding(
            r"(?m:^)[ \t]{0,80}(?!(?-i:[A-Z0-9_]{1,60}=))[\w.-]{0,40}pass(?:word|wd|phrase) ?[=:] {0,80}",
            rf"{_UNQUOTED}(?:(?! [\w.-]{{1,40}}=).)+",
        ),
    ),
    # Options and variables that say what they hold.
    (_NAMED, _hiding(rf"{_OPEN}(?:{_OPTION}|{_VARIABLE})=", _TO_QUOTE)),
    (_NAMED, _hiding(rf"{_START}{_OPTION}{_NEXT}{_NO_OPTION}", _VALUE)),
    (
        _NAMED,
        _hiding(
            rf"(?:{_NAME}|_pwd|(?<![a-z])pwd(?!\W{{1,4}}/|=unknown))(?:{_QUOTE})? ?(?:=>|[=:]) {{0,80}}"
            r"(?!(?:YES|NO)\)|password ?\()"
            r"|[?&](?:key|sig|pass)=|(?:[_-]|ssh|pg)pass=|(?<![\w-])pass:(?=\S)",
            _VALUE,
        ),
    ),
    (("requirepass", "masterauth"), _hiding(rf"\b(?:requirepass|masterauth){_NEXT}(?!is |in )", _VALUE)),
    (("rediscli_auth",), _hiding("rediscli_auth=", _VALUE)),
    (
        ("chpasswd", "sudo -s", "-stdin"),
        _hiding(
            r"\b(?:echo|printf) (?:-[ne] )?",
            r"[^|\n]{1,200}?(?= ?\| ?(?:sudo -S|[^|\n]{0,100}(?:chpasswd|password-stdin|passwd --stdin)))",
        ),
    ),
    # Secrets that are known by their form.
    (
        ("sk-", "sk_", "ghp_", "gho_", "ghs_", "github_pat_", "hf_", "xox", "glpat-"),
        _hiding(
            "", r"\b(?:sk-|sk_live_|gh[pos]_|github_pat_|hf_|xox[abpr]-|glpat-)[\w-]{16,}", any_case=False
        ),
    ),
    (("akia", "asia"), _hiding("", r"\bA[KS]IA[A-Z0-9]{16}\b", any_case=False)),
    (("eyj",), _hiding("", r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*", any_case=False)),
    (
        ("/bot", "hooks"),
        _hiding(r"/bot(?=\d+:)|hooks\.slack\.com/services/|/api/webhooks/", r"[\w:/-]+", any_case=False),
    ),
    (("private key-----",), _hiding(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----", ".+", any_case=False)),
]


def _joined(option: str) -> list[str]:
    """For a secret that follows its option with no space, as in -pSECRET."""
    return [
        _hiding(_OPEN + option, _TO_QUOTE, any_case=False),
        _hiding(rf"""(?:(?<=\s)|(?<=["'])(?!..\\?["'])){option}""", _VALUE, any_case=False),
    ]


def _joined_or_separate(option: str) -> list[str]:
    """For a secret that is joined to its option, or is the next argument."""
    apart = _hiding(rf"{_START}{option}{_NEXT}{_NO_OPTION}", _VALUE, any_case=False)
    return [*_joined(rf"{option}(?!{_NEXT})"), apart]


def _login(option: str, mark: str) -> list[str]:
    """For a user's name and password in one argument, as in -u NAME:SECRET."""
    user = rf"""[^\s"'{mark}]{{0,100}}{mark}"""
    return [
        _hiding(rf"{_START}{option}(?:{_NEXT}|=)?(?P<open>{_QUOTE}){user}", _TO_QUOTE, any_case=False),
        _hiding(rf"{_OPEN}{option}=?{user}", _TO_QUOTE, any_case=False),
        _hiding(rf"{_START}{option}(?:{_NEXT}|=)?{user}", _VALUE, any_case=False),
    ]


_FIND_OPTIONS = r"(?!(?:rint[0f]?|erm|ath|rune)\b)"
# Options that hold a secret only after one of these programs or statements. For most, -p is a port.
_PATTERNS_BY_PROGRAM = [
    (
        r"mysql(?:dump|admin|import|check|show|pump|binlog|slap|sh|_upgrade)?|maria(?:db(?:-[a-z]{1,10})?|backup)"
        r"|xtrabackup|7z[arz]?|(?:un)?rar",
        _joined(f"-p{_FIND_OPTIONS}"),
    ),
    (
        r"mysqladmin|mariadb-admin|nmcli",
        [_hiding(rf"{_START}(?:password|\S{{1,30}}\.psk){_NEXT}", _VALUE, any_case=False)],
    ),
    (
        r"mongo(?:sh|dump|restore|export|import|stat)?|mydumper|cqlsh|user(?:add|mod)|check_(?:mysql|pgsql)"
        rf"|(?:docker|podman|buildah|skopeo|registry|oc|az){_NEXT}(?:{_QUOTE})?login",
        _joined_or_separate("-p"),
    ),
    (r"ipmitool|mosquitto_(?:pub|sub|rr)|sqlcmd|bcp|(?:un)?zip|check_ldaps?", _joined_or_separate("-P")),
    (r"(?:redis|valkey|keydb)-cli", _joined_or_separate("-a")),
    (r"ldap(?:search|add|modify|delete|passwd|whoami)", _joined_or_separate("-w")),
    (r"snmp(?:bulk)?(?:get|walk|set)", _joined_or_separate("-[cAX]")),
    (r"openssl", [_hiding(rf"{_START}-[kK]{_NEXT}", _VALUE, any_case=False)]),
    (r"curl", _login(r"(?:-[a-zA-Z]{0,6}?[uU]|--(?:proxy-)?user)", ":")),
    (r"https?|xh|check_(?:http|curl)", _login("(?:-a|--auth(?:orization)?)", ":")),
    (r"smbclient|rpcclient|smbget|net", _login("(?:-U|--user)", "%")),
    (r"lftp", _login("-u", ",")),
    (
        r"htpasswd|mosquitto_passwd",
        [_hiding(rf"{_START}-[a-zA-Z]{{0,4}}b[a-zA-Z]{{0,4}}{_NEXT}", ".+", any_case=False)],
    ),
    (r"rabbitmqctl", [_hiding(rf"(?:add_user|change_password){_NEXT}\S{{1,100}}? ", _VALUE, any_case=False)]),
    (
        rf"(?i:(?:create|alter){_SPACE}(?:user|role|group|login|database link)|grant)",
        [
            _hiding(rf"\bidentified{_SPACE}by{_SPACE}(?!random |password|values)", _VALUE + _OLD_PASSWORD),
            _hiding(r"""(?<!["'])password ?(?!["']$)""", _LITERAL),
        ],
    ),
]
_CONTEXT = r"""(?<![\w.-])(?:%s)(?=[\s"'\\#%%])"""
_ANY_CONTEXT = _CONTEXT % "|".join(names for names, _ in _PATTERNS_BY_PROGRAM)
_CONTEXT_CUES = ("pass", "identified", "rabbitmqctl", ".psk")
_ANY_OPTION = re.compile(r"""-(?<=[\s"']-)[a-zA-Z-]""")
# Only its own -p: the next one is the port of the ssh that it runs.
_SSHPASS = rf"sshpass(?:{_NEXT}(?:{_QUOTE})?-v)?{_NEXT}"
_PATTERNS[:0] = [
    (("sshpass",), _hiding(rf"{_SSHPASS}(?P<open>{_QUOTE})-p(?!{_NEXT})", _TO_QUOTE, any_case=False)),
    (("sshpass",), _hiding(rf"{_SSHPASS}(?:{_QUOTE})?-p(?:{_NEXT})?", _VALUE, any_case=False)),
]
# The body of a key that was printed over many lines.
_BASE64_LINE = re.compile(r"(?=\S*[a-z])(?=\S*[A-Z])[A-Za-z0-9+/]{62,76}={0,2}$")
# A shell's quotes inside other quotes, at any depth: '\'' or '"'"'.
_NESTED_QUOTE = re.compile(r"""'(?:\\{1,16}'|\\{0,16}"\\{0,16}'\\{0,16}")\\{0,16}[']""")
_QUOTES = re.compile(r"""[\\"']+""")
# Older versions of sudo log a command's arguments with no quotes.
_SUDO_COMMAND = " ; COMMAND="


# Most runs need few of the patterns, and compiling them all would slow every command's start.
_compiled = cache(re.compile)


def _hide(found: re.Match[str]) -> str:
    return found["kept"] + HIDDEN


def redact(line: str) -> str:
    hidden = _hide_matches(line)
    if _SUDO_COMMAND in line or ("'" in line and _NESTED_QUOTE.search(line)):
        return "\n".join(map(_hide_from_first_secret, hidden.split("\n")))
    return hidden


def _hide_from_first_secret(line: str) -> str:
    """For a line whose quotes do not show where a secret ends."""
    kept, found, _ = line.partition(HIDDEN)
    # Look again with each run of quotes as one, since the patterns know only a few levels.
    plain, found_inside, _ = _hide_matches(_QUOTES.sub("'", kept)).partition(HIDDEN)
    if found_inside:
        end = len(plain)
        for run in _QUOTES.finditer(kept):
            if run.start() >= end:
                break
            end += len(run[0]) - 1
        kept = kept[:end]
    return kept + (found or found_inside)


def _hide_matches(line: str) -> str:
    lowered = line.lower()
    cued = _ANY_OPTION.search(line) or any(map(lowered.__contains__, _CONTEXT_CUES))
    if cued and _compiled(_ANY_CONTEXT).search(line):
        for names, patterns in _PATTERNS_BY_PROGRAM:
            if found := _compiled(_CONTEXT % names).search(line):
                rest = line[found.end() :]
                for pattern in patterns:
                    rest = _compiled(pattern).sub(_hide, rest)
                line = line[: found.end()] + rest
    for words, pattern in _PATTERNS:
        for word in words:
            if word in lowered:
                line = _compiled(pattern).sub(_hide, line)
                break
    head, space, last = line.rpartition(" ")
    return head + space + HIDDEN if len(last) >= 62 and _BASE64_LINE.match(last) else line
