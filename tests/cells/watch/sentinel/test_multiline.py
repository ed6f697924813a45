import json
import random
from pathlib import Path

import pytest
from msgspec import msgpack

from cells.watch.reading.lines import decode
from cells.watch.sentinel.own_rule_config import OwnRule
from colony.testing import EPOCH
from tests.cells.watch.rig import stamped
from tests.cells.watch.sentinel.following import Followed

_CASES = [case.splitlines() for case in Path(__file__).with_name("traces.txt").read_text().split("\n= ")[1:]]
TRACES = {name: [line.removeprefix(">") for line in lines] for name, *lines in _CASES}
TELLING = {name: next(x[1:].strip() for x in lines if x[:1] == ">") for name, *lines in _CASES}


def plain(lines, _):
    return lines


def stamped_file(lines, _):
    return [stamped(0, lines[0], host="").replace("  ", " ", 1), *lines[1:]]


def syslog(lines, tag):
    return [stamped(0, f"{tag}: {line}".replace("\t", "#011")) for line in lines]


def journal(lines, tag):
    name, _, pid = tag.rstrip("]").partition("[")
    entry = {"__REALTIME_TIMESTAMP": str(int(EPOCH * 1e6)), "SYSLOG_IDENTIFIER": name, "_PID": pid}
    return decode("\n".join(json.dumps({**entry, "MESSAGE": line}) for line in lines).encode())


def among_others(lines, tag):
    return [each for line in syslog(lines, tag) for each in (line, stamped(0, "mail[2]: queue run"))]


def written(name, form):
    return form(TRACES[name], "kernel" if name.startswith("kernel") else "app[7]")


@pytest.mark.parametrize("form", [plain, stamped_file, syslog, journal, among_others])
@pytest.mark.parametrize("name", TRACES)
def test_an_event_is_one_flag_with_its_frames_and_the_key_line_last(name, form):
    [flag] = Followed().read(written(name, form)).tick(60).flags
    assert flag.quotes[-1].text.endswith(TELLING[name])
    assert (len(flag.quotes) >= 4, flag.count) == (True, 1)


@pytest.mark.parametrize("name", TRACES)
def test_it_is_counted_once_wherever_a_batch_ends(name):
    lines = written(name, syslog)
    for cut in range(1, len(lines)):
        flags = Followed().read(lines[:cut]).read(lines[cut:], 1).tick(60).flags
        assert (len({(x.key, x.fact) for x in flags}), sum(x.count for x in flags)) == (1, 1), cut
        assert flags[-1].quotes[-1].text.endswith(TELLING[name]), cut
        assert len(flags[-1].quotes) >= 4, cut


@pytest.mark.parametrize("name", ["python", "python logger with a chain", "java", "java logger"])
def test_a_trace_in_one_message_is_unfolded(name):
    in_the_journal = journal(["\n".join(TRACES[name])], "app[7]")
    for lines in in_the_journal, syslog(["#012".join(TRACES[name])], "app[7]"):
        [flag] = Followed().read(lines).flags
        assert flag.quotes[-1].text.endswith(f": {TELLING[name]}")
        assert len(flag.quotes) >= 4


def test_a_long_trace_keeps_both_ends():
    frames = [f'  File "/srv/a.py", line {n}, in f' for n in range(500)]
    lines = ["Traceback (most recent call last):", *frames, "RecursionError: too deep"]
    for texts in lines, decode(syslog(["#012".join(lines)], "app[7]")[0].encode()):
        [flag] = Followed().read(texts).flags
        assert len(flag.quotes) == 12
        assert [x.text.split()[-3] for x in flag.quotes[-2:]] == ["499,", "RecursionError:"]


def test_what_follows_an_event_is_not_part_of_it():
    lines = [*TRACES["python"], *TRACES["java"], "ERROR the cache is gone", "ERROR no index"]
    assert len(Followed().read(syslog(lines, "app[7]")).flags) == 4


def test_the_exception_and_not_the_loggers_line_tells_events_apart():
    trace = TRACES["python logger with a chain"]
    lines = [*trace, *trace, *trace[:-1], "TimeoutError: the bank does not answer"]
    summaries = [x.summary for x in Followed().read(syslog(lines, "app[7]")).flags]
    assert summaries == ["box: app: RuntimeError: order 7 has no price", f"box: app: {lines[-1]}"]


def test_an_incomplete_trace_is_flagged_at_the_next_tick():
    log = Followed().read(syslog(TRACES["python"][:3], "app[7]"))
    assert log.flags == []
    assert [len(x.quotes) for x in log.tick(60).tick(120).flags] == [3]


def test_a_rule_gets_the_frames_and_may_hide_the_whole_event():
    lines = syslog([*TRACES["python"][:-1], "OSError: [Errno 28] No space left on device"], "app[7]")
    [flag] = Followed().read(lines).flags
    assert (flag.kind, len(flag.quotes), flag.quotes[-1].text) == ("disk_full", 4, lines[-1])
    assert Followed(rules=[OwnRule("known", "Errno 28", "ignore")]).read(lines).tick(60).flags == []


def test_a_trace_that_keeps_coming_is_one_warning_that_counts_traces():
    log = Followed().play((at, f"app[7]: {line}") for at in range(0, 600, 10) for line in TRACES["rust"])
    log.tick(700)
    assert (len({x.fact for x in log.alerts}), sum(x.count for x in log.alerts)) == (1, 60)
    assert log.alerts[-1].quotes[-1].text.endswith(TELLING["rust"])
    assert len(log.alerts[-1].quotes) == 8


def test_no_frame_carries_a_secret():
    lines = [*TRACES["python"][:2], f"    connect({' ' * 370}password='hunter2 hunter2')", "OSError: no"]
    assert "hunter" not in repr(Followed().read(lines).flags)


@pytest.mark.parametrize(
    "lines",
    [
        ["ERROR no cart", "java.lang.Error: gone", "\tat A.b(A.java:1)", " WARN slow", "ERROR no index"],
        [" the cart failed", " all is well", " cannot read the index"],
        ["ERROR no cart", "INFO: task 7 begins", "ERROR no index"],
    ],
    ids=["padded levels", "messages that are all set off", "not the kernel"],
)
def test_lines_that_only_look_like_frames_stay_apart(lines):
    found = Followed().read([stamped(0, x, host="").replace("  ", " ", 1) for x in lines]).flags
    assert len(found) == 2
    assert not any(word in x.text for flag in found for x in flag.quotes for word in ("slow", "well", "task"))


def test_any_mix_of_lines_batches_and_clocks_is_judged_in_bounded_memory():
    dice, log = random.Random(3), Followed()
    texts = [line for lines in TRACES.values() for line in lines] + ['"GET / HTTP/1.1" 502 0', "#012", "\t"]
    at = 0.0
    for _ in range(400):
        lines = []
        for _ in range(dice.randrange(30)):
            at += dice.choice((0, 0, 0, 0, 1, 40, 70, -30, 4000, -4000))
            text = "#012".join(dice.choices(texts, k=dice.choice((1, 1, 1, 5))))
            tag = dice.choice(("kernel", f"app[{dice.randrange(40)}]"))
            lines.append(dice.choice((text, stamped(at, f"{tag}: {text}"))))
        log.read(lines, at, file=dice.choice("ab")).tick(at)
        assert len(msgpack.encode(log.memory)) < 500_000
    assert all(0 < len(flag.quotes) <= 13 for flag in log.flags)
