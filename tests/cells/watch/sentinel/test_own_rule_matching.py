import re

import anyio
import pytest

from cells.alerts.messages import Recovered
from cells.watch.messages import Lines
from cells.watch.sentinel.own_rule_config import OwnRule
from cells.watch.sentinel.re2_patterns import PatternSet
from cells.watch.sentinel.window_counts import MAX_TALLIES, tally
from colony.testing import EPOCH
from tests.cells.watch.rig import flags, judged, now, sent, stamped, watch

LOGIN = "sshd[{0}]: Accepted publickey for root from {1} port 5{0} ssh2"
DIED = "systemd[1]: llm.service: Main process exited, code=exited, status=1/FAILURE"


def own(texts, *rules, gap=700):
    lines = [stamped(gap * n, text) for n, text in enumerate(texts)]
    return [x for x in flags(lines, rules=rules) if x.kind == "rule"]


def news(found):
    return len({(x.key, x.fact_name) for x in found})


def test_a_pattern_that_backtracks_for_ever_in_python_is_harmless():
    texts = [f"app[1]: {'word ' * 350}!", "app[1]: access denied"]
    assert [x.line for x in own(texts, OwnRule("denied", r"(\w+ ?)+ denied"))] == [2]


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"match": "("}, "'door' has no valid regular expression in `match`: missing \\)"),
        ({"match": "a", "unless": "(?<!b)c"}, "in `unless`: RE2 has no lookahead"),
        ({"match": r"(a)\1", "count": 2}, "no backreferences"),
        ({"match": r"\pL{900}"}, "too large"),
        ({"match": "a", "count": 0}, "needs a count"),
        ({"match": "a", "within": "soon"}, "'soon' is no duration"),
        ({"match": "a", "count": 2, "severity": "ignore"}, "takes no count"),
    ],
)
def test_a_bad_rule_says_what_is_wrong(fields, error):
    with pytest.raises(ValueError, match=error):
        OwnRule("door", **fields)


@pytest.mark.parametrize(
    "pattern",
    [
        r"user \w+ left",
        r"user [\w.-]+ left",
        r"r\W+l",
        r"\büber\b",
        r"left\Z",
        r"x{,2}user",
        r"j\u00fcrgen",
        r"\\w",
    ],
)
@pytest.mark.parametrize("line", ["user jürgen left", "user über left", "r ü l", r"a\w", "user left early"])
def test_patterns_keep_the_meaning_that_they_have_in_python(pattern, line):
    assert (OwnRule("r", pattern).search(line) is not None) == bool(re.search(pattern, line))


async def test_a_stored_lookahead_stops_nothing_else_and_says_what_to_change(autojump_clock):
    rules = [{"name": "errors", "match": "ERROR(?! 404)"}, {"name": "door", "match": "door open"}]
    async with watch(sentinel={"rules": rules}) as colony:
        for text in "home[1]: hello", "home[1]: door open":
            await colony.tell("/watch/sentinel", Lines("log", 1, [stamped(now() - EPOCH, text)], now()))
            await anyio.sleep(600)
        complaint, door = await sent(colony)
    assert "'errors'" in complaint.teaser and "`unless`" in complaint.teaser and "door open" in door.teaser


def test_unless_passes_the_line_on_to_later_rules():
    rules = OwnRule("first", "ERROR", unless="404"), OwnRule("second", "ERROR")
    assert [x.subject for x in own(["a[1]: ERROR 500", "a[1]: ERROR 404"], *rules)] == ["first", "second"]


@pytest.mark.parametrize("addresses", [("192.0.2.1", "192.0.2.2"), ("2001:db8::1", "2001:db8::2")])
@pytest.mark.parametrize("pattern", ["Accepted \\w+ for root", r"for root from (?P<address>\S+)"])
def test_a_login_from_another_address_is_a_new_fact_and_from_another_port_is_not(pattern, addresses):
    first, second = addresses
    texts = [LOGIN.format(1, first), LOGIN.format(22, first), LOGIN.format(333, second)]
    found = own(texts, OwnRule("root login", pattern))
    assert (news(found[:2]), news(found)) == (1, 2)


def test_different_words_are_a_new_fact_and_different_numbers_are_not():
    same = [f"db[1]: FATAL job {x} took {y}" for x, y in (("7", "3.5s"), ("0a1b2c3d4e", "1m12s"))]
    others = ["db[1]: FATAL md0 is gone", "db[1]: FATAL md1 is gone"]
    assert news(own([*same, *others], OwnRule("fatal", "FATAL"), gap=1)) == 3


def test_a_rule_counts_within_its_time_for_each_group():
    rule = OwnRule("guessing", r"Failed password .* from (?P<address>\S+)", count=3, within="1m")
    texts = [f"sshd[1]: Failed password for x from {name}" for name in "abaab"]
    assert [(x.line, x.count) for x in own(texts, rule, gap=10)] == [(4, 3)]
    assert own(texts, rule, gap=25) == []


def test_large_counts_are_near_enough_and_take_little_memory():
    tallies = {}
    counts = [tally(tallies, "a", n / 10, within=100) for n in range(5000)]
    assert all(950 <= count <= 1001 for count in counts[1000:]) and len(tallies["a"]) < 50
    for name in range(2 * MAX_TALLIES):
        tally(tallies, str(name), 0, within=100)
    assert len(tallies) == MAX_TALLIES


def test_a_group_does_not_carry_a_secret():
    [found] = own(["app[1]: login password=hunter2"], OwnRule("login", r"password=(?P<word>\S+)"))
    assert "hunter2" not in repr(found)


@pytest.mark.parametrize("severity", ["notice", "warning", "critical"])
def test_a_rule_neither_hides_a_hard_rule_nor_doubles_it(severity):
    line = stamped(0, "kernel: md/raid1:md0: Disk failure on sdb1, disabling device.")
    [found] = flags([line], rules=[OwnRule("mine", "failure", severity)])
    assert (found.kind, found.severity, found.lasting) == ("raid_failure", "critical", True)
    assert ("mine: " in found.summary) == (severity != "notice")


def test_a_rule_raises_a_hard_rules_severity_and_exits_are_still_counted():
    found = flags([stamped(0, DIED), stamped(900, DIED)], rules=[OwnRule("mine", "exited", "critical")])
    assert [(x.kind, x.severity) for x in found] == [("exit", "critical"), ("crash_loop", "critical")]


def test_a_restart_does_not_cancel_the_alert_of_an_own_rule():
    lines = [
        stamped(0, DIED),
        stamped(1, "systemd[1]: llm.service: Scheduled restart job, restart counter is at 1."),
    ]
    assert isinstance(judged(lines)[-1], Recovered)
    assert not isinstance(judged(lines, rules=[OwnRule("mine", "exited")])[-1], Recovered)


@pytest.mark.parametrize(("pattern", "text"), [("door open", "door\xa0open"), ("door\xa0open", "door open")])
def test_a_non_breaking_space_hides_no_rule(pattern, text):
    assert len(own([f"home[1]: {text}"], OwnRule("door", pattern))) == 1


def test_patterns_that_are_too_large_together_are_tried_one_by_one(monkeypatch):
    monkeypatch.setattr("cells.watch.sentinel.re2_patterns._SET_BYTES", 100)
    assert PatternSet(["a+", "b", "c{3}"]).matching("accc") == [0, 2]
