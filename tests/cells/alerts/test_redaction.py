import json
import shlex
from itertools import product

import pytest

from cells.alerts.redaction import HIDDEN, redact

# Each half is looked for by itself, so that a password that is only partly hidden is found.
HALVES = "ZqaxK", "wbVjm"
PASSWORDS = [
    glue.join(HALVES) for glue in ("", " ", "'", '"', "\\", ";", ",", "&", "$", "@", ":", "' ", "é)")
]

STATEMENTS = [
    "alter user nosuch with encrypted password {}",
    "CREATE ROLE app LOGIN PASSWORD {} VALID UNTIL 'infinity';",
    "ALTER ROLE app PASSWORD{};",
    "ALTER ROLE app\n\tPASSWORD\n\t{};",
    "\tPASSWORD {};",
    "ALTER USER app PASSWORD E{}",
    "CREATE USER MAPPING FOR me SERVER far OPTIONS (user 'me', password {})",
    "CREATE USER 'a'@'%' IDENTIFIED BY {}",
    "GRANT ALL ON *.* TO a IDENTIFIED BY PASSWORD {}",
    "ALTER USER a IDENTIFIED WITH caching_sha2_password BY {}",
    "ALTER USER a IDENTIFIED BY 'new' REPLACE {}",
    "CREATE USER a IDENTIFIED VIA ed25519 USING PASSWORD({})",
    "SET PASSWORD FOR 'a'@'localhost' = {}",
    "SET PASSWORD FOR a = PASSWORD({})",
    "SET PASSWORD = PASSWORD({})",
    "CHANGE MASTER TO MASTER_USER='a', MASTER_PASSWORD={}",
    "CREATE LOGIN a WITH PASSWORD = N{}",
    "PRAGMA key = {}",
]
COMMANDS = [
    ["mysqldump", "-uroot", "-p{}", "shop"],
    ["/usr/bin/mariadb", "-e", "select 1; select 2", "-p{}"],
    ["tool", "--password", "{}", "--verbose"],
    ["tool", "--password={}"],
    ["tool", "--db-password", "{}"],
    ["keytool", "-storepass", "{}"],
    ["curl", "-u", "me:{}", "https://example.org/"],
    ["curl", "-fsSu", "me:{}"],
    ["curl", "-ume:{}"],
    ["curl", "--user", "me:{}"],
    ["sshpass", "-p", "{}", "ssh", "-p", "2222", "box"],
    ["sshpass", "-p{}", "ssh", "box"],
    ["env", "PGPASSWORD={}", "pg_dump"],
    ["env", "MYSQL_PWD={}", "mysql"],
    ["redis-cli", "-a", "{}", "ping"],
    ["docker", "login", "-u", "me", "-p", "{}"],
    ["ipmitool", "-U", "admin", "-P", "{}"],
    ["ldapsearch", "-w", "{}"],
    ["smbclient", "-U", "me%{}"],
    ["htpasswd", "-b", "users", "me", "{}"],
    ["7z", "a", "-p{}", "x.7z"],
]


def assert_hidden(line):
    hidden = redact(line)
    assert not any(half in hidden for half in HALVES), f"{line}  ->  {hidden}"
    assert HIDDEN in hidden


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_password_in_sql_is_hidden_however_the_statement_is_quoted(statement):
    for password in PASSWORDS:
        doubled = password.replace("\\", "\\\\").replace("'", "''")
        for literal in f"'{doubled}'", json.dumps(password):
            sql = statement.format(literal)
            for line in sql, json.dumps({"query": sql}), repr(sql), shlex.quote(sql), sql.replace("'", "''"):
                assert_hidden("STATEMENT:  " + line.replace("\n", "#012"))


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_a_password_in_a_command_is_hidden_however_the_command_is_written(command):
    for password in PASSWORDS:
        words = [word.format(password) for word in command]
        for line in (
            f"sudo: me : TTY=pts/0 ; PWD=/home/me ; USER=root ; COMMAND={shlex.join(words)}",
            " ".join(word.format(shlex.quote(password)) for word in command),
            " ".join(word.format(json.dumps(password)) for word in command),
            f"Command '{words}' returned non-zero exit status 2.",
            json.dumps(words, separators=(",", ":")),
            json.dumps({"command": shlex.join(words)}),
            f"CalledProcessError(2, {shlex.join(words)!r})",
            json.dumps({"error": f"Command '{words}' failed"}),
        ):
            assert_hidden(line)


@pytest.mark.parametrize(
    "line",
    [
        "ALTER ROLE a PASSWORD $${} {}$$",
        "ALTER ROLE a PASSWORD $x${}{}$x$",
        "alter user scott identified by {}{} account unlock",
        "ALTER ROLE a PASSWORD '{} and the line is cut {}",
        'password="{} and the line is cut {}',
        "GET /?q=ALTER%20USER%20a%20PASSWORD%20%27{}{}%27",
        "ERROR:  syntax error at or near \"'{} {}'\" at character 20",
        'type=EXECVE argc=3 a0="tool" a1="--password" a2="{} {}"',
        "Server=db;Uid=me;Pwd={}{};",
        'db.createUser({{user: "a", pwd: "{} {}"}})',
        "mysql -p{}\\ {}",
        "(root) CMD (echo 'me:{} {}' | chpasswd)",
        "openssl enc -pass pass:{}{}",
        "CONFIG SET requirepass {}{}",
    ],
)
def test_other_forms_are_hidden(line):
    assert_hidden(line.format(*HALVES))


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("CREATE ROLE a PASSWORD 'x' VALID UNTIL '2030'", "CREATE ROLE a PASSWORD * VALID UNTIL '2030'"),
        ("['mysqldump', '-px', 'shop'] failed", "['mysqldump', '-p*', 'shop'] failed"),
        ("sshpass -p x ssh -p 2222 box", "sshpass -p * ssh -p 2222 box"),
        ("curl -u me:x https://example.org/", "curl -u me:* https://example.org/"),
        ("sh -c 'PGPASSWORD=x pg_dump shop' failed", "sh -c 'PGPASSWORD=* pg_dump shop' failed"),
        ("GET /?password=x&user=me", "GET /?password=*&user=me"),
        ('{"password":"x","user":"me"}', '{"password":*,"user":"me"}'),
        ('"{\\"password\\":\\"x\\",\\"user\\":\\"me\\"}"', '"{\\"password\\":*,\\"user\\":\\"me\\"}"'),
    ],
)
def test_the_rest_of_the_line_stays_and_a_second_pass_changes_nothing(line, left):
    assert redact(line) == redact(redact(line)) == left.replace("*", HIDDEN)


@pytest.mark.parametrize(
    "line",
    [
        "Failed password for root from 192.0.2.1 port 22 ssh2",
        'FATAL:  password authentication failed for user "app"',
        "Access denied for user 'root'@'localhost' (using password: YES)",
        "sudo: me : 3 incorrect password attempts ; PWD=/home/me ; USER=root ; COMMAND=/bin/mkdir -p /srv/x",
        'level=error msg="wrong password" user="me"',
        "ALTER ROLE app PASSWORD NULL",
        "ALTER USER a PASSWORD EXPIRE",
        "the disk identified by its serial number is gone",
        "ssh -p2222 box",
        "docker run --name mysql -p 3306:3306 -u 1000:1000 mysql",
        "find /var/lib/mysql -print",
        "mysql -u root -p shop",
        "psql --no-password shop",
        "psql --password --host db",
        "restic --password-file /etc/restic backup",
        "curl -u me https://example.org/",
        "EXT4-fs: e2fsck pass: 2 of 5",
    ],
)
def test_an_ordinary_line_is_left_alone(line):
    assert redact(line) == line


@pytest.mark.parametrize(
    "piece",
    [
        "password ",
        "mysql -",
        "curl -u ",
        "identified ",
        "--pass",
        "\\",
        "'",
        " ",
        "eyJ-",
        "echo ",
        "$a$",
        "'\\''",
        ";pwd=a ",
        "A",
    ],
)
def test_a_long_repetitive_line_ends(piece):
    """At this length a pattern that took quadratic time would run for hours."""
    cues = "create user mysql curl sshpass identified password chpasswd eyj "
    assert redact(f"{cues}{piece * (300_000 // len(piece))}\ntoken=x").endswith(HIDDEN)


def in_a_shell(text):
    return "'" + text.replace("'", "'\\''") + "'"


@pytest.mark.parametrize("password", PASSWORDS)
def test_a_password_is_hidden_in_a_string_that_is_quoted_again_and_again(password):
    commands = [[word.format(password) for word in command] for command in COMMANDS]
    literal = "'" + password.replace("\\", "\\\\").replace("'", "''") + "'"
    texts = [write(words) for words in commands for write in (shlex.join, repr, json.dumps)]
    texts += [statement.format(literal).replace("\n", "#012") for statement in STATEMENTS]
    for text, (inner, outer) in product(
        texts, product((json.dumps, repr, shlex.quote, in_a_shell), repeat=2)
    ):
        assert_hidden(inner(text))
        assert_hidden(outer(inner(text)))


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("Server=db;Password=two words;Uid=me", "Server=db;Password=*;Uid=me"),
        ("  db_password: two words\nport: 5", "  db_password: *\nport: 5"),
        ("passphrase = two more words", "passphrase = *"),
        ("password=two words user=me", "password=* user=me"),
        ("me : USER=root ; COMMAND=/bin/mysql -ptwo words shop", "me : USER=root ; COMMAND=/bin/mysql -p*"),
        ("sh -c 'mysql '\\''-ptwo words'\\'' shop'\nnext", "sh -c 'mysql '\\''-p*\nnext"),
        ("sh -c 'echo '\\''no secret'\\'' here'", "sh -c 'echo '\\''no secret'\\'' here'"),
    ],
)
def test_a_password_with_spaces_is_hidden_up_to_the_next_sure_boundary(line, left):
    assert redact(line) == redact(redact(line)) == left.replace("*", HIDDEN)
