import socket
import textwrap
from datetime import UTC, datetime

import anyio
import psutil
import pytest
from msgspec import Struct

from cells.basic.script import Script
from cells.basic.script.child_process import ScriptFailed, open_script_process
from cells.basic.script.sandbox import command
from colony import Message, MutationRejected, Undeliverable, open_colony
from tests.specimens import Note, Sink, add, edges, texts

pytestmark = pytest.mark.usefixtures("bwrap")


def script(body, **params):
    return Script("import os, socket\ndef handle(message, ctx):\n" + textwrap.indent(body, "    "), **params)


async def reply(body, **params):
    async with open_colony() as colony:
        return await (await colony.spawn("/s", script(body, **params))).ask(Script.run, Note("hello"))


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_script_stays_warm_keeps_state_emits_and_leaves_no_process(tmp_path, backend):
    body = """
global calls
calls = globals().get("calls", 0) + 1
ctx.state["n"] = ctx.state.get("n", 0) + 1
print("this is no reply")
ctx.emit("Note", {"text": ctx.type + ":" + message["text"]})
return [calls, ctx.state["n"]]
"""

    async def main():
        async with open_colony(tmp_path / "c.db") as colony:
            cell = await colony.spawn("/s", script(body))
            await colony.spawn("/sink", Sink())
            await colony.apply({"diff": {"add_edges": edges(("s", "sink"))}})
            return [await cell.ask(Script.run, Note(text)) for text in "ab"], await texts(colony)

    before = psutil.Process().children(recursive=True)
    assert anyio.run(main, backend=backend) == ([[1, 1], [2, 2]], ["Note:a", "Note:b"])
    assert anyio.run(main, backend=backend)[0] == [[1, 3], [2, 4]]
    assert psutil.Process().children(recursive=True) == before


async def test_a_script_sees_neither_the_environment_nor_the_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "x")
    seen = await reply(
        f"return [dict(os.environ), os.path.exists({str(tmp_path)!r}), os.listdir('/tmp')]", env={"A": "1"}
    )
    assert seen == [{"A": "1"}, False, []]
    with pytest.raises(Undeliverable, match="Read-only file system"):
        await reply("open('/usr/colony-test', 'w')")


async def test_a_script_has_no_network_unless_it_is_given_one():
    with socket.create_server(("127.0.0.1", 0)) as server:
        body = f"return socket.socket().connect_ex({server.getsockname()!r})"
        assert await reply(body) != 0
        assert await reply(body, network=True) == 0


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("while True: pass", "longer than its timeout of 1s"),
        ("return len(bytearray(100 << 20))", "ran past its memory_mib of 64"),
        ("print('so far', flush=True); return 1 / 0", r"(?s)line 3, in handle.*ZeroDivisionError"),
        ("os._exit(3)", "ended with status 3"),
        ("ctx.emit('no such name')", "a name such as Tick"),
        ("ctx.state = 3", "is not a dict"),
        ("return {'a': [{1, 2}]}", r"reply\['a'\]\[0\] cannot be stored.*set"),
        ("ctx.state['n'] = 1 << 64", r"ctx.state\['n'\] cannot be stored.*64 bits"),
        ("ctx.state['me'] = ctx.state", r"ctx.state\['me'\].*contains itself"),
        ("ctx.state['s'] = socket.AF_INET", r"ctx.state\['s'\] cannot be stored.*AddressFamily"),
        ("ctx.emit('Note', {'text': chr(0xD800)})", r"Note\['text'\] cannot be stored.*UTF-8"),
        ("ctx.emit('Note', {1: 2})", "not a dict with str keys"),
    ],
)
async def test_a_failing_script_names_the_cause_and_the_next_message_gets_a_fresh_one(body, cause):
    guarded = f"if message['text']: {body}" if not body.startswith("while") else "while message['text']: pass"
    async with open_colony() as colony:
        cell = await colony.spawn("/s", script(guarded + "\nreturn 'fine'", timeout="1s", memory_mib=64))
        with pytest.raises(Undeliverable, match=cause):
            await cell.ask(Script.run, Note("fail"))
        assert await cell.ask(Script.run, Note()) == "fine"


@pytest.mark.parametrize(
    ("code", "cause"), [("x = (", "line 1 of the code"), ("x = 1", "def handle"), ("\0", "null bytes")]
)
async def test_the_door_refuses_code_that_cannot_run(code, cause):
    async with open_colony() as colony:
        with pytest.raises(MutationRejected, match=f"invalid_params.*{cause}"):
            await colony.apply({"diff": {"add_nodes": [add("s", "script", code=code)]}})


async def test_without_bubblewrap_a_script_is_refused_unless_the_operator_opts_out(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ValueError, match=r"no bwrap here.*COLONY_SANDBOX=off"):
        script("pass")
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(ValueError, match=r"does not work here \(No permissions\)"):
        script("pass")
    monkeypatch.setenv("COLONY_SANDBOX", "off")
    assert await reply(f"return [os.path.exists({str(tmp_path)!r}), dict(os.environ)]") == [True, {}]


class Tally(Message):
    by_port: dict[int, float] = {}
    by_pair: dict[tuple[str, int], bytes] = {}
    at: datetime | None = None


class Host(Struct, frozen=True):
    name: str


class Hits(Message):
    by_host: dict[Host, int]


async def test_a_message_and_a_reply_keep_their_keys_bytes_and_infinities():
    sent = Tally({80: float("inf")}, {("a", 1): b"\xff"}, datetime(2026, 7, 1, tzinfo=UTC))
    async with open_colony() as colony:
        cell = await colony.spawn("/s", script("return message, {chr(0): ['tuple', []]}"))
        assert await cell.ask(Script.run, sent) == [
            {"by_port": sent.by_port, "by_pair": sent.by_pair, "at": "2026-07-01T00:00:00Z"},
            {"\0": ["tuple", []]},
        ]


async def test_an_emission_keeps_its_keys():
    async with open_colony() as colony:
        first = await colony.spawn("/a", script("ctx.emit('Tally', {'by_pair': {('a', 1): b'x', 2: 3}})"))
        second = await colony.spawn("/b", script("return ctx.state.setdefault('first', repr(message))"))
        await colony.apply({"diff": {"add_edges": edges(("a", "b"))}})
        await first.ask(Script.run, Note())
        assert await second.ask(Script.run, Note()) == "{'by_pair': {('a', 1): b'x', 2: 3}}"


async def test_a_message_that_a_script_cannot_hold_fails_by_the_fields_name():
    async with open_colony() as colony:
        cell = await colony.spawn("/s", script("pass"))
        with pytest.raises(Undeliverable, match=r"Hits\['by_host'\] cannot be stored"):
            await cell.ask(Script.run, Hits({Host("a"): 1}))


async def test_the_next_boot_reads_the_state_that_a_script_stored(tmp_path):
    body = """
from collections import Counter, OrderedDict, defaultdict
if not ctx.state:
    ctx.state.update({1: "int", "1": "str", (1, "a"): [(2, b"x")], None: float("nan")})
    ctx.state["kinds"] = Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, {3: [4]})
return repr(ctx.state)
"""
    seen = []
    for _ in range(2):
        async with open_colony(tmp_path / "c.db") as colony:
            cell = await colony.spawn("/s", script(body))
            seen += [await cell.ask(Script.run, Note()) for _ in range(2)]
    assert seen == seen[:1] * 4


@pytest.mark.parametrize(
    ("raised", "kind"),
    [
        ("ConnectionRefusedError('down')", OSError),
        ("TimeoutError('down')", OSError),
        ("__import__('urllib.error').error.URLError('down')", OSError),
        ("RuntimeError('down')", ScriptFailed),
    ],
)
async def test_only_an_oserror_in_a_script_is_transient(raised, kind):
    async with open_script_process(command(network=False, scratch_bytes=1 << 20)) as child:
        await child.exchange(
            {"code": script(f"raise {raised}").code, "env": {}, "memory": 1 << 28, "seconds": 9}
        )
        with pytest.raises(kind, match=r"(?s)line 3, in handle.*down") as caught:
            await child.exchange({"message": {}, "state": {}})
    assert isinstance(caught.value, OSError) != isinstance(caught.value, ScriptFailed)
